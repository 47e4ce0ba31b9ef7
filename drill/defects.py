"""Reads defects.toml, and checks it against gate.toml and the inventories before anything runs."""

import enum
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from msgspec import Struct

from relgate import files, tomlfile
from relgate.config import MetricRule, Project, Text
from relgate.errors import GateError, suggest
from relgate.plan import inventory

FILE = Path("drill", "defects.toml")


class Form(enum.StrEnum):
    """How the edit gets into the candidate. A test must notice the first two, and the gate the others."""

    INSTALLED = "installed"
    WHEEL = "wheel"
    UNUSED_WHEEL = "unused wheel"
    SHADOWED_WHEEL = "shadowed wheel"
    STALE_LOCK = "stale lock"

    @property
    def fails_a_test(self) -> bool:
        return self in (Form.INSTALLED, Form.WHEEL)


_PARTS_OF_FORM = {
    Form.WHEEL: ["sdk", "runtime"],
    Form.UNUSED_WHEEL: ["runtime"],
    Form.SHADOWED_WHEEL: ["sdk"],
    Form.STALE_LOCK: ["sdk", "runtime"],
}


class Defect(Struct, frozen=True, kw_only=True):
    """One edit, and the test that must notice it. defects.toml explains the fields."""

    what: Text
    part: Literal["runtime", "sdk", "trainer"]
    form: Form = Form.INSTALLED
    path: Text
    old: str = ""
    new: str = ""
    remove: bool = False
    suite: Text
    env: Text
    test: Text
    says: Text
    silent: bool = False
    rules: list[MetricRule] = []

    @property
    def catcher(self) -> str:
        if self.silent:
            return f"a metric of `{self.test}`"
        return f"`{self.test}`" if self.form.fails_a_test else "the gate itself"


def load(project: Project, names: Sequence[str] = ()) -> dict[str, Defect]:
    """Return the defects with these names, or all of them if no name is given."""
    path = project.root / FILE
    known = tomlfile.load(path, dict[str, Defect])
    if not known:
        raise GateError(f"{files.shown(path)} has no defects, so the drill would prove nothing. Add one.")
    for name, defect in known.items():
        try:
            _check_edit(name, defect)
            _check_test(project, defect)
        except GateError as error:
            raise GateError(f"{files.shown(path)}: {name}: {error}") from None
    for name in names:
        if name not in known:
            raise GateError(f'{files.shown(path)} has no defect "{name}". {suggest(name, known)}')
    return {name: known[name] for name in names or known}


def name_of(test: str) -> str:
    """Return a test's node id without the path of its file."""
    return test.partition("::")[2]


def keyword(project: Project, defect: Defect) -> str:
    """Return a -k expression that selects the defect's test.

    pytest matches substrings, so the expression also excludes the tests whose names contain that name.
    """
    matching = [
        name_of(test) for test in _tests(project, defect) if defect.test.casefold() in test.casefold()
    ]
    others = [name for name in matching if name.casefold() not in defect.test.casefold()]
    return " and not ".join(f"({name.replace('::', ' and ')})" for name in (defect.test, *others))


def node_id(project: Project, defect: Defect) -> str:
    return next(test for test in _tests(project, defect) if name_of(test) == defect.test)


def _tests(project: Project, defect: Defect) -> list[str]:
    listed = inventory.read(project.inventory_path(defect.suite), list(project.gate.envs))
    return [entry.test for entry in listed.get(defect.env, [])]


def _check_edit(name: str, defect: Defect) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise GateError("the name is used for a folder. Use lower-case letters, digits, - and _.")
    path = PurePosixPath(defect.path)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise GateError(f'"{defect.path}" is not inside the {defect.part}. Give a path below it.')
    if defect.remove == bool(defect.old or defect.new) or (defect.new and not defect.old):
        raise GateError("give either old and new, or remove = true.")
    if defect.part not in _PARTS_OF_FORM.get(defect.form, [defect.part]):
        raise GateError(
            f'the form "{defect.form}" does not fit the part "{defect.part}". Change one of them.'
        )
    if defect.silent and (defect.form, defect.part) not in (
        (Form.INSTALLED, "runtime"),
        (Form.INSTALLED, "sdk"),
    ):
        raise GateError("a silent defect is made in an installed venv. Change its part or its form.")
    if defect.old and defect.old == defect.new:
        raise GateError("old and new are the same, so nothing would break. Change new.")


def _check_test(project: Project, defect: Defect) -> None:
    project.check_suite(defect.suite)
    envs = project.gate.suites[defect.suite].envs
    if defect.env not in envs:
        raise GateError(f'the suite {defect.suite} has no env "{defect.env}". {suggest(defect.env, envs)}')
    tests = [name_of(test) for test in _tests(project, defect)]
    if defect.test not in tests:
        raise GateError(f'{defect.suite} has no test "{defect.test}". {suggest(defect.test, tests)}')
    try:
        matches_anything = re.search(defect.says, "")
    except re.error as error:
        raise GateError(f"says is not a regular expression: {error}. Correct it.") from None
    if matches_anything:
        raise GateError("says would match any failure. Make it match the expected message only.")
