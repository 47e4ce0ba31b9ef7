"""What a shard runs next. Retries, failover and resuming are all decided here, by a pure function.

A round is one fresh pytest, so no test is ever run twice in one process.
"""

from dataclasses import dataclass

from pytest_relgate._protocol.events import StopCause
from pytest_relgate._protocol.shard_config import NO_REGION, Planned
from relgate.run.sharding import Shard
from relgate.verdict import next_steps, outcomes, session_failures
from relgate.verdict.model import NOT_COLLECTED, Launch, Outcome, ShardReport, Try, TryKind

TestAndRegion = tuple[str, str]  # The region is empty unless the test must pass in each.

_MAX_BACKOFF_SECONDS = 300


@dataclass(frozen=True)
class RetryPolicy:
    retries: int = 0  # How often a test that failed runs again.
    infra_retries: int = 0  # How often a test tries its regions again after a transient error.
    backoff: float = 0


@dataclass(frozen=True)
class Round:
    regions: list[str]
    planned: Planned
    whole_suite: bool  # Whether it is to run every test that applies in its regions.
    check_coverage: bool
    backoff: float = 0  # The seconds to wait before it starts.
    repeats_suite: bool = False  # Whether it runs only to settle a failure of pytest itself.


def next_round(shard: Shard, done: list[tuple[Round, ShardReport]], policy: RetryPolicy) -> Round | None:
    """Return the round that follows those that this command has `done`, or None if the shard is finished."""
    reports = [report for _, report in done]
    tries = _tries_by_result(shard, reports)
    # An id that no inventory lists counts only from the first round. A random one would be new in each.
    known = _needed_results(shard, shard.required).keys() | _tries_by_result(shard, reports[:1]).keys()
    needed = _needed_results(shard, shard.planned)
    for test, region in (known & tries.keys()) - needed.keys():
        needed[test, region] = (shard.required.get(test) or shard.regions) if shard.failover else [region]

    due, not_reached, backoff = {}, {}, 0.0
    for key, regions in needed.items():
        left, wait = _regions_to_try(tries[key], regions, policy) if key in tries else (regions, 0)
        if left or key not in tries or not _was_not_reached(tries[key][-1]):
            due[key], backoff = left, max(backoff, wait)
        elif reached := [tried for tried in tries[key] if not _was_not_reached(tried)]:
            not_reached[key], _ = _regions_to_try(reached, regions, policy)
        else:
            not_reached[key] = regions
    launches = [*shard.earlier, *(report.launch for report in reports)]
    if any(due.values()):
        # With -x, a failure that is about to be retried has kept the tests after it from running.
        # If they alone made up the last round, they give way, or a retry in another region would never come.
        retrying = any(due.get(key) for key in _tries_by_result(shard, reports[-1:]))
        return _round(shard, due | (not_reached if retrying else {}), launches, backoff=backoff)

    repeats = sum(earlier.repeats_suite for earlier, _ in done)
    may_repeat = repeats < (len(shard.regions) if shard.failover else 1)
    last_tries = [of_result[-1] for of_result in tries.values() if of_result[-1].kind is TryKind.TEST]
    all_ran = not any(tried.outcome in (Outcome.INFRA, Outcome.MISSING) for tried in last_tries)
    if (
        may_repeat
        and all_ran
        and not shard.narrowed
        and session_failures.need_whole_suite(launches, failover=shard.failover)
    ):
        return _round(shard, _whole_suite(shard, last_tries), launches, repeats_suite=True)
    return None


def _tries_by_result(shard: Shard, reports: list[ShardReport]) -> dict[TestAndRegion, list[Try]]:
    tries: dict[TestAndRegion, list[Try]] = {}
    for tried in (tried for report in reports for tried in report.tries):
        if tried.kind in (TryKind.TEST, TryKind.LEFT_OUT):
            region = NO_REGION if shard.failover else tried.region
            tries.setdefault((tried.test, region), []).append(tried)
    return tries


def _was_not_reached(tried: Try) -> bool:
    return tried.outcome is Outcome.MISSING and tried.kind is TryKind.TEST


def _may_be_reached(tried: Try) -> bool:
    """Return whether another round may reach the test, which it cannot once the budget has been spent."""
    is_over_budget = any(job.stopped_by == StopCause.BUDGET for job in tried.jobs)
    return _was_not_reached(tried) and not is_over_budget and tried.message != NOT_COLLECTED


