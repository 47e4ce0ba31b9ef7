"""Finding the Python that an env pins."""

import functools
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from relgate.envs import uv
from relgate.errors import Undecidable

_PROBE = (
    "import sys; print(sys.implementation.name, '%d.%d.%d' % sys.version_info[:3], getattr(sys, "
    "'_base_executable', sys.executable))"
)


@dataclass(frozen=True)
class Interpreter:
    path: str
    version: str


@functools.cache
def find(version: str) -> Interpreter:
    """Return the first that really runs, of those on PATH, in pyenv (active or not) and known to uv."""
    for candidate in _candidates(version):
        found = _probe(candidate)
        if found and f"{found.version}.".startswith(f"{version}."):
            return found
    raise Undecidable(
        f"Python {version} is not on PATH, in pyenv or known to uv. "
        f"Install it with: uv python install {version} (or: pyenv install {version})"
    )


def would_fetch(version: str) -> bool:
    """Return whether the Python is absent, and UV_PYTHON_DOWNLOADS lets uv download it."""
    try:
        find(version)
    except Undecidable:
        return os.environ.get("UV_PYTHON_DOWNLOADS") not in ("never", "manual", "0", "false")
    return False


def find_or_fetch(version: str) -> Interpreter:
    if would_fetch(version):
        _uv("python", "install", "--no-bin", version)
    return find(version)


def _candidates(version: str) -> Iterator[Path]:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    name = "python" + ".".join(version.split(".")[:2])
    # A shim is slow, and leads to one of the versions that are searched next.
    yield from (Path(folder, name) for folder in os.get_exec_path() if Path(folder) != pyenv / "shims")
    installed = pyenv.glob(f"versions/*/bin/{name}")
    yield from sorted(
        installed, key=lambda path: [int(n) for n in re.findall(r"\d+", path.parts[-3])], reverse=True
    )
    if known := _uv("python", "find", "--system", "--no-project", version):
        yield Path(known)


def _probe(path: Path) -> Interpreter | None:
    try:
        done = subprocess.run(
            [path, "-I", "-S", "-c", _PROBE], capture_output=True, text=True, check=True, timeout=30
        )
        implementation, version, executable = done.stdout.strip().split(" ", 2)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return Interpreter(str(Path(executable).resolve()), version) if implementation == "cpython" else None


def _uv(*arguments: str) -> str:
    try:
        return uv.run(*arguments).rpartition("\n")[2]
    except uv.UvError:
        return ""
