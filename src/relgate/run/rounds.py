"""What a shard runs next. Retries, failover and resuming are all decided here, by a pure function.

A round is one fresh pytest, so no test is ever run twice in one process.
"""

from collections import defaultdict
from dataclasses import dataclass

from pytest_relgate._protocol.shard_config import NO_REGION
from relgate.run.assignments import Assignment, Planned, starts
from relgate.verdict import session_failures
from relgate.verdict.model import Outcome, Try
from relgate.verdict.shardfile import ShardReport, Stamp

_LONGEST_BACKOFF = 300


@dataclass(frozen=True)
class RetryPolicy:
    retries: int = 0  # How often a test that failed runs again.
    infra_retries: int = (
        0  # How often a test that hit a passing infrastructure error tries its regions again.
    )
    backoff: float = 0


@dataclass(frozen=True)
class Round:
    regions: list[str]
    planned: Planned
    whole_suite: bool  # Whether it has every test that applies in its regions.
    check_coverage: bool
    backoff: float = 0  # The seconds to wait before it starts.
    repeats_suite: bool = False  # Whether it runs only to settle a failure of pytest itself.


def next_round(shard: Assignment, done: list[tuple[Round, ShardReport]], policy: RetryPolicy) -> Round | None:
    """Return the round that follows those that this command has `done`, or None if the shard is finished."""
    tries: defaultdict[tuple[str, str], list[Try]] = defaultdict(list)
    for _, report in done:
        for attempt in report.tries:
            if attempt.kind == "test" or attempt.kind == "left out":
                tries[attempt.test, NO_REGION if shard.failover else attempt.region].append(attempt)
    # A test that no inventory lists is known only once it has been collected.
    candidates = dict(_candidates(shard, shard.planned))
    for test, region in tries.keys() - candidates.keys():
        candidates[test, region] = shard.required.get(test, shard.regions) if shard.failover else [region]

    due, never_started, backoff = {}, {}, 0.0
    for key, regions in candidates.items():
        if not tries[key]:
            due[key] = regions
        elif all(attempt.outcome is Outcome.MISSING and attempt.kind == "test" for attempt in tries[key]):
            never_started[key] = regions
        else:
            due[key], wait = _regions_to_try(tries[key], regions, policy)
            backoff = max(backoff, wait)
    stamps = [*shard.earlier, *(report.stamp for _, report in done)]
    if any(due.values()):
        # With -x, a failure that is about to be retried has kept the tests after it from running.
        retrying = any(tries[key] and regions for key, regions in due.items())
        return _round(shard, due | (never_started if retrying else {}), stamps, backoff=backoff)
    repeated = any(earlier.repeats_suite for earlier, _ in done)
    unsettled = any(
        attempts[-1].outcome in (Outcome.INFRA, Outcome.MISSING) and attempts[-1].kind == "test"
        for attempts in filter(None, tries.values())
    )
    if session_failures.need_whole_suite(stamps, failover=shard.failover) and not (
        repeated or unsettled or shard.narrowed
    ):
        return _round(shard, dict(_candidates(shard, shard.required)), stamps, repeats_suite=True)
    return None


def _candidates(shard: Assignment, planned: Planned) -> list[tuple[tuple[str, str], list[str]]]:
    """Return each result that is owed, with the regions that could give it."""
    return [
        ((test, NO_REGION), planned[test]) if shard.failover else ((test, region), [region])
        for test, region in starts(planned, failover=shard.failover)
    ]


def _regions_to_try(tries: list[Try], regions: list[str], policy: RetryPolicy) -> tuple[list[str], float]:
    """Return the regions that are left for the test's next try, none if it gets none, and the back-off."""
    last = tries[-1]
    failures = [attempt for attempt in tries if attempt.outcome is Outcome.FAILED]
    if len(failures) > policy.retries or any(attempt.fixture_teardown for attempt in failures):
        return [], 0
    rest = regions[regions.index(last.region) :] if last.region in regions else regions
    if last.outcome is Outcome.FAILED:
        return rest, 0
    since_failure = tries[tries.index(failures[-1]) :] if failures else tries
    if last.outcome is not Outcome.INFRA or any(
        attempt.outcome is Outcome.PASSED for attempt in since_failure
    ):
        return [], 0
    errors = [attempt for attempt in tries if attempt.outcome is Outcome.INFRA]
    passes_through_regions = -(-len(errors) // len(regions))
    if passes_through_regions > policy.infra_retries + 1:
        return [], 0
    if rest[1:]:
        return rest[1:], 0
    may_pass = any(attempt.transient for attempt in errors[-len(regions) :])
    if may_pass and passes_through_regions <= policy.infra_retries:
        return regions, min(policy.backoff * 2 ** (passes_through_regions - 1), _LONGEST_BACKOFF)
    return [], 0


def _round(
    shard: Assignment,
    due: dict[tuple[str, str], list[str]],
    stamps: list[Stamp],
    *,
    backoff: float = 0,
    repeats_suite: bool = False,
) -> Round:
    first_regions = {regions[0] for regions in due.values() if regions}
    regions = [region for region in shard.regions if region in first_regions]
    if shard.one_region:
        regions = regions[:1]
    elif shard.failover or repeats_suite or not stamps:
        regions = shard.regions  # A test that no inventory lists may apply where no listed one does.
    planned: Planned = {test: [] for test in (*shard.planned, *(test for test, _ in due))}
    for (test, _), able in due.items():
        planned[test] += able if able and able[0] in regions else []
    whole_suite = not shard.narrowed and all(
        bool(planned.get(test)) if shard.failover else region in planned.get(test, ())
        for test, able in shard.required.items()
        for region in able
        if region in regions
    )
    return Round(
        regions,
        planned,
        whole_suite=whole_suite,
        check_coverage=whole_suite or not any(stamp.whole_suite for stamp in stamps),
        backoff=backoff,
        repeats_suite=repeats_suite,
    )
