"""Puts a generated suite into a gate project, and runs the gate on it through the command line."""

import functools
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from differential import steps
from differential.expectation import Expectation
from differential.steps import Step
from differential.suite_generator import FOLDER, REGIONS, Suite
from harness import ROOT, Repo, Run


@dataclass(frozen=True)
class Env:
    name: str
    python: str
    folder: Path
    has_subtests_fixture: bool = False


OLDEST = Env("oldest", "3.8", ROOT / "tests/envs/oldest")
STARTER = Env("py39", "3.9", ROOT / "src/relgate/starter/envs/py39")
NEWEST = Env("newest", "3.12", ROOT / "tests/envs/newest", has_subtests_fixture=True)
ENVS = (OLDEST, STARTER, NEWEST)

_WRITE_PREFIX = """
import os, pathlib, sys

pathlib.Path(os.environ["PREFIX_FILE"]).write_text(os.path.realpath(sys.prefix))

def test_nothing(): pass
"""


@dataclass(frozen=True)
class GateResult:
    run: Run  # The run of `relgate run`, or that of `relgate inventory` if it failed.
    steps: list[Step]


@functools.cache
def installed_python(env: Env) -> Path:
    """Have the gate install an env, and return its Python, so that the oracle uses the very same one."""
    with tempfile.TemporaryDirectory() as folder:
        repo = create(Path(folder, "project"), Suite(files={f"{FOLDER}/test_prefix.py": _WRITE_PREFIX}), env)
        answer = Path(folder, "prefix")
        repo.variables["PREFIX_FILE"] = str(answer)
        repo.take_inventory()
        return Path(answer.read_text(), "bin", "python")


def create(root: Path, suite: Suite, env: Env) -> Repo:
    repo = Repo(root)
    shutil.copytree(env.folder, root / "envs" / env.name)
    for name, text in suite.files.items():
        repo.write(name, text)
    repo.write(
        "gate.toml",
        f"""
        regions = {list(REGIONS)}
        deadline = 300

        [envs.{env.name}]
        python = "{env.python}"

        [suites.demo]
        envs = ["{env.name}"]
        regions = "{"all" if suite.regions else "none"}"
        retries = {suite.retries}
        """,
    )
    return repo


def run_gate(repo: Repo, suite: Suite, env: Env, expected: Expectation, folder: Path) -> GateResult:
    """Write the waivers, allowed skips and inventory, and run a release. The logs go into `folder`."""
    _write_excuses(repo, expected)
    if suite.takes_inventory:
        taken = _relgate(repo, folder / "inventory", "inventory")
        if taken.run.code:
            return taken
    else:
        repo.write(f"{FOLDER}/inventory.txt", "\n".join([f"[{env.name}]", *expected.outcomes]))
    return _relgate(repo, folder / "run", "run", "--workers", suite.workers)


def _write_excuses(repo: Repo, expected: Expectation) -> None:
    if expected.allowed_skips:
        with (repo.root / "gate.toml").open("a") as file:
            file.write("\n[allow_skips]\n")
            file.writelines(f'"{test}" = "It does not apply."\n' for test in expected.allowed_skips)
    if expected.waived:
        waiver = '[[waivers]]\ntest = "{}"\nowner = "us"\nreason = "It is known."\nexpires = 2999-01-01\n'
        repo.write("waivers.toml", "\n".join(map(waiver.format, expected.waived)))


def _relgate(repo: Repo, state: Path, *arguments: object) -> GateResult:
    state.mkdir(parents=True)
    repo.variables[steps.STATE_VARIABLE] = str(state)
    run = repo.relgate(*arguments)
    (state / "output.txt").write_text(run.output)
    return GateResult(run, steps.read(state))
