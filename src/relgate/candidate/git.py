"""What git says about the source. A command that fails raises, so that it cannot pass for a clean tree."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

_SUBMODULE_MODE = "160000"


class GitError(Exception):
    """A git command failed. The message names the command and the cause."""


def head_commit(folder: Path) -> str:
    """Return the commit that is checked out, or "" outside a repository and before its first commit."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return ""
    return _run(folder, "rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--").strip()


def resolve(folder: Path, revision: str) -> str:
    """Return the commit that a branch, a tag or any other revision leads to."""
    name = _run(folder, "rev-parse", "--verify", "--end-of-options", revision).strip()
    return _run(folder, "rev-parse", "--verify", f"{name}^{{commit}}").strip()


def is_ancestor(folder: Path, earlier: str, later: str) -> bool:
    return _run(folder, "merge-base", earlier, later).strip() == earlier


def changed_files(folder: Path, earlier: str, later: str) -> list[Path]:
    """Return the files of the whole repository that differ between two commits."""
    top = Path(_run(folder, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    options = "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none"
    return [top / name for name in _listed(top, "diff-tree", *options, earlier, later)]


def file_at(folder: Path, revision: str, name: str) -> bytes:
    """Return a file of this folder as that commit has it, which may be a link to another file there."""
    prefix = _run(folder, "rev-parse", "--show-prefix").rstrip("\n")
    output = _run(folder, "cat-file", "--batch", "--follow-symlinks", stdin=f"{revision}:{prefix}{name}\n")
    header, _, content = output.partition("\n")
    if " blob " not in header:
        raise GitError(f"{revision} has no {name}")
    return os.fsencode(content)[:-1]


def top_folder(root: Path) -> Path:
    """Return the top of the source, which is the whole repository if gate.toml is committed in it."""
    with contextlib.suppress(GitError):
        if not (root / ".git").exists() and _run(root, "ls-files", "gate.toml"):
            return Path(_run(root, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    return root


def is_linked_worktree(folder: Path) -> bool:
    """Return whether `git worktree add` made this folder, whose .git is a file. A submodule's is one too."""
    try:
        return Path((folder / ".git").read_text(errors="replace").strip()).parent.name == "worktrees"
    except OSError:
        return False


def files_not_ignored(folder: Path) -> list[str]:
    """Return the relative paths, in which a submodule is one entry. There are none if git cannot tell."""
    try:
        return _listed(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except GitError:
        return []


def tracked_files(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each tracked file, also in submodules, and whether it differs from the commit."""
    # These options overrule any setting that would hide a difference.
    options = "--name-only", "--relative", "--no-renames", "--ignore-submodules=dirty"
    changed = set(_listed(folder, "diff", "-z", *options, "HEAD", "--"))
    yield from ((folder / name, True) for name in changed)
    for entry in _listed(folder, "ls-files", "-z", "--stage", "-v"):
        details, _, name = entry.partition("\t")
        tag, mode, blob, _ = details.split()
        path = folder / name
        if mode == _SUBMODULE_MODE:
            yield from tracked_files(path) if (path / ".git").exists() else ()
        elif name not in changed:
            # `git diff` does not look at a file that is marked assume-unchanged or skip-worktree.
            unchecked = tag != "H" and path.is_file() and not path.is_symlink()
            yield path, unchecked and _run(folder, "hash-object", "--", name).strip() != blob


def _listed(folder: Path, *arguments: str) -> list[str]:
    return [name for name in _run(folder, *arguments).split("\0") if name]


def _run(folder: Path, *arguments: str, stdin: str = "") -> str:
    # A git hook exports these for its own repository, and they would lead git away from a submodule.
    hook_variables = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    variables = {name: value for name, value in os.environ.items() if name not in hook_variables}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            input=os.fsencode(stdin),
            capture_output=True,
            env=variables,
            check=False,
        )
    except OSError as error:
        raise GitError(f"git cannot be run ({error.strerror})") from error
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in lines if line.startswith("fatal:")), f"status {done.returncode}")
        raise GitError(f"git {arguments[0]} failed ({cause})")
    return os.fsdecode(done.stdout)
