"""Installing the two venvs of an env.

A venv's folder is named after its lock, interpreter and wheels. A change to any of them leads to a new
folder, so runs that share a folder never change it under each other.
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.utils import parse_wheel_filename
from uv import find_uv_bin

from pytest_relgate._protocol import variables
from pytest_relgate._protocol.runtime import WHEELS_FILE, Runtime, RuntimeSource
from relgate import files
from relgate.config import Project, VenvRole
from relgate.envs import interpreters, lockfiles
from relgate.envs.interpreters import Interpreter
from relgate.errors import GateError, Undecidable

_LOCK_PATH_FILE = "relgate-lock-path"
_INSTALLED_FILE = "relgate-installed.json"
_WORTH_SHOWING = re.compile(r"Downloading .*\((\d\d+[.\d]*M|[.\d]+G)iB\)|Building|Prepared")

_logger = logging.getLogger(__name__)

Log = Callable[[str], None]


@dataclass(frozen=True)
class Venv:
    env: str
    role: VenvRole
    lock: str
    lock_hash: str
    interpreter: Interpreter
    folder: str
    wheels: dict[str, str]  # The hash of each candidate wheel, by its path.
    moved: dict[str, str]  # The versions that replace the lock's.

    def __str__(self) -> str:
        return f"{self.env} ({self.role})"

    @property
    def python(self) -> Path:
        return Path(self.folder, "bin", "python")

    @property
    def installed(self) -> bool:
        """Whether it holds exactly the packages that it was installed with."""
        try:
            recorded = json.loads(Path(self.folder, _INSTALLED_FILE).read_bytes())
        except (OSError, ValueError):
            return False
        return self.python.exists() and recorded == self.packages()

    def packages(self) -> list[str]:
        return sorted(path.name for path in Path(self.folder).glob("lib/*/site-packages/*.dist-info"))

    def runtime(self) -> Runtime:
        wheels = sorted(self.wheels.values())
        return Runtime(self.env, str(self.python), self.interpreter.version, self.lock_hash, wheels)


def home(project: Project) -> Path:
    """Return the folder that holds the installed venvs."""
    return Path(os.environ.get(variables.ENVS_DIR) or project.root / ".nox" / "envs").resolve()


def locate(
    project: Project,
    env: str,
    role: VenvRole,
    wheels: dict[str, str] | None = None,
    moved: dict[str, str] | None = None,
) -> Venv:
    """Return the venv, whether or not it is installed yet."""
    wheels, moved = wheels or {}, moved or {}
    interpreter = interpreters.find_or_fetch(project.gate.envs[env].python)
    lock = project.lock_path(env, role)
    lock_hash = lockfiles.read(lock).sha256
    key = " ".join([lock_hash, str(interpreter), *sorted(wheels.values()), *map(str, moved.items())])
    name = f"{env}-{role}{'-candidate' if wheels else ''}-{hashlib.sha256(key.encode()).hexdigest()[:10]}"
    return Venv(env, role, str(lock), lock_hash, interpreter, str(home(project) / name), wheels, moved)


def in_use(venv: Venv) -> contextlib.AbstractContextManager[object]:
    """Keep other runs from removing the venv."""
    return files.locked(_lock_file(venv.folder, "use"), fcntl.LOCK_SH)


def install(venv: Venv, log: Log) -> None:
    """Install the venv unless it is there. Other processes that want it wait meanwhile."""
    with files.locked(_lock_file(venv.folder, "build")):
        if venv.installed:
            return
        started, pins = time.monotonic(), lockfiles.read(Path(venv.lock)).pins
        log(f"Installing {venv}: {len(pins)} packages on Python {venv.interpreter.version}")
        _remove_outdated(venv)
        shutil.rmtree(venv.folder, ignore_errors=True)
        _uv(venv, log, "venv", "--quiet", "--no-project", "--python", venv.interpreter.path, venv.folder)
        # uv writes no bytecode by default, and without it each import costs four times as much.
        options = "--require-hashes", "--compile-bytecode", "--allow-empty-requirements"
        _uv(venv, log, "pip", "sync", *options, "--python", str(venv.python), venv.lock)
        Path(venv.folder, _LOCK_PATH_FILE).write_text(venv.lock)
        if venv.wheels:
            _add_wheels(venv, pins | venv.moved, log)
        Path(venv.folder, _INSTALLED_FILE).write_text(json.dumps(venv.packages()))
        log(f"Installed {venv}: {_size(Path(venv.folder))} in {time.monotonic() - started:.0f} s")


def install_command(venv: Venv, progress_file: Path) -> list[str]:
    """Return a command that installs the venv, logs to that file, and prints the venv as a Runtime."""
    return [sys.executable, "-m", __name__, msgspec.json.encode(venv).decode(), str(progress_file)]


def runtime_source(venv: Venv, progress_file: Path) -> RuntimeSource:
    return RuntimeSource(install_command(venv, progress_file), venv.runtime() if venv.installed else None)


def _add_wheels(venv: Venv, pins: dict[str, str], log: Log) -> None:
    """Install the candidate's wheels over the lock, and keep every other pin."""
    replaced = {parse_wheel_filename(Path(path).name)[0] for path in venv.wheels}
    kept = Path(venv.folder, "pins.txt")
    kept.write_text("".join(f"{name}=={version}\n" for name, version in pins.items() if name not in replaced))
    command = [find_uv_bin(), "--color", "never", "pip", "install", "--python", str(venv.python)]
    # As requirements, the pins also hold the wheels to what those packages need of them.
    command += ["--compile-bytecode", "-r", str(kept)]
    for name in replaced:
        command += [f"--reinstall-package={name}", f"--refresh-package={name}"]
    done = subprocess.run([*command, *venv.wheels], capture_output=True, text=True, check=False)
    names = ", ".join(Path(path).name for path in venv.wheels)
    if done.returncode:
        error = GateError if "No solution found" in done.stderr else Undecidable
        cause = " ".join(done.stderr.split())[-1200:]
        raise error(f"{names} cannot be installed in {venv}: {cause} Change the env's pins, or the wheel.")
    for path, sha256 in venv.wheels.items():
        if files.sha256(Path(path)) != sha256:
            raise GateError(f"{path} changed during the run. Start a new run.")
    Path(venv.folder, WHEELS_FILE).write_text(json.dumps(sorted(venv.wheels.values())))
    log(f"  {venv}: added {names}")


