"""An env's .in file: what it asks for, and where its packages come from."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pytest_relgate._protocol.redaction import redact
from relgate import files

_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[\s=]*(.*)")
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_LONG_NAMES = {"-f": "--find-links", "-i": "--index-url"}
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass
class Inputs:
    """The lines of an .in file, and of the files that it includes."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)  # Such as --extra-index-url. They may hold credentials.
    # Those options as they are written, which is the same on every machine, and without credentials.
    written_options: list[str] = field(default_factory=list)
    included: list[Path] = field(default_factory=list)
    error: str = ""  # Why an included file cannot be followed, with the remedy.

    def options_hash(self) -> str:
        """Return a hash of the options, or "". They stay out of a lock, since an address may hold a token."""
        text = "\n".join(self.written_options)
        return hashlib.sha256(text.encode()).hexdigest()[:12] if text else ""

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
    if required.name.endswith(_ARCHIVES):
        return None
    required.name = canonicalize_name(required.name)
    return required


def local_archive(line: str, folder: Path) -> Path | None:
    """Return the wheel or source archive on this machine that the requirement names, if it names one."""
    address = re.sub(r"^\w[\w.-]*(\[.*?\])?\s*@\s*|(\[[^/]*\])?\s*(;.*| --.*)?$", "", line)
    address = os.path.expandvars(address).replace("${PROJECT_ROOT}", str(folder))
    path = folder / (unquote(address.removeprefix("file://")) if address.startswith("file://") else address)
    return path if address.endswith(_ARCHIVES) and path.is_file() else None


def newest_patch(python: str) -> str:
    """Return a full version that stands for the Python that an env pins, such as 3.9.99 for 3.9."""
    return python if python.count(".") == 2 else f"{python}.99"


def applies(required: Requirement, python: str, extra: str = "") -> bool:
    """Return whether the requirement's marker holds for that Python on this platform."""
    full = newest_patch(python)
    environment = {"python_version": full.rpartition(".")[0], "python_full_version": full, "extra": extra}
    return not required.marker or required.marker.evaluate(environment)


def _add(path: Path, inputs: Inputs, pins: list[str], including: list[Path]) -> None:
    including = [*including, path.resolve()]
    text = _COMMENT.sub("", files.read_text(path)).replace("\\\n", " ")
    for line in filter(None, map(str.strip, text.split("\n"))):
        name, value = option.groups() if (option := _OPTION.fullmatch(line)) else ("", "")
        value = value.strip("\"'")
        is_path = "://" not in value and "${" not in value
        if name in ("-r", "--requirement", "-c", "--constraint") and is_path:
            other = (path.parent / value).resolve()
            inputs.included.append(other)
            if other in including:
                inputs.error = f"{files.shown(other)} includes itself through -r or -c. Remove that line."
            elif not other.is_file():
                inputs.error = (
                    f"{files.shown(path)} includes {value}, which does not exist. "
                    "Correct that line, or check out the submodule that holds the file."
                )
            else:
                _add(other, inputs, inputs.constraints if name in ("-c", "--constraint") else pins, including)
        elif name in ("", "-e", "--editable", "-r", "--requirement", "-c", "--constraint"):
            pins.append(line)
        else:
            is_folder = is_path and name in ("-f", "--find-links", "-i", "--index-url", "--extra-index-url")
            inputs.options.append(f"{name} {(path.parent / value).resolve().as_uri()}" if is_folder else line)
            inputs.written_options.append(redact(f"{_LONG_NAMES.get(name, name)} {value}"))


def _normalized(line: str) -> str:
    return str(parse(line) or " ".join(line.split()))
