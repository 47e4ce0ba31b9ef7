"""relgate history: what the folders of earlier runs show, in the terminal or as JSON."""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from relgate import files
from relgate.errors import GateError
from relgate.evidence import run_folder, stored_verdict
from relgate.report import labels, terminal
from relgate.report.history import History, HistoryBuilder, MetricTrend, OfTest
from relgate.text import clipped, counted, duration, figure, short_name, visible
from relgate.verdict.model import Decision, Outcome

_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]+")
_MAX_ROWS = 10
_MAX_METRICS = 200
_MAX_POINTS = 20
_LEVELS = "▁▂▃▄▅▆▇█"


def show(folder: Path | None, *, last: int | None, as_json: bool) -> None:
    if folder and not folder.is_dir():
        raise GateError(f"{files.shown(folder)} is not a folder. Name one that holds the folders of runs.")
    reports = folder or run_folder.reports_here()
    history = _read(_run_folders(reports)[-(last or 0) :])
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode(history) + b"\n")
    elif history.runs or history.unreadable:
        terminal.echo("\n".join(_lines(history)))
    else:
        terminal.echo(f"There is no run in {files.shown(reports)}. Start one with: nox -s release")


def _run_folders(reports: Path) -> list[Path]:
    """Return each run's folder once, from the oldest on. A folder may have been copied or renamed."""
    folders: dict[str, Path] = {}
    for folder in map(Path.resolve, [reports, *sorted(reports.glob("*/"))]):
        if _RUN_ID.fullmatch(folder.name) or (folder / run_folder.PLAN).exists():
            run_id = _run_id(folder)
            if run_id not in folders or not (folders[run_id] / run_folder.VERDICT).exists():
                folders[run_id] = folder
    return [folders[run_id] for run_id in sorted(folders)]


def _run_id(folder: Path) -> str:
    if not _RUN_ID.fullmatch(folder.name):
        with contextlib.suppress(GateError):
            return stored_verdict.read(folder).run_id
    return folder.name


def _read(folders: list[Path]) -> History:
    builder, unreadable = HistoryBuilder(), []
    for folder in folders:
        try:
            builder.add(stored_verdict.read(folder))
        except GateError as error:
            unreadable.append(visible(str(error)))
    return builder.build(unreadable)


def _lines(history: History) -> Iterator[str]:
    decisions = Counter(run.decision for run in history.runs)
    tally = ", ".join(f"{decisions[decision]:,} {decision}" for decision in Decision if decisions[decision])
    yield f"{counted(len(history.runs), 'run')}{f': {tally}' if tally else ''}."
    runs = [
        [
            run.run_id,
            run.decision,
            run.scope,
            run.backend,
            run.commit[:12],
            labels.tally({outcome: run.counts.get(outcome, 0) for outcome in Outcome}),
        ]
        for run in reversed(history.runs)
    ]
    yield from _table("Newest runs", ["run", "decision", "scope", "backend", "commit", "results"], runs)
    flaky = [[f"{test.flaky:,} of {test.results:,}", _name(test)] for test in history.flakiest]
    yield from _table("Flakiest tests", ["flaky", "test"], flaky)
    slow = [
        [duration(test.median_seconds), duration(test.max_seconds), _name(test)] for test in history.slowest
    ]
    yield from _table("Slowest tests", ["median", "longest", "test"], slow)
    head = ["metric", "values", "last", "median", "range", "spread", "change", "trend", "test"]
    yield from _table("Metrics", head, list(map(_metric_row, history.metrics)), limit=_MAX_METRICS)
    yield from _table("Left out", ["why"], [[why] for why in reversed(history.unreadable)])


def _table(
    title: str, head: list[str], rows: Sequence[list[str]], *, limit: int = _MAX_ROWS
) -> Iterator[str]:
    if not rows:
        return
    shown = [head, *([" ".join(cell.split()) for cell in row] for row in rows[:limit])]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    yield f"\n{title}"
    yield from (f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in shown)
    if len(rows) > limit:
        yield f"  and {len(rows) - limit:,} more, which --json lists"


def _name(test: OfTest) -> str:
    return f"{short_name(test.test)} ({', '.join(filter(None, (test.suite, test.env, test.backend)))})"


def _metric_row(trend: MetricTrend) -> list[str]:
    def share(amount: float | None, sign: str) -> str:
        """Return the amount as a share of the median, which is how a tolerance can be given too."""
        if amount is None:
            return ""
        return f"{amount / abs(trend.median):{sign}.1%}" if trend.median else f"{amount:{sign}.3g}"

    lowest, highest = trend.minimum, trend.maximum
    return [
        clipped(trend.name, 40),
        f"{len(trend.values):,}",
        labels.metric_value(trend.values[-1]) or "not finite",
        labels.metric_value(trend.median),
        "" if lowest is None or highest is None else f"{figure(lowest)} to {figure(highest)}",
        share(trend.deviation, ""),
        share(trend.change, "+"),
        _sparkline(trend.values[-_MAX_POINTS:]),
        _name(trend) + (f" on {trend.machine}" if trend.machine else ""),
    ]


def _sparkline(values: list[float | None]) -> str:
    finite = [value / 2 for value in values if value is not None] or [0]  # Their range must not overflow.
    lowest, span = min(finite), max(finite) - min(finite) or 1
    return "".join(
        "?" if value is None else _LEVELS[round((value / 2 - lowest) / span * (len(_LEVELS) - 1))]
        for value in values
    )
