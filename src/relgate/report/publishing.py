"""Writing every report of a verdict."""

from pathlib import Path

from relgate import files
from relgate.evidence import run_folder
from relgate.verdict.model import Verdict

_REPORTS = (run_folder.VERDICT, "attestation.json", "index.html", "summary.md", "junit.xml")


def withdraw(folder: Path) -> None:
    """Remove an earlier verdict, so that none can stand for evidence that it has not seen."""
    try:
        for name in _REPORTS:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise files.unwritable(folder, error) from error


def publish(verdict: Verdict, folder: Path, *, run_dir: Path | None = None) -> None:
    """Write all files or none, and only then show the verdict, so that a failed write leaves no GO.

    `run_dir` holds the plan and the logs. Another tool's JUnit files have none.
    """
    from relgate.report import exports, github, markdown, page, summary_model, terminal
    from relgate.report.links import Links

    withdraw(folder)
    summary = summary_model.summarize(verdict)
    blocks = list(markdown.blocks(verdict, summary))
    try:
        exports.write_junit(verdict, folder / "junit.xml")
        if run_dir:
            exports.write_attestation(verdict, run_folder.plan_file(run_dir), folder / "attestation.json")
        files.write(folder / "summary.md", markdown.fitted(blocks))
        page.write(verdict, summary, Links(verdict, run_dir or folder, folder), folder / "index.html")
        exports.write_json(verdict, folder / run_folder.VERDICT)
    except BaseException:
        withdraw(folder)
        raise
    github.append_summary(blocks)
    github.annotate(verdict, summary)
    terminal.show(verdict, summary, folder / "index.html")
