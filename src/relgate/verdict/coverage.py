"""What a run leaves uncovered, and whether the candidate was really used."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from pytest_relgate._protocol.needs import NO_GPU
from relgate import patterns
from relgate.config import Exclusion
from relgate.plan.model import RELEASE, Plan
from relgate.verdict.model import PASSES, Gap, Outcome, Problem, Result

NO_PASS = "no test passed"


def gaps(plan: Plan, results: list[Result], *, narrowed: bool) -> list[Gap]:
    """In a run that the command line narrowed, what applies nowhere may apply in the rest."""
    by_suite: dict[str, list[Result]] = {name: [] for name in plan.suites}
    for result in results:
        by_suite[result.suite].append(result)
    found = [gap for suite, own in by_suite.items() for gap in _gaps_of(plan, suite, own)]
    return [
        replace(gap, accepted=_acceptance(plan, gap)) for gap in found if not narrowed or gap.why == NO_PASS
    ]


def unused_candidate(plan: Plan, results: list[Result]) -> Iterator[Problem]:
    if plan.partial:
        return
    passes = [
        (result.env, each)
        for result in results
        for each in result.detail.tries
        if each.outcome is Outcome.PASSED
    ]
    jobs = [job for _, each in passes for job in each.jobs if not job.refused]
    runtimes = [*(job.ran for job in jobs), *(ran for _, each in passes for ran in each.runtimes)]
    for wheel in plan.candidate.wheels:
        if wheel.role == "sdk":
            used = any(env in wheel.envs for env, _ in passes)
        else:
            used = any(
                wheel.sha256 in ran.get("wheels", ()) and ran.get("env") in wheel.envs for ran in runtimes
            )
        if not used:
            yield Problem(f"No passing test exercised the wheel {wheel.file} in {', '.join(wheel.envs)}.")
    for image in plan.candidate.images:
        if not any(job.image in image.uris.values() for job in jobs):
            yield Problem(f"No passing test ran the image {image.name}.")


def _gaps_of(plan: Plan, suite: str, results: list[Result]) -> Iterator[Gap]:
    by_test, by_region = defaultdict(list), defaultdict(list)
    for result in results:
        by_test[result.test].append(result)
        by_region[result.region].append(result)
    for test, own in by_test.items():
        if all(result.outcome is Outcome.NOT_APPLICABLE for result in own):
            yield Gap(suite=suite, test=test, why=_why(own))
    if not _has_pass(results):
        yield Gap(suite=suite, why=_why(results))
    elif plan.suites[suite].spread == "all":
        for region in plan.regions:
            if (by_region[region] or plan.scope == RELEASE) and not _has_pass(by_region[region]):
                yield Gap(suite=suite, region=region, why=_why(by_region[region]))


def _has_pass(results: list[Result]) -> bool:
    return any(result.outcome in PASSES for result in results)


def _why(results: list[Result]) -> str:
    if not results or any(result.outcome is not Outcome.NOT_APPLICABLE for result in results):
        return NO_PASS
    reasons = [result.detail.message for result in results]
    return NO_GPU if NO_GPU in reasons else reasons[0]


def _acceptance(plan: Plan, gap: Gap) -> str:
    if not plan.suites[gap.suite].blocking:
        return "the suite only informs"
    for exclusion in plan.exclusions:
        if _excludes(exclusion, gap) and exclusion.backend in (None, plan.backend):
            return exclusion.reason
    return "this machine has no GPU" if plan.backend == "local" and gap.why == NO_GPU else ""


def _excludes(exclusion: Exclusion, gap: Gap) -> bool:
    same_test = (
        bool(gap.test) and patterns.matches(exclusion.test, gap.test) if exclusion.test else not gap.test
    )
    return exclusion.suite == gap.suite and exclusion.region == gap.region and same_test
