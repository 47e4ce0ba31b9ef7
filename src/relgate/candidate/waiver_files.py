"""Which waivers apply to a run, and whether each of them has been committed."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from relgate import config, files
from relgate.candidate import git
from relgate.config import WAIVERS_FILE, Waiver
from relgate.errors import GateError
from relgate.text import listed


@dataclass(frozen=True)
class Waivers:
    written: list[Waiver]
    committed: list[Waiver]  # It may have others too.
    limitation: str = ""  # Why a waiver that the team has written may be absent, with the remedy.
    is_commit_known: bool = True  # Whether the waivers of the run's commit could be looked up.


def find(
    root: Path | None,
    tested: str,
    of_plan: list[Waiver] | None,
    *,
    given: Path | None = None,
    commit: str = "",
) -> Waivers:
    """Return those of the given file, else of a later commit, else of the checkout, else of the plan.

    Only the `tested` commit, and one that follows it, can vouch for a waiver.
    """
    is_known = of_plan is not None or bool(root and _has_commit(root, tested))
    known = committed(root, tested) if of_plan is None and root else list(of_plan or ())
    with contextlib.suppress(git.GitError):
        if root and tested and git.is_ancestor(root, tested, commit or "HEAD"):
            known += committed(root, commit or "HEAD")
    if given:
        return Waivers(config.load_waivers(given), known)
    if root and commit:
        written = _read(root, commit)
        limitation = f"Only the waivers of the commit {commit[:12]} apply, and the checkout has others."
        return Waivers(
            written, known, limitation if set(config.find_waivers(None, root)) - set(written) else ""
        )
    if root:
        return Waivers(config.find_waivers(None, root), known, is_commit_known=is_known)
    limitation = (
        "There is no checkout here, so only the waivers of the run's own commit apply. If they have changed "
        f"since, run this in the checkout, or give its {WAIVERS_FILE} with --waivers."
    )
    if of_plan is None:
        limitation = (
            f"There is no checkout here, so no waivers apply. Give its {WAIVERS_FILE} with --waivers."
        )
    return Waivers(known, known, limitation)


def committed(root: Path, revision: str) -> list[Waiver]:
    """Return the waivers of that commit. There are none if git cannot tell, or if their file is not valid."""
    with contextlib.suppress(GateError):
        return _read(root, revision) if revision else []
    return []


def why_not_only_waivers(root: Path, earlier: str, later: str) -> str:
    """Return "" if the later commit descends from the earlier one and changes only the waivers."""
    try:
        changed = git.changed_files(root, earlier, later)
        if others := [files.shown(path) for path in changed if path != root / WAIVERS_FILE]:
            return f"They differ in {listed(others)}."
        if git.is_ancestor(root, earlier, later):
            return "" if changed else "Only a later commit that changes the waivers counts as the same."
    except git.GitError:
        pass
    return (
        "This checkout does not show that the one follows the other. "
        "If it is shallow, run: git fetch --unshallow"
    )


def _has_commit(root: Path, commit: str) -> bool:
    with contextlib.suppress(git.GitError):
        return bool(git.resolve(root, commit))
    return False


def _read(root: Path, revision: str) -> list[Waiver]:
    try:
        content = git.file_at(root, revision, WAIVERS_FILE)
    except git.GitError:
        return []
    place = f"{revision[:12]}:{WAIVERS_FILE}"
    return config.parse_waivers(files.decode(content, place), place)
