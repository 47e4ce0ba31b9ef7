"""index.html: one file that needs no network, with every result, a grid of each suite and a timeline."""

import base64
import contextlib
import hashlib
import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import jinja2

from pytest_relgate._protocol.events import Job
from relgate import files
from relgate.report import labels, page_data, summary_model
from relgate.report.links import Links
from relgate.report.summary_model import QUIET, Summary
from relgate.text import as_displayed, clipped, duration, short_name, tail, visible
from relgate.verdict.model import Comparison, Outcome, Result, Try, Verdict

_TEMPLATES = Path(__file__).with_name("templates")
_MAX_VALUE_LENGTH = 40_000
_MAX_RESULTS = 1500  # A run with more has no grids.
_MAX_REASONS = 50
_MAX_COLUMNS = 24
_MAX_BARS = 300
_MAX_SLOWEST = 15
_MAX_PAUSE_SECONDS = 120  # A longer time with no test running, as before a resume, is cut out.


def write(verdict: Verdict, summary: Summary, links: Links, path: Path) -> None:
    script, style = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.js", "page.css"))
    anchors = {
        id(result): f"result-{number}"
        for number, result in enumerate(verdict.results)
        if result.outcome not in QUIET
    }
    environment = _environment()
    environment.globals.update(
        verdict=verdict,
        links=links,
        anchors=anchors,
        id=id,
        notes_of=summary_model.notes_of,
        labels=labels,
        plot_of=plot_of,
        short_name=lambda test: labels.readable(short_name(test)),
    )
    parts = environment.get_template("index.html").generate(
        summary=summary,
        reasons=[
            (reason, _anchor_of(reason, verdict, summary, anchors))
            for reason in verdict.reasons[:_MAX_REASONS]
        ],
        grids=_grids(verdict.results) if len(verdict.results) <= _MAX_RESULTS else [],
        slowest=_slowest(verdict),
        pythons={(result.suite, result.env): result.python for result in verdict.results if result.python},
        data=page_data.chunks(verdict, links),
        timeline=timeline_of(verdict),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with files.replacing(path) as file:
        file.writelines(part.encode() for part in parts)


def _anchor_of(reason: str, verdict: Verdict, summary: Summary, anchors: dict[int, str]) -> str:
    """Return the id of the first result that the reason is about, or of its section, or ""."""
    for groups in summary.blocking.values():
        for group in groups.by_title.values():
            first = group.members[0]
            if short_name(first.test) in reason and first.place in reason and group.title in reason:
                return anchors[id(first)]
    if any(found.unsettled and found.message in reason for found in verdict.metrics):
        return "metrics"
    return "suite-texts" if any(text.file in reason for text in verdict.suite_texts) else ""


def _slowest(verdict: Verdict) -> list[Result]:
    key = attrgetter("running_seconds" if verdict.plan_hash else "seconds")
    return [result for result in heapq.nlargest(_MAX_SLOWEST, verdict.results, key=key) if key(result)]


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        bytecode_cache=_cache(),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        as_displayed=as_displayed, clipped=clipped, tail=tail, duration=duration, number="{:,}".format
    )
    return environment


def _as_text(value: object) -> object:
    """Every value passes through here before it is escaped."""
    return visible(clipped(value, _MAX_VALUE_LENGTH)) if type(value) is str else value


def _cache() -> jinja2.BytecodeCache | None:
    try:
        return _Cache()
    except (OSError, RuntimeError):  # There is no private temporary folder.
        return None


class _Cache(jinja2.FileSystemBytecodeCache):
    """Compiling the templates costs more than rendering them. A cache that fails costs only that time."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)


@dataclass(frozen=True)
class Row:
    test: str
    results: list[Result]
    cells: list[tuple[int, list[Result]]]  # Each has the number of columns that it spans.


@dataclass(frozen=True)
class Grid:
    suite: str
    columns: dict[str, list[str]]  # The regions of each env.
    rows: list[Row]


def _grids(results: list[Result]) -> list[Grid]:
    """Return the grids of each suite's tests by env and region. Suites that block come first."""
    suites = defaultdict(list)
    for result in results:
        suites[", ".join(filter(None, (result.suite, result.file)))].append(result)
    ordered = sorted(suites.items(), key=lambda item: not any(result.blocks for result in item[1]))
    return [grid for suite, of_suite in ordered for grid in _grids_of(suite, of_suite)]


