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
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.utils import parse_wheel_filename

from pytest_relgate._process import bootstrap
from pytest_relgate._protocol import variables
from pytest_relgate._protocol.runtime import WHEELS_FILE, Runtime, RuntimeSource
from relgate import files
from relgate.config import Project, VenvRole
from relgate.envs import contents, import_log, interpreters, lockfiles, requirements, uv
from relgate.envs.interpreters import Interpreter
from relgate.errors import GateError, Undecidable
from relgate.text import listed

_LOCK_PATH_FILE = "relgate-lock-path"
_LOCK_HASH_FILE = "relgate-lock-hash"
_REWRITTEN_FILE = "relgate-rewritten-data"  # It has a line for each file that a library has rewritten.
_WORTH_SHOWING = re.compile(r"Downloading .*\((\d\d+[.\d]*M|[.\d]+G)iB\)|Building|Prepared")

_logger = logging.getLogger(__name__)

Log = Callable[[str], None]


class WheelConflict(GateError):
    """A candidate wheel cannot be installed beside the env's pins."""


@dataclass(frozen=True)
class Venv:
    env: str
    role: VenvRole
    lock: str
    lock_hash: str
    interpreter: Interpreter
    folder: str
    wheels: dict[str, str]  # The hash of each candidate wheel, by its path.
    moved: dict[str, str]  # The versions that the candidate needs besides the lock's, or in their place.
    importable: bool = False  # Whether the wheels win over other copies of their modules.

    def __str__(self) -> str:
        return f"{self.env} ({self.role})"

    @property
    def python(self) -> Path:
        return Path(self.folder, "bin", "python")

    @property
    def installed(self) -> bool:
        """Whether it has all the files that it was installed with. They may have been changed."""
        return self.python.exists() and not contents.compare(Path(self.folder)).lost

    def accept_rewritten_data(self) -> None:
        """Let the data files that changed during use have any content from now on.

        Some libraries rewrite their own data files, which must not block a run nor carry over to the next.
        """
        with files.locked(_lock_file(self.folder, "build")):
            if rewritten := contents.compare(Path(self.folder)).changed_data:
                files.append_line(Path(self.folder, _REWRITTEN_FILE), "\n".join(rewritten))
                contents.stop_comparing(Path(self.folder), rewritten)

    def restore_rewritten_data(self) -> None:
        """Put those files back as they were installed, unless another command is using the venv."""
        if (listing := Path(self.folder, _REWRITTEN_FILE)).exists():
            with contextlib.suppress(BlockingIOError), _alone_with(Path(self.folder)):
                contents.restore_data(Path(self.folder), files.read_text(listing).splitlines())

    def why_changed(self) -> str:
        """Return what someone has edited or added since it was installed, with the remedy, or ""."""
        names = [
            name.rpartition("/site-packages/")[2] for name in contents.compare(Path(self.folder)).changed
        ]
        if not names:
            return ""
        command = f"relgate install --env {self.env}"
        if os.environ.get(variables.NOX_ENVS_DIR):  # Outside nox, relgate does not know its envdir.
            command = f"{variables.ENVS_DIR}={shlex.quote(str(Path(self.folder).parent))} {command}"
        cause = f"the venv {self} no longer is what its lock says, because of {listed(names)}"
        return f"{cause}. Rebuild it with: {command}"

    def runtime(self) -> Runtime:
        wheels = sorted(self.wheels.values())
        return Runtime(self.env, str(self.python), self.interpreter.version, self.lock_hash, wheels)


def home(project: Project) -> Path:
    """Return the folder that holds the installed venvs."""
    given = os.environ.get(variables.ENVS_DIR) or os.environ.get(variables.NOX_ENVS_DIR)
    return Path(given or project.root / ".nox" / "envs").resolve()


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
    importable = role is VenvRole.SDK and project.gate.candidate.importable
    key += f"{files.sha256(import_log.RECORDER)} {importable}" if wheels else ""
    name = f"{env}-{role}{'-candidate' if wheels else ''}-{hashlib.sha256(key.encode()).hexdigest()[:10]}"
    folder = str(home(project) / name)
    return Venv(env, role, str(lock), lock_hash, interpreter, folder, wheels, moved, importable)


def in_use(venv: Venv) -> contextlib.AbstractContextManager[object]:
    """Keep other runs from removing the venv."""
    return files.locked(_lock_file(venv.folder, "use"), fcntl.LOCK_SH)


def install(venv: Venv, log: Log) -> None:
    """Install the venv unless it is there. Other processes that want it wait meanwhile."""
    with files.locked(_lock_file(venv.folder, "build")):
        if venv.installed:
            return
        if why := venv.why_changed():  # Rebuilding would discard the change, and hide it from other shards.
            raise Undecidable(why)
        started, pins = time.monotonic(), lockfiles.read(Path(venv.lock)).pins
        log(f"Installing {venv}: {len(pins)} packages on Python {venv.interpreter.version}")
        _remove_outdated(venv)
        _create(venv, log)
        contents.keep_original_data(Path(venv.folder))
        contents.record(Path(venv.folder))
        log(f"Installed {venv}: {_size(Path(venv.folder))} in {time.monotonic() - started:.0f} s")


def remove_changed(project: Project, env: str, log: Log) -> None:
    """Remove each of the env's venvs that someone has changed, whichever candidate it holds."""
    of_env = re.compile(rf"{re.escape(env)}-({'|'.join(VenvRole)})(-candidate)?-[0-9a-f]{{10}}")
    locks = [project.lock_path(env, role) for role in VenvRole]
    hashes = [lockfiles.read(lock).sha256 for lock in locks if lock.exists()]
    for folder in sorted(home(project).glob(f"{env}-*")):
        if (
            of_env.fullmatch(folder.name)
            and not _is_of_other_lock(folder, hashes)
            and contents.compare(folder).changed
        ):
            if not _remove_if_unused(folder):
                raise Undecidable(f"Another run is using {files.shown(folder)}. Try again when it has ended.")
            log(f"Removed {files.shown(folder)}, which was changed after it was installed.")


