"""What many runs show together: their decisions, the flaky and the slow tests, and each metric's trend."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from relgate.evidence.stored_verdict import StoredResult, StoredVerdict
from relgate.verdict.measurements import depends_on_machine
from relgate.verdict.model import PASSES, Decision, Outcome

FORMAT = 1


class Run(Struct, kw_only=True):
    run_id: str
    decision: Decision
    scope: str
    backend: str
    commit: str
    counts: dict[str, int]


class OfTest(Struct, kw_only=True):
    """Names one test in one env and on one backend. Its regions count together."""

    backend: str
    suite: str
    env: str
    test: str


class FlakyTest(OfTest, kw_only=True):
    flaky: int  # How often it passed on a retry, or failed though another run of that candidate passed.
    results: int  # How often it passed or failed.


class SlowTest(OfTest, kw_only=True):
    median_seconds: float
    max_seconds: float
    passes: int


class MetricTrend(OfTest, kw_only=True):
    name: str
    machine: str  # It is empty unless the metric depends on the kind of machine.
    runs: list[str]  # The run of each value.
    values: list[float | None]
    median: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    deviation: float | None = None  # The standard deviation of the values.
    change: float | None = None  # The median of the later half of the values, less that of the earlier half.


class History(Struct, kw_only=True):
    format: int = FORMAT
    runs: list[Run]
    unreadable: list[str]  # Why each further run is left out.
    flakiest: list[FlakyTest]
    slowest: list[SlowTest]
    metrics: list[MetricTrend]


@dataclass
class _Seen:
    """All results of one test."""

    results: int = 0
    passed_on_retry: int = 0
    # These have the region and the candidate of each result.
    passes: set[tuple[str, int]] = field(default_factory=set)
    failures: list[tuple[str, int]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    metrics: dict[tuple[str, str], tuple[list[str], list[float | None]]] = field(
        default_factory=lambda: defaultdict(lambda: ([], []))
    )

    def add(self, result: StoredResult, run_id: str, candidate: int) -> None:
        detail = result.detail
        if result.outcome in PASSES:
            self.results += 1
            self.passed_on_retry += result.outcome is Outcome.FLAKY
            self.passes.add((result.region, candidate))
            self.seconds += [
                tried.seconds - tried.waited for tried in detail.tries if tried.outcome is Outcome.PASSED
            ]
        elif Outcome.FAILED in (result.outcome, detail.excused):
            self.results += 1
            self.failures.append((result.region, candidate))
        for name, value in detail.metrics.items():
            runs, values = self.metrics[name, detail.machine if depends_on_machine(name) else ""]
            runs.append(run_id)
            values.append(value)


class HistoryBuilder:
    """Takes verdicts one at a time, from the oldest on, so that they need not all be in memory."""

    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._tests: defaultdict[tuple[str, str, str, str], _Seen] = defaultdict(_Seen)
        self._candidates: dict[tuple[str, ...], int] = {}

    def add(self, verdict: StoredVerdict) -> None:
        tested, backend = verdict.candidate, verdict.where
        self._runs.append(
            Run(
                run_id=verdict.run_id,
                decision=verdict.decision,
                scope=verdict.scope,
                backend=backend,
                commit=tested.commit,
                counts=verdict.counts,
            )
        )
        hashes = (
            tested.source,
            *(wheel.sha256 for wheel in tested.wheels),
            *(image.digest for image in tested.images),
        )
        candidate = self._candidates.setdefault(hashes, len(self._candidates))
        for result in verdict.results:
            self._tests[backend, result.suite, result.env, result.test].add(result, verdict.run_id, candidate)

    def build(self, unreadable: list[str]) -> History:
        flakiest, slowest, metrics = [], [], []
        for key, seen in self._tests.items():
            names: dict[str, Any] = dict(zip(OfTest.__struct_fields__, key, strict=True))
            if flaky := seen.passed_on_retry + sum(failure in seen.passes for failure in seen.failures):
                flakiest.append(FlakyTest(**names, flaky=flaky, results=seen.results))
            if seen.seconds:
                median, longest = round(statistics.median(seen.seconds), 3), round(max(seen.seconds), 3)
                slowest.append(
                    SlowTest(**names, median_seconds=median, max_seconds=longest, passes=len(seen.seconds))
                )
            for (name, machine), (runs, values) in seen.metrics.items():
                trend = MetricTrend(**names, name=name, machine=machine, runs=runs, values=values)
                metrics.append(_with_statistics(trend))
        flakiest.sort(key=lambda test: (test.flaky / test.results, test.flaky), reverse=True)
        slowest.sort(key=lambda test: test.median_seconds, reverse=True)
        metrics.sort(key=lambda trend: (trend.backend, trend.name, trend.suite, trend.env, trend.test))
        return History(
            runs=self._runs, unreadable=unreadable, flakiest=flakiest, slowest=slowest, metrics=metrics
        )


def _with_statistics(trend: MetricTrend) -> MetricTrend:
    values = [value for value in trend.values if value is not None]
    if values:
        trend.median, trend.minimum, trend.maximum = statistics.median(values), min(values), max(values)
    if half := len(values) // 2:
        mean = sum(value / len(values) for value in values)
        # statistics.stdev computes with fractions, which takes many times as long.
        trend.deviation = math.dist(values, [mean] * len(values)) / math.sqrt(len(values) - 1)
        trend.change = statistics.median(values[-half:]) - statistics.median(values[:half])
    return trend
