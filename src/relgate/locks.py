"""Reading an env's hashed lock."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from relgate import files
from relgate.errors import GateError


@dataclass(frozen=True)
class Lock:
    sha256: str
    pins: dict[str, str]  # of the packages that it installs on every platform


def read(path: Path) -> Lock:
    if not path.exists():
        raise GateError(f"{files.shown(path)} is missing. Write it from {path.stem}.in with: nox -s lock")
    text = files.read_text(path)
    pins = re.findall(
        r"^([A-Za-z0-9][\w.-]*)(?:\[[^]]*\])?==([^\s;\\]+)[ \t]*(?:\\|--|#|$)", text, re.MULTILINE
    )
    return Lock(
        hashlib.sha256(text.encode()).hexdigest(), {canonical(name): version for name, version in pins}
    )


def canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
