"""Finding what a run leaves uncovered."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from pytest_relgate._protocol.needs import NO_GPU, OTHER_BACKEND, needs_no_exclusion
from relgate import patterns
from relgate.config import Exclusion, RegionMode
from relgate.plan.model import RELEASE, Plan, Required
from relgate.verdict import explain
from relgate.verdict.model import PASSES, Gap, Outcome, Problem, Result

_NO_PASS = "no test passed"
_CANNOT_RUN = "could not run on this backend"


def apply_backend_exclusions(plan: Plan, results: list[Result]) -> None:
    """Count a test that this backend could not run as not applicable, in place, if gate.toml expects that."""
    exclusions = [exclusion for exclusion in plan.exclusions if exclusion.backend == plan.backend]
    for index, result in enumerate(results if exclusions else ()):
        rules = (rule for rule in exclusions if _expects(rule, result))
        if any(_covers(rule, result.suite, result.test, result.region) for rule in rules):
            detail = replace(
                result.detail, message=f"{_CANNOT_RUN}: {explain.cause(result.detail.message, result.jobs)}"
            )
            results[index] = replace(result, outcome=Outcome.NOT_APPLICABLE, detail=detail)


def is_expected_not_to_run(plan: Plan, test: Required) -> bool:
    """Return whether exclusions for this backend cover the test in all of its regions."""
    rules = [rule for rule in plan.exclusions if rule.backend == plan.backend]
    return all(any(_covers(rule, test.suite, test.test, region) for rule in rules) for region in test.regions)


def find(plan: Plan, results: list[Result], *, narrowed: bool) -> list[Gap]:
    """Return the gaps. In a narrowed run, a test that applies nowhere may apply in what was left out."""
    by_suite: dict[str, list[Result]] = {name: [] for name in plan.suites}
    for result in results:
        by_suite[result.suite].append(result)
    gaps = []
    for suite, of_suite in by_suite.items():
        for gap in _gaps_of(plan, suite, of_suite):
            if not narrowed or gap.why == _NO_PASS:
                gaps.append(replace(gap, accepted=_why_accepted(plan, gap)))
    return gaps


def as_problems(gaps: list[Gap], results: list[Result]) -> Iterator[Problem]:
    """Yield a problem for each gap that is not accepted, unless blocking results already account for it."""
    blocked = {
        (result.suite, region) for result in results if result.blocks for region in ("", result.region)
    }
    for gap in gaps:
        if not gap.accepted and (gap.test or (gap.suite, gap.region) not in blocked):
            yield Problem(f"{explain.gap(gap)} Cover it, or give a reason under [[exclusions]] in gate.toml.")


def _expects(exclusion: Exclusion, result: Result) -> bool:
    """A skip can have any cause, so the exclusion must name the test. A transient error will pass."""
    if result.outcome is Outcome.SKIPPED:
        return bool(exclusion.test) and not result.detail.allowed
    return result.outcome is Outcome.INFRA and not any(tried.transient for tried in result.detail.tries)


def _gaps_of(plan: Plan, suite: str, results: list[Result]) -> Iterator[Gap]:
    by_test, by_region = defaultdict(list), defaultdict(list)
    for result in results:
        by_test[result.test].append(result)
        by_region[result.region].append(result)
    for test, of_test in by_test.items():
        if all(result.outcome is Outcome.NOT_APPLICABLE for result in of_test):
            yield Gap(suite=suite, test=test, why=_why(of_test))
        else:
            excluded = [result for result in of_test if _is_excluded(result)]
            for region, result in {result.region: result for result in excluded}.items():
                yield Gap(suite=suite, test=test, region=region, why=result.detail.message)
    if not _has_pass(results):
        yield Gap(suite=suite, why=_why(results))
    elif plan.suites[suite].region_mode is RegionMode.ALL:
        for region in plan.regions:
            if (by_region[region] or plan.scope == RELEASE) and not _has_pass(by_region[region]):
                yield Gap(suite=suite, region=region, why=_why(by_region[region]))


def _is_excluded(result: Result) -> bool:
    return result.outcome is Outcome.NOT_APPLICABLE and result.detail.message.startswith(_CANNOT_RUN)


def _has_pass(results: list[Result]) -> bool:
    return any(result.outcome in PASSES for result in results)


def _why(results: list[Result]) -> str:
    if not results or any(result.outcome is not Outcome.NOT_APPLICABLE for result in results):
        return _NO_PASS
    reasons = [result.detail.message for result in results]
    return max(reasons, key=lambda reason: needs_no_exclusion(reason) or reason.startswith(_CANNOT_RUN))


def _why_accepted(plan: Plan, gap: Gap) -> str:
    if not plan.suites[gap.suite].blocking:
        return "the suite is not blocking"
    for exclusion in plan.exclusions:
        if _excludes(exclusion, gap) and exclusion.backend in (None, plan.backend):
            return exclusion.reason
    if gap.why.startswith(_CANNOT_RUN):  # Only an exclusion for this backend leads to this.
        return "; ".join(_reasons_for(plan, gap))
    if gap.why.startswith(OTHER_BACKEND):
        return "a marker limits it to that backend"
    return "this machine has no GPU" if plan.is_local and gap.why == NO_GPU else ""


def _reasons_for(plan: Plan, gap: Gap) -> Iterator[str]:
    """Yield the reason of each exclusion for this backend that overlaps the gap."""
    for rule in plan.exclusions:
        if rule.backend == plan.backend and _covers(
            rule, gap.suite, gap.test or rule.test, gap.region or rule.region
        ):
            yield rule.reason


def _covers(exclusion: Exclusion, suite: str, test: str, region: str) -> bool:
    same_test = exclusion.test in ("", test) or patterns.matches(exclusion.test, test)
    return exclusion.suite == suite and exclusion.region in ("", region) and same_test


def _excludes(exclusion: Exclusion, gap: Gap) -> bool:
    same_test = (
        bool(gap.test) and patterns.matches(exclusion.test, gap.test) if exclusion.test else not gap.test
    )
    return exclusion.suite == gap.suite and exclusion.region == gap.region and same_test
