"""Hashing the candidate's source files, and noticing when they change."""

import contextlib
import hashlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from relgate import files
from relgate.candidate import Candidate, Image, Snapshot, Wheel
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


def snapshot(root: Path, *, include: Iterable[Path] = (), exclude: Iterable[Path] = ()) -> Snapshot:
    """Hash the files that git does not ignore, or outside a repository all files but caches.

    `include` names folders that count wherever they are. `exclude` names files that the gate itself writes.
    """
    paths = set(_source_files(_top(root)))
    for folder in include:
        if folder.is_file():
            paths.add(folder)
        elif folder.is_dir() and not any(path.is_relative_to(folder) for path in paths):
            paths.update(_source_files(folder))
    paths -= {path.resolve() for path in exclude}
    hashes = {_name(path, root): _hash(path) for path in paths if not _is_own_output(path)}
    return {
        name: sha256
        for name, sha256 in sorted(hashes.items())
        if sha256 and name.split("/")[0] not in _NOT_SOURCE
    }


def describe(root: Path, source: Snapshot, wheels: list[Wheel], images: list[Image]) -> Candidate:
    sha256 = hashlib.sha256("".join(f"{name}\0{content}\n" for name, content in source.items()).encode())
    commit = head_commit(root)
    uncommitted = _uncommitted(root, source) if commit else []
    return Candidate(
        commit=commit, uncommitted=uncommitted, source=sha256.hexdigest(), wheels=wheels, images=images
    )


def head_commit(root: Path) -> str:
    """Return the commit that is checked out, or "" outside a repository."""
    return (_git(root, "rev-parse", "--verify", "--quiet", "HEAD") or "").strip()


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
    uncommitted = set(candidate.uncommitted) if candidate.commit else source.keys()
    checked = {
        name: sha256 for name, sha256 in source.items() if name not in uncommitted or _CODE.search(name)
    }
    now = {name: sha256 for name in checked if (sha256 := _hash(root / _path(name)))}
    rewritten = {name: "" for name in now if since and (root / _path(name)).lstat().st_ctime > since}
    return changes(checked, now | rewritten)


def _top(root: Path) -> Path:
    """Return the top of the source, which is the whole repository if gate.toml is committed in it."""
    if (root / ".git").exists() or not _git(root, "ls-files", "gate.toml"):
        return root
    return Path((_git(root, "rev-parse", "--show-toplevel") or str(root)).rstrip("\n")).resolve()


def _source_files(folder: Path) -> Iterator[Path]:
    listing = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if not listing:
        yield from _walk(folder)
        return
    for name in filter(None, listing.split("\0")):
        path = folder / name
        if _CACHES.isdisjoint(name.split("/")):
            yield from _source_files(path) if path.is_dir() and not path.is_symlink() else [path]


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name for name in folders if name not in _CACHES and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        if parent == str(folder):
            folders[:] = [name for name in folders if name not in _NOT_SOURCE]
        yield from (Path(parent, name) for name in names)


def _uncommitted(root: Path, source: Snapshot) -> list[str]:
    top = _top(root)

    def listed(*arguments: str) -> set[str]:
        return {_name(top / name, root) for name in (_git(top, *arguments) or "").split("\0") if name}

    changed = listed("diff", "-z", "--name-only", "--relative", "HEAD")
    untracked = source.keys() - listed("ls-files", "-z", "--recurse-submodules")
    return sorted(name for name in changed | untracked if name.split("/")[0] not in _NOT_SOURCE)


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


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None
