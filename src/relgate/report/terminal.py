"""The verdict on the terminal. Its last lines are the decision, the reasons and the next command."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from relgate import files
from relgate.report import labels
from relgate.report.summary_model import Summary
from relgate.text import clipped, tail, terminal_safe
from relgate.verdict.model import Decision, Outcome, Result, Verdict

_MAX_FAILURES = 3
_MAX_ROWS = 30
_TAIL_LINES = 15
_COLOURS = {
    Outcome.PASSED: "green",
    Outcome.FAILED: "red",
    Outcome.NOT_APPLICABLE: "",
    Decision.GO: "green",
    Decision.PASS: "green",
    Decision.NO_GO: "red",
}

Line = tuple[str, str]  # A text and its colour.


def is_live() -> bool:
    """Return whether output goes to a terminal that can be drawn on."""
    return sys.stdout.isatty() and os.environ.get("TERM", "") not in ("dumb", "unknown")


def colour(outcome: Outcome | Decision) -> str:
    return _COLOURS.get(outcome, "yellow")


def printable(line: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "backslashreplace").decode(encoding)


def echo(line: str) -> None:
    """Print text that may come from a test, such that it stays text."""
    emit(terminal_safe(line))


def emit(trusted: str) -> None:
    """Print, even where the terminal is gone or cannot show a character: the run must go on."""
    with contextlib.suppress(OSError):
        print(printable(trusted), flush=True)


def for_this_shell(command: str) -> str:
    """Give the path of nox or relgate if it is not on PATH, as under pipx or in a venv that is not active."""

    def with_path(program: re.Match[str]) -> str:
        if shutil.which(program[0]):
            return program[0]
        if program[0] == "nox" and os.access("noxw", os.X_OK):
            return "./noxw"
        return shlex.quote(files.shown(Path(sys.executable).with_name(program[0])))

    return re.sub(r"(?:^|(?<=; ))nox(?= -s )|(?:^|(?<= ))relgate(?= [a-z]+(?: |$))", with_path, command)


def show(verdict: Verdict, summary: Summary, page: Path) -> None:
    coloured = is_live() and not os.environ.get("NO_COLOR")
    lines = ((terminal_safe(line), tint) for line, tint in _lines(verdict, summary, page))
    emit("\n".join(click.style(line, fg=tint) if tint and coloured else line for line, tint in lines))


def _lines(verdict: Verdict, summary: Summary, page: Path) -> Iterator[Line]:
    failures = (
        by_outcome[Outcome.FAILED]
        for by_outcome in (summary.blocking, summary.tolerated)
        if Outcome.FAILED in by_outcome
    )
    for group in [group for groups in failures for group in groups.largest_first()][:_MAX_FAILURES]:
        yield from _failure(group.members[0], alike=group.count - 1)
    yield "", ""
    yield from _table(summary)
    if verdict.cost and (not verdict.is_local or verdict.cost.dollars is not None):
        yield labels.cost(verdict), ""
    for use in verdict.exercised:
        yield f"{use.name} was {labels.use(use)}.", ""
    yield from ((f"Note: {notice}", "yellow") for notice in verdict.notices)
    yield f"Report: {files.shown(page)}\n", ""
    yield verdict.decision + (f" ({verdict.backend})" if verdict.backend else ""), colour(verdict.decision)
    yield from ((f"  {reason}", "") for reason in verdict.reasons)
    if verdict.next_command:
        yield f"Next: {for_this_shell(verdict.next_command)}", "cyan"


def _failure(result: Result, *, alike: int) -> Iterator[Line]:
    more = f", and {alike:,} more with this cause" if alike else ""
    yield f"\n{clipped(result.test)} ({result.place}){more}", "red"
    for title, part in [("", result.detail.text or result.detail.message), *labels.host_logs(result)[:1]]:
        if title:
            yield f"  {title}:", ""
        if part:
            yield textwrap.indent(tail(part, _TAIL_LINES), "  | "), ""
    for folder in [job.ran["folder"] for job in result.jobs if "folder" in job.ran][-1:]:
        if Path(folder).is_dir():
            yield f"  The job's request and logs: {files.shown(Path(folder))}", ""
    if result.detail.debug:
        yield f"  To debug it: {for_this_shell(result.detail.debug)}", ""


def _table(summary: Summary) -> Iterator[Line]:
    rows = dict(itertools.islice(summary.places.items(), _MAX_ROWS))
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    for place, counts in rows.items():
        cells = "".join(
            f"{clipped(cell, width - 1) if len(cell) > width else cell:<{width}}  "
            for cell, width in zip(place, widths, strict=True)
            if width
        )
        yield cells + labels.tally(counts), colour(next(iter(counts)))
    if summary.place_count > len(rows):
        yield f"and {summary.place_count - len(rows):,} more", ""
