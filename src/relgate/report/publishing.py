"""Writing every rendering of a verdict."""

from pathlib import Path

from relgate import files
from relgate.verdict.model import Verdict

VERDICT = "verdict.json"
_RENDERINGS = (VERDICT, "attestation.json", "index.html", "summary.md", "junit.xml")


def withdraw(folder: Path) -> None:
    """Remove an earlier verdict, so that none can stand for evidence that it has not seen."""
    try:
        for name in _RENDERINGS:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise files.unwritable(folder, error) from error


def publish(verdict: Verdict, folder: Path, *, run_dir: Path | None = None) -> None:
    """Write all files or none, and only then show the verdict: a failed write leaves no GO.

    `run_dir` is where the logs lie, if not in `folder`.
    """
    from relgate.report import (
        attestation,
        digest,
        github,
        merged_junit,
        page,
        summary,
        terminal,
        verdict_json,
    )
    from relgate.report.links import Links

    withdraw(folder)
    gist = digest.of(verdict)
    blocks = list(summary.blocks(verdict, gist))
    try:
        merged_junit.write(verdict, folder / "junit.xml")
        if verdict.plan_hash:
            attestation.write(verdict, folder / "attestation.json")
        files.write(folder / "summary.md", summary.fitted(blocks))
        page.write(verdict, gist, Links(verdict, run_dir or folder, folder), folder / "index.html")
        verdict_json.write(verdict, folder / VERDICT)
    except BaseException:
        withdraw(folder)
        raise
    github.append_summary(blocks)
    github.annotate(verdict, gist)
    terminal.show(verdict, gist, folder / "index.html")
