"""An env's .in file: what it asks for, and where its packages come from."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pytest_relgate._protocol.redaction import redact
from relgate import files
from relgate.errors import GateError

_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[\s=]*(.*)")
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass
class Inputs:
    """The lines of an .in file, and of the files that it includes."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)  # Such as --extra-index-url. They may hold credentials.

    def summary(self) -> list[str]:
        """Return what a lock depends on, whatever its order and spelling, and without credentials."""
        lines = {_normalized(line) for line in self.requirements}
        lines |= {f"{_normalized(line)} (constraint)" for line in self.constraints}
        return sorted(map(redact, lines))

    def packages(self) -> set[str]:
        """Return the canonical name of each package that is asked for by name."""
        return {required.name for required in map(parse, self.requirements) if required}


def read(path: Path) -> Inputs:
    """Return what the file says, which is nothing if an env has only its lock."""
    inputs = Inputs()
    if path.exists():
        _add(path, inputs, inputs.requirements, [])
    return inputs


def parse(line: str) -> Requirement | None:
    """Return the requirement with its canonical name, or None for a line such as a path."""
    try:
        required = Requirement(line.partition(" --")[0])
    except InvalidRequirement:
        return None
    required.name = canonicalize_name(required.name)
    return None if required.name.endswith(("-whl", "-tar-gz", "-zip")) else required


def newest_patch(python: str) -> str:
    """Return a full version that stands for the Python that an env pins, such as 3.9.99 for 3.9."""
    return python if python.count(".") == 2 else f"{python}.99"


def applies(required: Requirement, python: str) -> bool:
    """Return whether the requirement's marker holds for that Python on this platform."""
    full = newest_patch(python)
    environment = {"python_version": full.rpartition(".")[0], "python_full_version": full, "extra": ""}
    return not required.marker or required.marker.evaluate(environment)


def _add(path: Path, inputs: Inputs, pins: list[str], including: list[Path]) -> None:
    if path.resolve() in including:
        raise GateError(f"{files.shown(path)} includes itself through -r or -c. Remove that line.")
    text = _COMMENT.sub("", files.read_text(path)).replace("\\\n", " ")
    for line in filter(None, map(str.strip, text.split("\n"))):
        name, value = option.groups() if (option := _OPTION.fullmatch(line)) else ("", "")
        is_path = "://" not in value and "${" not in value
        if name in ("-r", "--requirement", "-c", "--constraint") and is_path:
            into = inputs.constraints if name in ("-c", "--constraint") else pins
            _add(path.parent / value, inputs, into, [*including, path.resolve()])
        elif name in ("-f", "--find-links", "-i", "--index-url", "--extra-index-url") and is_path:
            inputs.options.append(f"{name} {(path.parent / value).resolve().as_uri()}")
        elif name in ("", "-e", "--editable", "-r", "--requirement", "-c", "--constraint"):
            pins.append(line)
        else:
            inputs.options.append(line)


def _normalized(line: str) -> str:
    return str(parse(line) or " ".join(line.split()))
