"""Hashing the candidate's source files, and noticing when they change."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from relgate import files
from relgate.candidate import Candidate, Image, Snapshot, Wheel, git
from relgate.errors import GateError

_NOT_SOURCE = ("waivers.toml", "reports")
_CACHES = {
    ".git",
    ".nox",
    ".venv",
    "__pycache__",
    ".hypothesis",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
}
_CODE = re.compile(r"^(suites|envs)/|\.(py|sh|toml|ini|cfg)$")
_CODE_SUFFIXES = (".py", ".sh", ".so")
_SIGNS_OF_INSTALLS = ("CACHEDIR.TAG", "conda-meta", ".package-lock.json")


def snapshot(root: Path, *, include: Iterable[Path] = (), exclude: Iterable[Path] = ()) -> Snapshot:
    """Hash the files that git does not ignore, or outside a repository all files but caches.

    `include` names folders that count wherever they are. `exclude` names files that the gate itself writes.
    """
    paths = set(_source_files(git.top_folder(root)))
    for folder in include:
        if folder.is_file():
            paths.add(folder)
        elif folder.is_dir() and not any(path.is_relative_to(folder) for path in paths):
            paths.update(_source_files(folder))
    paths -= {found for path in exclude for found in (path.resolve(), path.parent.resolve() / path.name)}
    hashes = {_name(path, root): _hash(path) for path in paths if not _is_own_output(path)}
    return {
        name: sha256
        for name, sha256 in sorted(hashes.items())
        if sha256 and name.split("/")[0] not in _NOT_SOURCE
    }


def describe(root: Path, source: Snapshot, wheels: list[Wheel], images: list[Image]) -> Candidate:
    sha256 = hashlib.sha256("".join(f"{name}\0{content}\n" for name, content in source.items()).encode())
    commit, uncommitted, git_error = "", [], ""
    try:
        commit = git.head_commit(root)
        uncommitted = _uncommitted(root, source) if commit else []
    except git.GitError as error:
        git_error = str(error)
    return Candidate(
        commit=commit,
        uncommitted=uncommitted,
        git_error=git_error,
        source=sha256.hexdigest(),
        wheels=wheels,
        images=images,
    )


def ignored_code(root: Path, source: Snapshot) -> Snapshot:
    """Hash the code that git ignores, such as generated modules. Tests can use it, though it is no source."""
    hashes = {}
    for path in _walk(git.top_folder(root), without_installed=True):
        if path.suffix in _CODE_SUFFIXES and (name := _name(path, root)) not in source:
            with contextlib.suppress(GateError):  # Then no test can read it either.
                hashes[name] = _hash(path)
    return {name: sha256 for name, sha256 in sorted(hashes.items()) if sha256}


def _current_hashes(root: Path, names: Iterable[str]) -> Snapshot:
    """Return the hashes of those of a snapshot's files that still exist."""
    return {name: sha256 for name in names if (sha256 := _hash(root / _path(name)))}


def changes(before: Snapshot, after: Snapshot) -> list[str]:
    """Return a phrase for each file that differs."""
    return [
        f"{name} was {'added' if name not in before else 'removed' if name not in after else 'changed'}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]


def changes_during_run(
    root: Path, source: Snapshot, candidate: Candidate, *, since: float | None = None
) -> list[str]:
    """Return how the snapshot's files have changed since the run was planned.

    New files do not count, since tests leave some behind. Nor do uncommitted files that are neither
    code nor in a suite or env: one may be the log that the run's own output is piped to.
    With `since`, a file that was written after that time counts even if its content is the same.
    """
    is_known = candidate.commit and not candidate.git_error
    uncommitted = set(candidate.uncommitted) if is_known else source.keys()
    checked = {
        name: sha256 for name, sha256 in source.items() if name not in uncommitted or _CODE.search(name)
    }
    now = _current_hashes(root, checked)
    rewritten = {name: "" for name in now if since and (root / _path(name)).lstat().st_ctime > since}
    return changes(checked, now | rewritten)


def _source_files(folder: Path) -> Iterator[Path]:
    # In the empty folder of a submodule that is not checked out, git lists that folder itself.
    names = [name for name in git.files_not_ignored(folder) if name != "./"]
    if not names:
        yield from _walk(folder)
    for name in names:
        path = folder / name
        if _CACHES.isdisjoint(name.split("/")):
            yield from _source_files(path) if path.is_dir() and not path.is_symlink() else [path]


def _walk(folder: Path, *, without_installed: bool = False) -> Iterator[Path]:
    """Yield the files outside caches and venvs. If asked, leave out installed packages and worktrees too."""
    for parent, folders, names in os.walk(folder):
        signs = {"pyvenv.cfg", *(_SIGNS_OF_INSTALLS if without_installed else ())}
        is_worktree = without_installed and ".git" in names and git.is_linked_worktree(Path(parent))
        if parent != str(folder) and (is_worktree or not signs.isdisjoint([*names, *folders])):
            folders.clear()
            continue
        left_out = {*_CACHES, *(_NOT_SOURCE if parent == str(folder) else ())}
        folders[:] = [name for name in folders if name not in left_out]
        yield from (Path(parent, name) for name in names)


def _uncommitted(root: Path, source: Snapshot) -> list[str]:
    differs = {_name(path, root): changed for path, changed in git.tracked_files(git.top_folder(root))}
    names = {name for name, changed in differs.items() if changed} | (source.keys() - differs.keys())
    return sorted(name for name in names if name.split("/")[0] not in _NOT_SOURCE)


def _hash(path: Path) -> str:
    """Return the hash of a file or a link, or "" if there is none."""
    try:
        if path.is_file():
            return files.sha256(path)[:32]
        return hashlib.sha256(os.fsencode(path.readlink())).hexdigest()[:32] if path.is_symlink() else ""
    except OSError as error:
        raise GateError(
            f"{files.shown(path)} is part of the candidate but cannot be read: "
            f"{error.strerror}. Make it readable, or have git ignore it."
        ) from error


def _is_own_output(path: Path) -> bool:
    """Return whether this command's output is being redirected into the file."""
    with contextlib.suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _name(path: Path, root: Path) -> str:
    """Return a relative path that JSON can hold, even if the file's name is not UTF-8."""
    return os.fsencode(os.path.relpath(path, root)).replace(b"\\", b"\\\\").decode(errors="backslashreplace")


def _path(name: str) -> str:
    return os.fsdecode(name.encode().decode("unicode_escape").encode("latin-1"))
