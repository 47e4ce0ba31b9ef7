"""An env's hashed locks: reading them, compiling them from the .in files, and checking their pytest."""

import functools
import hashlib
import logging
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from relgate import files
from relgate.config import Project, VenvRole
from relgate.envs import interpreters
from relgate.errors import GateError, check_choice

COMPILE_ARGUMENTS = ["pip", "compile", "--quiet", "--generate-hashes", "--no-header", "--no-annotate"]
# The oldest version that the plugin works with, and the first major version that has not been tried.
SUPPORTED = {"pytest": ("7.0", "10"), "pytest-xdist": ("1.28", "4")}
_PIN = re.compile(r"^([A-Za-z0-9][\w.-]*)(?:\[[^]]*\])?==([^\s;\\]+)[ \t]*(?:\\|--|#|$)", re.MULTILINE)

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lock:
    sha256: str
    packages: set[str]
    pins: dict[str, str]  # A package with a URL or an environment marker has no single version.


def read(path: Path) -> Lock:
    if not path.exists():
        raise GateError(f"{files.shown(path)} is missing. Write it from {path.stem}.in with: nox -s lock")
    return _parse(files.read_text(path))


@functools.cache
def _parse(text: str) -> Lock:
    pins = {str(canonicalize_name(name)): version for name, version in _PIN.findall(text)}
    return Lock(hashlib.sha256(text.encode()).hexdigest(), packages_in(text), pins)


def packages_in(requirements: str) -> set[str]:
    """Return the canonical name of each package that a lock or an .in file lists."""
    return set(map(canonicalize_name, re.findall(r"^\w[\w.-]*", requirements, re.MULTILINE)))


def compile_all(project: Project, envs: list[str], *, upgrade: bool) -> Iterator[str]:
    """Compile the locks of these envs, or of all, and yield a line about each."""
    for env in envs:
        check_choice(env, project.gate.envs, f'gate.toml has no env "{env}".')
    for env in envs or project.gate.envs:
        for role in VenvRole:
            lock = project.lock_path(env, role)
            before = lock.read_bytes() if lock.exists() else None
            compile_lock(lock, project.gate.envs[env].python, upgrade=upgrade)
            if role is VenvRole.SDK and project.runs_pytest(env) and (why := why_pytest_unsupported(lock)):
                if before is None:
                    lock.unlink()
                else:
                    files.write(lock, before)
                raise GateError(f"The new lock was not kept. {why}")
            yield f"{files.shown(lock)} {'is up to date' if lock.read_bytes() == before else 'was rewritten'}"


def compile_lock(lock: Path, python: str, *, upgrade: bool) -> None:
    """Compile the .in file beside the lock. The pins that the lock has are kept, unless `upgrade` is set."""
    source = lock.with_suffix(".in")
    if not source.exists():
        raise GateError(f"{files.shown(source)} is missing. Write it, with one requirement on each line.")
    command = [find_uv_bin(), *COMPILE_ARGUMENTS, "--python", interpreters.find_or_fetch(python).path]
    command += [source.name, "--output-file", lock.name, *(["--upgrade"] if upgrade else [])]
    _logger.info("Compiling %s: %s", lock, command)
    done = subprocess.run(command, cwd=lock.parent, capture_output=True, text=True, check=False)
    if done.returncode:
        raise GateError(
            f"{files.shown(source)} cannot be locked for Python {python}. "
            f"Change its pins.\n{done.stderr.strip()}"
        )


def why_pytest_unsupported(path: Path) -> str:
    """Return why the plugin cannot work in an env with this sdk lock, and the remedy, or ""."""
    lock, shown, source = read(path), files.shown(path), files.shown(path.with_suffix(".in"))
    for name, (oldest, untried) in SUPPORTED.items():
        remedy = f'Put "{name}>={oldest},<{untried}" into {source}, then run: relgate lock'
        if name not in lock.packages:
            return f"{shown} has no {name}, which the gate needs to run tests. {remedy}"
        version = Version(Version(lock.pins.get(name, oldest)).base_version)
        if not Version(oldest) <= version < Version(untried):
            return f"{shown} has {name} {lock.pins[name]}, which relgate does not support. {remedy}"
    xdist, pytest = (Version(lock.pins.get(name, "0")) for name in ("pytest-xdist", "pytest"))
    if 0 < xdist.major < 3 and pytest >= Version("7.2") and "py" not in lock.pins:
        return (
            f"{shown} has pytest-xdist {xdist}, which needs the package py beside pytest {pytest}. "
            f'Put "pytest-xdist>=3" or "py" into {source}, then run: relgate lock'
        )
    return ""
