"""Installing the halves of envs.

A half's folder is named for its lock, interpreter and wheels, so a change to any leads to a new folder,
and runs that share the folder never change it under each other.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from uv import find_uv_bin

from pytest_relgate._protocol.runtime import WHEELS_FILE, Runtime, RuntimeSource
from relgate import files, locks
from relgate.config import Project
from relgate.errors import GateError, Undecidable
from relgate.run import interpreters
from relgate.run.interpreters import Interpreter

HOME_VARIABLE = "RELGATE_ENVS_DIR"
_ORIGIN = "relgate-lock-path"
_STAMP = "relgate-installed.json"

Say = Callable[[str], None]


@dataclass(frozen=True)
class Half:
    env: str
    kind: str  # sdk or runtime
    lock: str
    lock_hash: str
    interpreter: Interpreter
    folder: str
    wheels: dict[str, str]  # the hash of each candidate wheel, by its path
    moved: dict[str, str]  # versions that replace the lock's

    @property
    def python(self) -> Path:
        return Path(self.folder, "bin", "python")

    @property
    def installed(self) -> bool:
        """Whether it holds the packages that it was left with, no more and no fewer."""
        try:
            return (
                self.python.exists() and json.loads(Path(self.folder, _STAMP).read_bytes()) == self.packages()
            )
        except (OSError, ValueError):
            return False

    def packages(self) -> list[str]:
        return sorted(path.name for path in Path(self.folder).glob("lib/*/site-packages/*.dist-info"))

    def runtime(self) -> Runtime:
        return Runtime(
            self.env, str(self.python), self.interpreter.version, self.lock_hash, sorted(self.wheels.values())
        )


def home(project: Project) -> Path:
    return Path(os.environ.get(HOME_VARIABLE) or project.root / ".nox" / "envs").resolve()


def locate(
    project: Project,
    env: str,
    kind: str,
    wheels: dict[str, str] | None = None,
    moved: dict[str, str] | None = None,
) -> Half:
    interpreter = interpreters.find_or_fetch(project.gate.envs[env].python)
    lock = project.lock_path(env, kind)
    lock_hash = locks.read(lock).sha256
    key = hashlib.sha256(
        " ".join(
            [lock_hash, str(interpreter), *sorted((wheels or {}).values()), *map(str, (moved or {}).items())]
        ).encode()
    )
    name = f"{env}-{kind}{'-candidate' if wheels else ''}-{key.hexdigest()[:10]}"
    return Half(
        env, kind, str(lock), lock_hash, interpreter, str(home(project) / name), wheels or {}, moved or {}
    )


@contextlib.contextmanager
def in_use(half: Half) -> Iterator[None]:
    """Keep other runs from pruning the half."""
    with _locked(Path(f"{half.folder}.use"), fcntl.LOCK_SH):
        yield


def install(half: Half, say: Say) -> None:
    """Install the half unless it is there. Other processes that want it wait."""
    with _locked(Path(f"{half.folder}.build"), fcntl.LOCK_EX):
        if half.installed:
            return
        title, started = f"{half.env} ({half.kind})", time.monotonic()
        say(
            f"Installing {title}: "
            f"{len(locks.read(Path(half.lock)).pins)} packages on Python {half.interpreter.version}"
        )
        _prune(half)
        shutil.rmtree(half.folder, ignore_errors=True)
        _uv(title, say, "venv", "--quiet", "--no-project", "--python", half.interpreter.path, half.folder)
        # uv writes no bytecode unasked, and without it each import costs four times as much.
        _uv(
            title,
            say,
            "pip",
            "sync",
            "--require-hashes",
            "--compile-bytecode",
            "--allow-empty-requirements",
            "--python",
            str(half.python),
            half.lock,
        )
        Path(half.folder, _ORIGIN).write_text(half.lock)
        if half.wheels:
            _add_wheels(half, title, say)
        Path(half.folder, _STAMP).write_text(json.dumps(half.packages()))
        say(f"Installed {title}: {_size(Path(half.folder))} in {time.monotonic() - started:.0f} s")


def install_command(half: Half, progress: Path) -> list[str]:
    """A command that installs the half, appends its progress to a file, and prints it as a Runtime."""
    return [sys.executable, "-m", "relgate.run.envs", msgspec.json.encode(half).decode(), str(progress)]


def runtime_source(half: Half, progress: Path) -> RuntimeSource:
    return RuntimeSource(install_command(half, progress), half.runtime() if half.installed else None)


def _add_wheels(half: Half, title: str, say: Say) -> None:
    """Install the candidate's wheels over the lock, with every other pin held."""
    replaced = {locks.canonical(Path(path).name.partition("-")[0]) for path in half.wheels}
    pins = Path(half.folder, "pins.txt")
    pins.write_text(
        "".join(
            f"{name}=={version}\n"
            for name, version in (locks.read(Path(half.lock)).pins | half.moved).items()
            if name not in replaced
        )
    )
    # Naming the pins as requirements holds the wheels to what those packages need of them, too.
    command = [
        find_uv_bin(),
        "--color",
        "never",
        "pip",
        "install",
        "--python",
        str(half.python),
        "--compile-bytecode",
        "-r",
        str(pins),
    ]
    command += [f"--reinstall-package={name}" for name in replaced] + [
        f"--refresh-package={name}" for name in replaced
    ]
    done = subprocess.run([*command, *half.wheels], capture_output=True, text=True, check=False)
    names = ", ".join(Path(path).name for path in half.wheels)
    if done.returncode:
        kind = GateError if "No solution found" in done.stderr else Undecidable
        raise kind(
            f"{names} cannot be installed in {title}: "
            f"{' '.join(done.stderr.split())[-1200:]} Change the env's pins, or the wheel."
        )
    for path, digest in half.wheels.items():
        if files.sha256(Path(path)) != digest:
            raise GateError(f"{path} changed during the run. Start a new run.")
    Path(half.folder, WHEELS_FILE).write_text(json.dumps(sorted(half.wheels.values())))
    say(f"  {title}: added {names}")


