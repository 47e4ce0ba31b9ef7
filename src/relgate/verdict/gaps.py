"""Finding what a run leaves uncovered."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from pytest_relgate._protocol.needs import NO_GPU
from relgate import patterns
from relgate.config import Exclusion, RegionMode
from relgate.plan.model import RELEASE, Plan
from relgate.verdict import explain
from relgate.verdict.model import PASSES, Gap, Outcome, Problem, Result

_NO_PASS = "no test passed"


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


def _gaps_of(plan: Plan, suite: str, results: list[Result]) -> Iterator[Gap]:
    by_test, by_region = defaultdict(list), defaultdict(list)
    for result in results:
        by_test[result.test].append(result)
        by_region[result.region].append(result)
    for test, of_test in by_test.items():
        if all(result.outcome is Outcome.NOT_APPLICABLE for result in of_test):
            yield Gap(suite=suite, test=test, why=_why(of_test))
    if not _has_pass(results):
        yield Gap(suite=suite, why=_why(results))
    elif plan.suites[suite].region_mode is RegionMode.ALL:
        for region in plan.regions:
            if (by_region[region] or plan.scope == RELEASE) and not _has_pass(by_region[region]):
                yield Gap(suite=suite, region=region, why=_why(by_region[region]))


def _has_pass(results: list[Result]) -> bool:
    return any(result.outcome in PASSES for result in results)


def _why(results: list[Result]) -> str:
    if not results or any(result.outcome is not Outcome.NOT_APPLICABLE for result in results):
        return _NO_PASS
    reasons = [result.detail.message for result in results]
    return NO_GPU if NO_GPU in reasons else reasons[0]


def _why_accepted(plan: Plan, gap: Gap) -> str:
    if not plan.suites[gap.suite].blocking:
        return "the suite is not blocking"
    for exclusion in plan.exclusions:
        if _excludes(exclusion, gap) and exclusion.backend in (None, plan.backend):
            return exclusion.reason
    return "this machine has no GPU" if plan.is_local and gap.why == NO_GPU else ""


def _excludes(exclusion: Exclusion, gap: Gap) -> bool:
    same_test = (
        bool(gap.test) and patterns.matches(exclusion.test, gap.test) if exclusion.test else not gap.test
    )
    return exclusion.suite == gap.suite and exclusion.region == gap.region and same_test
