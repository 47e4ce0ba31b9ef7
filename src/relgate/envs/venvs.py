"""The two venvs of an env: where they are, whether they are intact, and removing them.

A venv's folder is named after its lock, interpreter and wheels. A change to any of them leads to a new
folder, so runs that share a folder never change it under each other.
"""

import contextlib
import dataclasses
import fcntl
import hashlib
import logging
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_relgate._protocol import variables
from pytest_relgate._protocol.runtime import Runtime
from relgate import files
from relgate.config import Project, VenvRole
from relgate.envs import contents, import_log, interpreters, lockfiles
from relgate.envs.interpreters import Interpreter
from relgate.errors import Undecidable
from relgate.text import listed

LOCK_PATH_FILE = "relgate-lock-path"
LOCK_HASH_FILE = "relgate-lock-hash"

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
    moved: dict[str, str]  # The versions that the candidate needs besides the lock's, or in their place.
    importable: bool = False  # Whether the wheels win over other copies of their modules.
    base: "Venv | None" = None  # It is a copy of that, made with hard links, and has more packages.

    def __str__(self) -> str:
        return f"{self.env} ({self.role})"

    @property
    def python(self) -> Path:
        return Path(self.folder, "bin", "python")

    @property
    def with_bases(self) -> list["Venv"]:
        """Itself, and the venvs whose files it shares. The last is the one that holds only the lock."""
        return [self, *(self.base.with_bases if self.base else [])]

    @property
    def error_log(self) -> Path:
        """The file with all that uv printed, if the last attempt to install it failed."""
        return Path(f"{self.folder}.log")

    @property
    def installed(self) -> bool:
        """Whether it has all the files that it was installed with. They may have been changed."""
        return self.python.exists() and not contents.compare(Path(self.folder)).lost

    def accept_rewritten_data(self) -> None:
        """Let the data files that changed during use have any content from now on.

        Some libraries rewrite their own data files, which must not block a run nor carry over to the next.
        """
        for venv in self.with_bases:
            with building(venv):
                if rewritten := contents.compare(Path(venv.folder)).changed_data:
                    files.append_line(Path(venv.folder, contents.REWRITTEN), "\n".join(rewritten))
                    contents.stop_comparing(Path(venv.folder), rewritten)

    def restore_rewritten_data(self) -> None:
        """Put those files back as they were installed, unless another command is using the venv."""
        if self.base:
            self.base.restore_rewritten_data()
        if (listing := Path(self.folder, contents.REWRITTEN)).exists():
            sources = [Path(venv.folder) for venv in self.with_bases]
            with contextlib.suppress(BlockingIOError), _alone_with(Path(self.folder)):
                contents.restore_data(Path(self.folder), files.read_text(listing).splitlines(), sources)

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
    importable = role is VenvRole.SDK and project.gate.candidate.importable

    def folder(kind: str, *keys: object) -> str:
        key = " ".join(map(str, [lock_hash, interpreter, *keys]))
        return str(home(project) / f"{env}-{role}{kind}-{hashlib.sha256(key.encode()).hexdigest()[:10]}")

    venv = Venv(env, role, str(lock), lock_hash, interpreter, folder(""), {}, {}, importable)
    if moved:
        venv = dataclasses.replace(venv, folder=folder("-extended", moved), moved=moved, base=venv)
    if wheels:
        keys = moved, sorted(wheels.values()), files.sha256(import_log.RECORDER), importable
        venv = dataclasses.replace(venv, folder=folder("-candidate", *keys), wheels=wheels, base=venv)
    return venv


@contextlib.contextmanager
def in_use(venv: Venv) -> Iterator[None]:
    """Keep other runs from removing the venv and its bases."""
    with contextlib.ExitStack() as stack:
        for used in venv.with_bases:
            stack.enter_context(files.locked(_lock_file(used.folder, "use"), fcntl.LOCK_SH))
        yield


def building(venv: Venv) -> contextlib.AbstractContextManager[object]:
    """Wait until no other process is writing the venv, and keep them from doing so."""
    return files.locked(_lock_file(venv.folder, "build"))


def link_for_editors(venv: Venv) -> Path:
    """Point a link whose name never changes to the venv of the lock, and return that link's Python."""
    folder = Path(venv.with_bases[-1].folder)
    link = folder.with_name(f"{venv.env}-{venv.role}")
    files.link(link, folder.name)
    return link / "bin" / "python"


def remove_changed(project: Project, env: str, log: Log) -> None:
    """Remove each of the env's venvs that someone has changed, whichever candidate it holds."""
    of_env = re.compile(rf"{re.escape(env)}-({'|'.join(VenvRole)})(-extended|-candidate)?-[0-9a-f]{{10}}")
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
    return (folder / LOCK_HASH_FILE).exists() and (folder / LOCK_HASH_FILE).read_text() not in hashes


def _lock_file(folder: str | Path, purpose: str) -> Path:
    path = Path(f"{folder}.{purpose}")
    if not path.parent.exists():
        files.write(path.parent / ".gitignore", "*\n")
    return path


def remove_outdated(venv: Venv) -> None:
    """Remove the folders that earlier versions of this venv's lock led to, unless a run is using them.

    Projects can share the folder of venvs, and another project's env of the same name must stay.
    """
    folder = Path(venv.folder)
    same_venv = re.compile(re.escape(folder.name.rpartition("-")[0]) + "-[0-9a-f]{10}")
    for other in folder.parent.iterdir():
        origin = other / LOCK_PATH_FILE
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
