"""Writing every rendering of a verdict."""

from pathlib import Path

from relgate import files
from relgate.report import attestation, terminal, verdict_json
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


def publish(verdict: Verdict, folder: Path) -> None:
    """verdict.json comes last of the files and the terminal after it: a failed write shows no GO."""
    from relgate.report import merged_junit

    withdraw(folder)
    merged_junit.write(verdict, folder / "junit.xml")
    if verdict.plan_hash:
        attestation.write(verdict, folder / "attestation.json")
    verdict_json.write(verdict, folder / VERDICT)
    terminal.show(verdict, folder)
