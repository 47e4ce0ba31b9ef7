"""The verdict in GitHub Actions: the step's summary, and annotations."""

import os
import re
from pathlib import Path

from relgate.report import summary, terminal
from relgate.report.digest import Digest
from relgate.text import (
    clipped,
    short_name,
    terminal_safe,
)
from relgate.verdict.causes import cause
from relgate.verdict.model import Outcome, Result, Verdict

_SUMMARY_LIMIT = 1 << 20  # GitHub drops the whole of a larger one
_MOST_ERRORS = 10  # that GitHub shows for one step
_IN_MESSAGES = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTIES = _IN_MESSAGES | {":": "%3A", ",": "%2C"}


def append_summary(blocks: list[str]) -> None:
    """Add as much as fits after what the step has written. The verdict does not depend on this."""
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(name).open("ab") as file:
                size = os.fstat(file.fileno()).st_size
                gap = b"\n\n" if size else b""
                if content := summary.fitted(blocks, _SUMMARY_LIMIT - size - len(gap)):
                    file.write(gap + content)
        except OSError as error:
            terminal.say(f"Warning: GITHUB_STEP_SUMMARY ({name}) cannot be written: {error.strerror}.")


def annotate(verdict: Verdict, digest: Digest) -> None:
    """One error for the decision, and one for each failure, taking one of each cause first."""
    if os.environ.get("GITHUB_ACTIONS", "") in ("", "false") or not verdict.decision.exit_code:
        return
    failures = digest.blocking.get(Outcome.FAILED)
    groups = failures.largest_first() if failures else []
    ordered = [group.members[0] for group in groups] + [
        each for group in groups for each in group.members[1:]
    ]
    for result in ordered[: _MOST_ERRORS - 1]:
        title = f"{short_name(result.test)} ({result.place})"
        message = [cause(result.detail.message) or "It failed.", result.detail.rerun]
        _error(message, **_source(result), title=title)
    _error([*verdict.reasons[:_MOST_ERRORS], verdict.next_command], title=verdict.decision)


def _source(result: Result) -> dict[str, str]:
    """The test's file and the line in it that failed, as far as they are known."""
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