@contextlib.contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        (path.parent / ".gitignore").write_text("*\n")
    with path.open("a") as file:
        fcntl.flock(file, mode)
        yield


def _prune(half: Half) -> None:
    """Remove the folders of this half's earlier locks, unless a run is using them.

    Projects can share the folder, and another's env of the same name is not ours to remove.
    """
    folder = Path(half.folder)
    earlier = re.compile(re.escape(folder.name.rpartition("-")[0]) + "-[0-9a-f]{10}")
    for other in folder.parent.iterdir():
        origin = other / _ORIGIN
        if (
            other != folder
            and earlier.fullmatch(other.name)
            and origin.exists()
            and origin.read_text() == half.lock
        ):
            with (
                contextlib.suppress(BlockingIOError),
                _locked(Path(f"{other}.use"), fcntl.LOCK_EX | fcntl.LOCK_NB),
            ):
                (other / _STAMP).unlink(missing_ok=True)
                shutil.rmtree(other, ignore_errors=True)


def _uv(title: str, say: Say, *arguments: str) -> None:
    lines = []
    command = [find_uv_bin(), "--color", "never", *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as uv:
        for line in map(str.strip, uv.stdout or ()):
            lines.append(line)
            if re.match(r"Downloading .*\((\d\d+[.\d]*M|[.\d]+G)iB\)|Building|Prepared", line):
                say(f"  {title}: {line}")
    if uv.returncode:
        cause = " ".join(filter(None, lines[-12:]))[-1200:]
        raise Undecidable(
            f"{title} could not be installed. Check the network, the disk space and the C compiler, "
            f"or rewrite the lock with: nox -s lock. uv said: {cause}"
        )


def _size(folder: Path) -> str:
    size = sum(os.lstat(f"{parent}/{name}").st_size for parent, _, names in os.walk(folder) for name in names)
    return f"{size / 2**30:.1f} GiB" if size > 2**30 else f"{size / 2**20:.0f} MiB"


def _main(encoded: str, progress: str) -> None:
    def say(line: str) -> None:
        with Path(progress).open("a", encoding="utf-8") as file:
            print(line, file=file)

    half = msgspec.json.decode(encoded, type=Half)
    try:
        install(half, say)
    except (GateError, OSError) as error:
        sys.exit(str(error))
    print(msgspec.json.encode(half.runtime()).decode())


if __name__ == "__main__":
    _main(*sys.argv[1:])