def _is_of_other_lock(folder: Path, hashes: list[str]) -> bool:
    """Return whether the venv was installed from a lock other than these, such as another project's."""
    return (folder / _LOCK_HASH_FILE).exists() and (folder / _LOCK_HASH_FILE).read_text() not in hashes


def install_command(venv: Venv, progress_file: Path) -> list[str]:
    """Return a command that installs the venv, logs to that file, and prints the venv as a Runtime."""
    return [sys.executable, "-m", __name__, msgspec.json.encode(venv).decode(), str(progress_file)]


def runtime_source(venv: Venv, progress_file: Path) -> RuntimeSource:
    return RuntimeSource(install_command(venv, progress_file), venv.runtime() if venv.installed else None)


def _create(venv: Venv, log: Log) -> None:
    folder, lock = Path(venv.folder), Path(venv.lock)
    shutil.rmtree(folder, ignore_errors=True)
    _uv(venv, log, "venv", "--quiet", "--no-project", "--python", venv.interpreter.path, venv.folder)
    # The indexes are in the .in file alone, so that their credentials stay out of the lock.
    indexes = requirements.read(lock.with_suffix(".in")).options
    # uv writes no bytecode by default, and without it each import costs four times as much.
    options = "--require-hashes", "--compile-bytecode", "--allow-empty-requirements"
    sync = "pip", "sync", *options, "--python", str(venv.python), venv.lock
    _uv(venv, log, *sync, lines=indexes)
    if edited := sorted(contents.packages_unlike_their_wheels(folder)):
        # uv links a venv's files to its cache, so an edit in any venv has changed the cache too.
        log(f"  {venv}: uv's cache has an edited copy of {listed(edited)}. Fetching that again.")
        log(f"  To repair the cache, run: uv cache clean {shlex.join(edited)}")
        _uv(
            venv, log, *sync, "--no-cache", *(f"--reinstall-package={name}" for name in edited), lines=indexes
        )
    (folder / _LOCK_PATH_FILE).write_text(venv.lock)
    (folder / _LOCK_HASH_FILE).write_text(venv.lock_hash)
    if venv.moved:  # As they were resolved, whatever the indexes offer by now.
        pins = [f"{name}=={version}" for name, version in venv.moved.items()]
        install = "pip", "install", "--no-deps", "--compile-bytecode", "--python", str(venv.python)
        _uv(venv, log, *install, "--requirements", lines=[*pins, *indexes])
    if venv.wheels:
        _add_wheels(venv, lockfiles.read(lock).pins | venv.moved, indexes, log)
    for site_packages in folder.glob("lib/*/site-packages"):
        (site_packages / "relgate-bootstrap.pth").write_text(bootstrap.PTH)
        if venv.wheels:
            import_log.install(site_packages, venv.wheels, preferred=venv.importable)


def _add_wheels(venv: Venv, pins: dict[str, str], indexes: list[str], log: Log) -> None:
    """Install the candidate's wheels over the lock, and keep every other pin."""
    replaced = {parse_wheel_filename(Path(path).name)[0] for path in venv.wheels}
    # As requirements, the pins also hold the wheels to what those packages need of them.
    kept = [f"{name}=={version}" for name, version in pins.items() if name not in replaced]
    arguments = ["pip", "install", "--python", str(venv.python), "--compile-bytecode"]
    reinstall = [f"--reinstall-package={name}" for name in replaced]
    names = ", ".join(Path(path).name for path in venv.wheels)
    try:
        with uv.copies_of(venv.wheels) as copies:
            lines = ["# The lock's pins", *kept, *indexes]
            uv.run(*arguments, *copies, *reinstall, "--requirements", requirements=lines)
            # This gives the venv its own files, where the first has linked them to uv's cache.
            uv.run(*arguments, *copies, *reinstall, "--no-deps", "--no-cache")
    except uv.UvError as error:
        kind = WheelConflict if error.is_conflict else Undecidable
        raise kind(
            f"{names} cannot be installed in {venv}: {error.one_line()} Change the env's pins, or the wheel."
        ) from None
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
            _logger.info("Removing the outdated venv %s, unless it is in use.", other)
            _remove_if_unused(other)


def _alone_with(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Keep other commands from using the venv, or raise BlockingIOError if one does."""
    return files.locked(_lock_file(folder, "use"), fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_if_unused(folder: Path) -> bool:
    try:
        with _alone_with(folder):
            (folder / contents.FILE).unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
    except BlockingIOError:
        return False
    return True


def _uv(venv: Venv, log: Log, *arguments: str, lines: Sequence[str] = ()) -> None:
    def show(line: str) -> None:
        if _WORTH_SHOWING.match(line):
            log(f"  {venv}: {line}")

    try:
        uv.run(*arguments, cwd=Path(venv.lock).parent, requirements=lines, on_line=show)
    except uv.UvError as error:
        remedy = (
            "A file is not the one that was locked. If that is intended, run: "
            f"relgate lock {venv.env} --upgrade, which also moves the versions that the .in files leave open."
            if "Hash mismatch" in str(error)
            else "Check the network, the disk space and the C compiler, "
            f"and that {venv.role}.in names each index that is needed."
        )
        raise Undecidable(f"{venv} could not be installed. {remedy} uv said: {error.one_line()}") from None


def _size(folder: Path) -> str:
    size = sum(status.st_size for status in contents.files_of(folder).values())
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