def _lock_file(folder: str | Path, purpose: str) -> Path:
    path = Path(f"{folder}.{purpose}")
    if not path.parent.exists():
        files.write(path.parent / ".gitignore", "*\n")
    return path


def _remove_outdated(venv: Venv) -> None:
    """Remove the folders that earlier versions of this venv's lock led to, unless a run is using them.

    Projects can share the folder of venvs, and another project's env of the same name must stay.
    """
    folder = Path(venv.folder)
    same_venv = re.compile(re.escape(folder.name.rpartition("-")[0]) + "-[0-9a-f]{10}")
    for other in folder.parent.iterdir():
        origin = other / _LOCK_PATH_FILE
        if other == folder or not same_venv.fullmatch(other.name):
            continue
        if origin.exists() and origin.read_text() == venv.lock:
            unused = files.locked(_lock_file(other, "use"), fcntl.LOCK_EX | fcntl.LOCK_NB)
            with contextlib.suppress(BlockingIOError), unused:
                _logger.info("Removing the outdated venv %s.", other)
                (other / _INSTALLED_FILE).unlink(missing_ok=True)
                shutil.rmtree(other, ignore_errors=True)


def _uv(venv: Venv, log: Log, *arguments: str) -> None:
    lines = []
    command = [find_uv_bin(), "--color", "never", *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as uv:
        for line in map(str.strip, uv.stdout or ()):
            lines.append(line)
            if _WORTH_SHOWING.match(line):
                log(f"  {venv}: {line}")
    if uv.returncode:
        cause = " ".join(filter(None, lines[-12:]))[-1200:]
        raise Undecidable(
            f"{venv} could not be installed. Check the network, the disk space and the C compiler, "
            f"or rewrite the lock with: nox -s lock. uv said: {cause}"
        )


def _size(folder: Path) -> str:
    size = sum(os.lstat(f"{parent}/{name}").st_size for parent, _, names in os.walk(folder) for name in names)
    return f"{size / 2**30:.1f} GiB" if size > 2**30 else f"{size / 2**20:.0f} MiB"


def _main(encoded: str, progress_file: str) -> None:
    venv = msgspec.json.decode(encoded, type=Venv)
    try:
        install(venv, lambda line: files.append_line(Path(progress_file), line))
    except (GateError, OSError) as error:
        sys.exit(str(error))
    print(msgspec.json.encode(venv.runtime()).decode())


if __name__ == "__main__":
    _main(*sys.argv[1:])
