"""The verdict on the terminal. Its last lines are the decision, the reasons and the next command."""

import contextlib
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from relgate import files
from relgate.report.text import inert
from relgate.verdict import spending
from relgate.verdict.model import Outcome, Result, Verdict

_MOST_FAILURES = 3
_MOST_ROWS = 30
_TAIL_LINES = 15


def say(text: str) -> None:
    """Print, even where the terminal is gone or cannot show a character: the run must go on."""
    encoding = sys.stdout.encoding or "utf-8"
    with contextlib.suppress(OSError):
        print(inert(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show(verdict: Verdict, folder: Path | None) -> None:
    say("\n".join(_lines(verdict, folder)))


def _lines(verdict: Verdict, folder: Path | None) -> Iterator[str]:
    failed = [result for result in verdict.results if result.outcome is Outcome.FAILED]
    for result in failed[:_MOST_FAILURES]:
        yield from _failure(result)
    yield ""
    yield from _table(verdict.results)
    if verdict.cost and (verdict.backend == "aws" or verdict.cost.dollars is not None):
        yield (
            f"{'Cost' if verdict.real_aws else 'Cost, had this been AWS'}: {spending.describe(verdict.cost)}"
        )
    yield from (f"Note: {notice}" for notice in verdict.notices)
    if folder:
        yield f"Reports: {files.shown(folder)}"
    yield ""
    yield verdict.decision + (f" ({verdict.backend})" if verdict.backend else "")
    yield from (f"  {reason}" for reason in verdict.reasons)
    if verdict.next_command:
        yield f"Next: {verdict.next_command}"


def _failure(result: Result) -> Iterator[str]:
    yield f"\n{result.test} ({result.place})"
    for text in (result.detail.text or result.detail.message, *(job.log_tail for job in result.jobs[-1:])):
        if text:
            yield textwrap.indent("\n".join(line[:300] for line in text.splitlines()[-_TAIL_LINES:]), "  | ")


def _table(results: list[Result]) -> Iterator[str]:
    places: defaultdict[tuple[str, str, str], Counter[Outcome]] = defaultdict(Counter)
    for result in results:
        places[result.suite, result.env, result.region][result.outcome] += 1
    rows = (
        sorted(places.items(), key=lambda row: set(row[1]) <= {Outcome.PASSED})
        if len(places) > _MOST_ROWS
        else list(places.items())
    )
    widths = (
        [min(max(len(place[column]) for place, _ in rows[:_MOST_ROWS]), 40) for column in range(3)]
        if rows
        else []
    )
    for place, counts in rows[:_MOST_ROWS]:
        cells = "".join(
            f"{cell[:width]:<{width}}  " for cell, width in zip(place, widths, strict=True) if width
        )
        yield cells + ", ".join(
            f"{counts[each]} {each.replace('_', ' ')}" for each in Outcome if counts[each]
        )
    if len(rows) > _MOST_ROWS:
        yield f"and {len(rows) - _MOST_ROWS} more"
