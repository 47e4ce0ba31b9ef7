"""Acting when a module is imported, and recording which copy of a candidate wheel's module that was.

A venv that holds a candidate wheel gets a copy of this file, which each of its processes loads at its start.
The source archive of a job that runs an image gets one too. It therefore imports only the standard library,
and as little of that as it can.
"""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, Tuple

NAME_IN_VENV = "_relgate_imports"
VARIABLE = "RELGATE_IMPORTS"  # The file to which a process appends a line for each module.
IMPORTED, STARTED = "relgate: imported", "relgate: watching imports on Python"  # How its lines start.

# A module's name, and its wheel's hash, path of RECORD and `checksum_of`.
Watched = Tuple[str, str, str, int]

_FOLDER = os.path.dirname(__file__)  # noqa: PTH120 - pathlib is slow to import.
# A test may patch these before it imports the candidate.
_real = SimpleNamespace(open=os.open, write=os.write, close=os.close)
_watched: list[_WatchedModule] = []


def when_imported(name: str, patch: Callable[[Any], None]) -> None:
    """Call `patch` with the module as soon as it has been imported."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, patch))


class _Finder:
    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self._name = name
        self._patch = patch
        self._searching = False

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == self._name:  # Some loaders serve many modules.
                    self._patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


class _PreferredFinder:
    """Finds the wheel's modules in this venv, though the source beside the tests is earlier on the path.

    Nor can that source supply what the wheel lacks: a module that it imports, or one in its namespace.
    """

    def __init__(self, names: list[str], needed: list[str]) -> None:
        self._names = names
        self._needed = needed

    def find_spec(self, fullname: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if fullname in self._names:
            return PathFinder.find_spec(fullname, ["/".join([_FOLDER, *fullname.split(".")[:-1]])])
        prefix = fullname[: fullname.rfind(".") + 1]
        beside = [name[len(prefix) :].replace(".", "/") for name in self._names if name.startswith(prefix)]
        if not beside or not (prefix or fullname in self._needed):
            return None
        folders = list(path or sys.path)
        found = PathFinder.find_spec(fullname, folders)
        allowed = PathFinder.find_spec(fullname, [name for name in folders if not _is_source(name, beside)])
        if found and not allowed:
            place = found.origin or next(iter(found.submodule_search_locations or ()))
            raise ModuleNotFoundError(
                f"No module named {fullname!r}. The source has it at {place}, but the wheel does not.",
                name=fullname,
            )
        return allowed if found and allowed and found.origin != allowed.origin else None


def _is_source(folder: str, modules: list[str]) -> bool:
    """Return whether this folder is outside the venv, and has a copy of one of the wheel's modules."""
    files = (f"{folder or '.'}/{module}{end}" for module in modules for end in (".py", "/__init__.py"))
    return not f"{folder}/".startswith(f"{_FOLDER}/") and any(map(os.path.isfile, files))


class _WatchedModule:
    def __init__(self, name: str, wheel: str, record_file: str, checksum: int, log: str) -> None:
        self.name = name
        self._wheel = wheel
        self._record_file = record_file
        self._checksum = checksum
        self._log = log
        self._recorded: set[str] = set()
        self._own_files: tuple[str, ...] = ()

    def trust_folder(self) -> None:
        """Take the copy beside this file for the wheel's, which the driver has installed there."""
        path = self.name.replace(".", "/")
        self._own_files = tuple(
            f"{site}/{path}{end}" for site in (_FOLDER, os.path.realpath(_FOLDER)) for end in "/."
        )

    def record(self, module: object) -> None:
        attributes = getattr(module, "__dict__", {})
        file = attributes.get("__file__")  # A test's stub of the module has none.
        if not isinstance(file, str) or file in self._recorded:
            return
        self._recorded.add(file)
        is_candidate = os.path.normpath(file).startswith(self._own_files) or self._is_installed_copy(
            attributes
        )
        _append(
            self._log,
            f"{IMPORTED} {self._wheel} {self.name} {'candidate' if is_candidate else 'other'} {file}",
        )

    def _is_installed_copy(self, attributes: dict[str, Any]) -> bool:
        """Return whether the module is part of a whole and unchanged installation of the wheel."""
        import csv
        import zlib

        depth = self.name.count(".") + (2 if "__path__" in attributes else 1)
        folder = os.path.normpath(attributes["__file__"] + "/.." * depth)
        try:
            read = attributes["__loader__"].get_data  # This also reads from a wheel that is on the path.
            rows = csv.reader(read(f"{folder}/{self._record_file}").decode().splitlines())
            names = {row[0] for row in rows if row and is_compared(row[0])}
            checksums = {name: zlib.crc32(read(f"{folder}/{name}")) for name in names}
        except (OSError, KeyError, AttributeError, ValueError):
            return False
        return checksum_of(checksums) == self._checksum


def is_compared(name: str) -> bool:
    """Return whether this file of a wheel, or of its RECORD, is the same wherever the wheel is installed."""
    top = name.partition("/")[0]
    return not (top in ("", "..", "bin") or top.endswith((".dist-info", ".data")) or "__pycache__/" in name)


def checksum_of(checksums: dict[str, int]) -> int:
    """Return one checksum for files that are given with their own."""
    import zlib

    return zlib.crc32(ascii(sorted(checksums.items())).encode())


def prefer(names: list[str], needed: list[str]) -> None:
    """Have the wheels' modules of these names, and the `needed` ones, come from this venv."""
    sys.meta_path.insert(0, _PreferredFinder(names, needed))


def watch(modules: list[Watched]) -> None:
    """Record each module of this venv's wheels once it has been imported without an error."""
    for watched in _start_watching(modules):
        watched.trust_folder()


def watch_job(modules: list[Watched]) -> None:
    """Record them in the job's log. A child process writes there too, even if its own output is captured."""
    if VARIABLE not in os.environ:
        os.environ[VARIABLE] = _standard_error()
        _append(_standard_error(), f"{STARTED} {sys.version_info[0]}.{sys.version_info[1]}")
    _start_watching(modules)


def _start_watching(modules: list[Watched]) -> list[_WatchedModule]:
    log = os.environ.get(VARIABLE, "")
    if log and not _watched:
        for module in modules:
            _watched.append(_WatchedModule(*module, log))
            when_imported(module[0], _watched[-1].record)
        atexit.register(_record_at_exit)
    return _watched


def _standard_error() -> str:
    return f"/proc/{os.getpid()}/fd/2"


def _append(log: str, line: str) -> None:
    data = f"{line}\n".encode(errors="backslashreplace")
    try:
        if log == _standard_error():
            _real.write(2, data)
        else:
            descriptor = _real.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            _real.write(descriptor, data)
            _real.close(descriptor)
    except OSError as error:
        # A process may outlive its run, or the first process of its job.
        if not isinstance(error, FileNotFoundError) and not log.startswith("/proc/"):
            raise


def record_loaded() -> None:
    """Record the watched modules that another import hook has loaded, such as pytest's for assertions."""
    for watched in getattr(sys.modules.get(NAME_IN_VENV), "_watched", ()):
        watched.record(sys.modules.get(watched.name))


def _record_at_exit() -> None:
    record_loaded()
    main = sys.modules.get("__main__")
    name = getattr(
        getattr(main, "__spec__", None), "name", ""
    )  # `python -m` runs a module without importing it.
    for watched in _watched:
        if watched.name == name and not hasattr(sys, "last_value"):  # That holds an uncaught exception.
            watched.record(main)
