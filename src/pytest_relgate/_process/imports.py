"""Acting when a module is imported, and recording which copy of a candidate wheel's module that was.

A venv that holds a candidate wheel gets a copy of this file, which each of its processes loads at its start.
So this imports only the standard library, and as little of that as it can.
"""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, Callable

NAME_IN_VENV = "_relgate_imports"
VARIABLE = "RELGATE_IMPORTS"  # The file to which a process appends a line for each module.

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


class _WatchedModule:
    def __init__(self, name: str, wheel: str, log: str) -> None:
        self.name = name
        self._wheel = wheel
        self._log = log
        self._recorded: set[str] = set()
        folder = os.path.dirname(__file__)  # noqa: PTH120 - pathlib is slow to import.
        path = name.replace(".", "/")
        self._own_files = tuple(
            f"{site}/{path}{end}" for site in (folder, os.path.realpath(folder)) for end in "/."
        )

    def record(self, module: object) -> None:
        file = getattr(module, "__dict__", {}).get("__file__")  # A test's stub of the module has none.
        if not isinstance(file, str) or file in self._recorded:
            return
        self._recorded.add(file)
        copy = "candidate" if os.path.normpath(file).startswith(self._own_files) else "other"
        try:
            descriptor = _real.open(self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        except FileNotFoundError:  # This process has outlived its run.
            return
        _real.write(
            descriptor, f"{self._wheel} {self.name} {copy} {file}\n".encode(errors="backslashreplace")
        )
        _real.close(descriptor)


def watch(modules: list[tuple[str, str]]) -> None:
    """Record each module once it has been imported without an error. Each has the hash of its wheel."""
    log = os.environ.get(VARIABLE, "")
    if log and not _watched:
        for name, wheel in modules:
            _watched.append(_WatchedModule(name, wheel, log))
            when_imported(name, _watched[-1].record)
        atexit.register(_record_at_exit)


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
