"""The driver's Python, lent to a container, so that its first process needs nothing of the image."""

import functools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from relgate.backends.local.hosts.process import PACKAGES, helper_code

_ROOT = "/.relgate/machine"


@dataclass(frozen=True)
class Loan:
    mounts: dict[str, Path]
    command: list[str]


@functools.cache
def python_loan() -> Loan:
    """It runs through this machine's own loader and C library, which the image's need not match."""
    python, libraries = Path(sys.executable).resolve(), _libraries()
    loaders = [_lent(path) for path in libraries if path.name.startswith("ld-")]
    folders = list(dict.fromkeys(path.parent for path in libraries))
    needed = {python, *folders, Path(os.__file__).resolve().parent, PACKAGES / "relgate"}
    outermost = [path for path in needed if needed.isdisjoint(path.parents)]
    loader = [loaders[0], "--library-path", ":".join(map(_lent, folders))] if loaders else []
    return Loan(
        mounts={_lent(path): path for path in outermost},
        command=[*loader, _lent(python), "-Xutf8", "-BISc", helper_code("container", _lent(PACKAGES))],
    )


def _lent(path: Path) -> str:
    return f"{_ROOT}{path}"


def _libraries() -> list[Path]:
    """The shared libraries that the first process loads."""
    code = helper_code("container", str(PACKAGES), call="print(open('/proc/self/maps').read())")
    maps = subprocess.run([sys.executable, "-ISc", code], capture_output=True, text=True, check=True).stdout
    paths = (Path(line[line.index("/") :]) for line in maps.splitlines() if "/" in line)
    return [path for path in dict.fromkeys(paths) if ".so" in path.suffixes]