def _needed_results(shard: Shard, planned: Planned) -> dict[TestAndRegion, list[str]]:
    """Return each result that is needed, with the regions that could give it."""
    if shard.failover:
        return {(test, NO_REGION): regions for test, regions in planned.items() if regions}
    return {(test, region): [region] for test, regions in planned.items() for region in regions}


def _whole_suite(shard: Shard, last_tries: list[Try]) -> dict[TestAndRegion, list[str]]:
    """Return all that the plan requires, without the regions that tests have had to fail over from."""
    furthest = max((shard.regions.index(tried.region) for tried in last_tries), default=0)
    working = shard.regions[furthest:]
    return {
        key: [region for region in regions if region in working] or regions
        for key, regions in _needed_results(shard, shard.required).items()
    }


def _regions_to_try(tries: list[Try], regions: list[str], policy: RetryPolicy) -> tuple[list[str], float]:
    """Return the regions that are left for the test's next try, none if it gets none, and the back-off."""
    last = tries[-1]
    failures = [tried for tried in tries if tried.outcome is Outcome.FAILED]
    retries = outcomes.retries_of(tries, policy.retries)
    if len(failures) > retries or any(tried.fixture_teardown for tried in failures):
        return [], 0
    rest = regions[regions.index(last.region) :] if last.region in regions else regions
    if last.outcome is Outcome.FAILED:
        return rest, 0
    since_failure = tries[tries.index(failures[-1]) :] if failures else tries
    has_passed = any(tried.outcome is Outcome.PASSED for tried in since_failure)
    # With -x, another test's error can keep a retry from running, and counts as an error of that retry.
    errors = [
        tried
        for tried in since_failure
        if tried.outcome is Outcome.INFRA or (failures and tried.region in regions and _may_be_reached(tried))
    ]
    # The local backend is the same in every region.
    if errors[-1:] != [last] or has_passed or next_steps.backend_lacks_something(last):
        return [], 0
    retries_left = retries - len(failures) + 1 if failures else 0
    if last.outcome is Outcome.MISSING:  # Nothing speaks against its region, where it may really be broken.
        return _regions_after_error(errors, [last.region], [], policy, retries_left)
    return _regions_after_error(errors, regions, rest[1:], policy, retries_left)


def _regions_after_error(
    errors: list[Try], regions: list[str], later: list[str], policy: RetryPolicy, retries_left: int
) -> tuple[list[str], float]:
    """Go on to the `later` regions, then round again through those whose errors were temporary.

    A test that has failed and has `retries_left` goes round again after any error, since --resume could not
    clear its failure. Last come the regions whose quota was in use. The test left them without waiting, and
    now waits in each.
    """
    by_region = {region: [tried for tried in errors if tried.region == region] for region in regions}
    hopeful = [
        region
        for region, of_region in by_region.items()
        if len(of_region) < policy.infra_retries + max(retries_left, 1)
        and (retries_left or all(tried.transient for tried in of_region))
    ]
    if untried_this_time := [region for region in later if region in hopeful]:
        return untried_this_time, 0
    if hopeful:
        cycle = max(len(by_region[region]) for region in hopeful)
        return hopeful, min(policy.backoff * 2 ** (cycle - 1), _MAX_BACKOFF_SECONDS)
    for region in regions:
        if by_region[region][-1].left_busy_region:
            return [region], 0
    return [], 0


def _round(
    shard: Shard,
    due: dict[TestAndRegion, list[str]],
    launches: list[Launch],
    *,
    backoff: float = 0,
    repeats_suite: bool = False,
) -> Round:
    first_regions = {regions[0] for regions in due.values() if regions}
    regions = [region for region in shard.regions if region in first_regions]
    if shard.one_region:
        regions = regions[:1]
    elif shard.failover or repeats_suite or not launches:
        regions = shard.regions  # A test that no inventory lists may apply where no listed one does.
    # A test that does not apply is left to its markers, so a stale inventory cannot keep it from running.
    known = [test for test in shard.planned if shard.required.get(test) != []]
    planned: Planned = {test: [] for test in (*known, *(test for test, _ in due))}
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
        check_coverage=whole_suite or not session_failures.whole_suite_was_checked(launches),
        backoff=backoff,
        repeats_suite=repeats_suite,
    )
