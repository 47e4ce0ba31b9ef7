"""The verdict in GitHub Actions: the step's summary, and annotations."""

import os
import re
from pathlib import Path

from relgate.report import markdown, terminal
from relgate.report.summary_model import Summary
from relgate.text import clipped, short_name, terminal_safe
from relgate.verdict.explain import cause
from relgate.verdict.model import Outcome, Result, Verdict

_SUMMARY_LIMIT = 1 << 20  # GitHub drops the whole of a larger one.
_MAX_ERRORS = 10  # GitHub shows no more for one step.
_IN_MESSAGES = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTIES = _IN_MESSAGES | {":": "%3A", ",": "%2C"}


def append_summary(blocks: list[str]) -> None:
    """Add as much as fits after what the step has written. The verdict does not depend on this."""
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(name).open("ab") as file:
                size = os.fstat(file.fileno()).st_size
                gap = b"\n\n" if size else b""
                if content := markdown.fitted(blocks, _SUMMARY_LIMIT - size - len(gap)):
                    file.write(gap + content)
        except OSError as error:
            terminal.echo(f"Warning: GITHUB_STEP_SUMMARY ({name}) cannot be written: {error.strerror}.")


def annotate(verdict: Verdict, summary: Summary) -> None:
    """Print an error for the decision and for each failure, starting with one failure of each cause."""
    if os.environ.get("GITHUB_ACTIONS", "") in ("", "false") or not verdict.decision.exit_code:
        return
    failures = summary.blocking.get(Outcome.FAILED)
    groups = failures.largest_first() if failures else []
    ordered = [group.members[0] for group in groups] + [
        result for group in groups for result in group.members[1:]
    ]
    for result in ordered[: _MAX_ERRORS - 1]:
        title = f"{short_name(result.test)} ({result.place})"
        message = [cause(result.detail.message) or "It failed.", result.detail.rerun]
        _error(message, **_source(result), title=title)
    _error([*verdict.reasons[:_MAX_ERRORS], verdict.next_command], title=verdict.decision)


def _source(result: Result) -> dict[str, str]:
    """Return the test's file and the line in it that failed, as far as they are known."""
    file = result.test.partition("::")[0]
    if not file.endswith(".py"):
        return {}
    lines = re.findall(rf"^(?:\S*/)?{re.escape(Path(file).name)}:(\d+):", result.detail.text, re.MULTILINE)
    return {"file": file} | ({"line": lines[-1]} if lines else {})


def _error(lines: list[str], **properties: str) -> None:
    named = ",".join(f"{name}={_escaped(value, _IN_PROPERTIES)}" for name, value in properties.items())
    message = _escaped("\n".join(filter(None, lines)), _IN_MESSAGES)
    terminal.emit(f"::error {named}::{message}")


def _escaped(value: str, escapes: dict[str, str]) -> str:
    return terminal_safe(clipped(value, 4000)).translate(str.maketrans(escapes))