def _grids_of(suite: str, results: list[Result]) -> list[Grid]:
    """Return one grid, or several if it would be too wide."""
    places = sorted({(result.env, result.region) for result in results})
    parts = (set(places[start : start + _MAX_COLUMNS]) for start in range(0, len(places), _MAX_COLUMNS))
    return [
        _grid(suite, [result for result in results if (result.env, result.region) in part]) for part in parts
    ]


def _grid(suite: str, results: list[Result]) -> Grid:
    tests = defaultdict(list)
    regions = defaultdict(set)
    for result in results:
        tests[result.test].append(result)
        regions[result.env].add(result.region)
    columns = {env: sorted(names - {""}) or [""] for env, names in sorted(regions.items())}
    rows = [
        Row(test, of_test, [cell for env, names in columns.items() for cell in _cells(of_test, env, names)])
        for test, of_test in tests.items()
    ]
    return Grid(suite, columns, rows)


def _cells(results: list[Result], env: str, regions: list[str]) -> list[tuple[int, list[Result]]]:
    """A result with no region spans all regions of its env."""
    of_env = [result for result in results if result.env == env]
    if any(not result.region for result in of_env):
        return [(len(regions), of_env)]
    return [(1, [result for result in of_env if result.region == region]) for region in regions]


@dataclass(frozen=True)
class Plot:
    """Where a metric and its limit lie, in percent from the left. The baseline is at 50."""

    limit: float
    value: float


def plot_of(found: Comparison) -> Plot | None:
    if found.limit is None or found.value is None or found.baseline is None:
        return None
    sign = 1 if found.rule.better == "higher" else -1
    limit, value = (sign * (number / 2 - found.baseline / 2) for number in (found.limit, found.value))
    reach = max(2 * abs(limit), abs(value)) or 1
    return Plot(round(50 + limit / reach * 45, 1), round(50 + value / reach * 45, 1))


@dataclass(frozen=True)
class Bar:
    result: Result
    outcome: Outcome
    region: str
    start: float  # In seconds from the start of the first bar.
    seconds: float
    waited: float
    jobs: list[tuple[Job, float, float]]  # Each has its start and its length.


@dataclass(frozen=True)
class Timeline:
    bars: list[Bar]
    span: float
    tries: int = 0
    waited: float = 0
    paused: float = 0
    suites: tuple[tuple[str, float], ...] = ()  # The seconds of each suite, with the longest first.


def timeline_of(verdict: Verdict) -> Timeline:
    """Return where the run's time went: a bar for each try of a test, with its jobs."""
    planned = verdict.results if verdict.plan_hash else []
    tries = [(tried, result) for result in planned for tried in result.detail.tries if tried.started]
    if not tries:
        return Timeline([], 0)
    tries.sort(key=lambda pair: pair[0].started)
    first = origin = end = tries[0][0].started
    bars = []
    suites: Counter[str] = Counter()
    for tried, result in tries:
        if tried.started - end > _MAX_PAUSE_SECONDS:
            origin += tried.started - end
        end = max(end, tried.started + tried.seconds)
        bars.append(_bar(tried, result, origin))
        suites.update({result.suite: tried.seconds})
    return Timeline(
        bars=sorted(heapq.nlargest(_MAX_BARS, bars, key=attrgetter("seconds")), key=attrgetter("start")),
        span=max(end - origin, 0.001),
        tries=len(bars),
        waited=sum(bar.waited for bar in bars),
        paused=origin - first,
        suites=tuple(suites.most_common()),
    )


def _bar(tried: Try, result: Result, origin: float) -> Bar:
    jobs = [(job, job.created - origin, _length(job, tried)) for job in tried.jobs if not job.refused]
    waited = min(tried.waited, tried.seconds)
    return Bar(result, tried.outcome, tried.region, tried.started - origin, tried.seconds, waited, jobs)


def _length(job: Job, within: Try) -> float:
    """A trial is first seen when its tuning job has ended, so only its bill tells how long it took."""
    seen = (job.at if job.ended else within.started + within.seconds) - job.created
    return max(job.billable_seconds if job.parent else seen, 0)
