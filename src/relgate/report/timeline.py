"""Where a run's time went: a bar for each try of a test, with its jobs."""

import heapq
from collections import Counter
from dataclasses import dataclass
from operator import attrgetter

from pytest_relgate._protocol.events import Job
from relgate.verdict.model import Outcome, Result, Try, Verdict

_MOST_BARS = 300
_MOST_SLOWEST = 15
_LONGEST_PAUSE = 120  # seconds with no test running; longer ones, as before a resume, are cut out


@dataclass(frozen=True)
class Bar:
    result: Result
    outcome: Outcome
    region: str
    start: float  # in seconds from the first bar's
    seconds: float
    waited: float
    jobs: list[tuple[Job, float, float]]  # each with its start and its length


@dataclass(frozen=True)
class Timeline:
    bars: list[Bar]
    span: float
    tries: int = 0  # none where start times are not known, so that the bars are only the slowest tests
    waited: float = 0
    paused: float = 0
    suites: tuple[tuple[str, float], ...] = ()  # the seconds of each, the longest first


def of(verdict: Verdict) -> Timeline:
    planned = verdict.results if verdict.plan_hash else []
    tries = [(each, result) for result in planned for each in result.detail.tries if each.started]
    if not tries:
        return _slowest(verdict.results)
    tries.sort(key=lambda pair: pair[0].started)
    first = origin = end = tries[0][0].started
    bars = []
    suites: Counter[str] = Counter()
    for each, result in tries:
        if each.started - end > _LONGEST_PAUSE:
            origin += each.started - end
        end = max(end, each.started + each.seconds)
        bars.append(_bar(each, result, origin))
        suites.update({result.suite: each.seconds})
    return Timeline(
        bars=sorted(heapq.nlargest(_MOST_BARS, bars, key=attrgetter("seconds")), key=attrgetter("start")),
        span=max(end - origin, 0.001),
        tries=len(bars),
        waited=sum(bar.waited for bar in bars),
        paused=origin - first,
        suites=tuple(suites.most_common()),
    )


def _bar(each: Try, result: Result, origin: float) -> Bar:
    jobs = [(job, job.created - origin, _length(job, each)) for job in each.jobs if not job.refused]
    waited = min(each.waited, each.seconds)
    return Bar(result, each.outcome, each.region, each.started - origin, each.seconds, waited, jobs)


def _length(job: Job, within: Try) -> float:
    """A trial is first seen when its tuning job has ended, so only its bill tells how long it took."""
    seen = (job.at if job.ended else within.started + within.seconds) - job.created
    return max(job.billable_seconds if job.parent else seen, 0)


def _slowest(results: list[Result]) -> Timeline:
    slowest = heapq.nlargest(_MOST_SLOWEST, results, key=attrgetter("seconds"))
    bars = [
        Bar(each, each.outcome, each.region, 0, each.seconds, 0, []) for each in slowest if each.seconds > 0
    ]
    return Timeline(bars, bars[0].seconds if bars else 0)
