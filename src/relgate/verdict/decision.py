"""The decision on a planned run: a pure function of the plan, the evidence, the waivers and the date."""

from collections.abc import Iterator
from datetime import date

from msgspec.structs import replace

from pytest_relgate._aws import limits
from relgate.config import Waiver
from relgate.plan.model import RELEASE, Plan
from relgate.text import (
    counted,
    listed,
    short_name,
)
from relgate.verdict import (
    admission,
    conclusion,
    coverage,
    outcomes,
    reasons,
    reruns,
    session_failures,
    spending,
)
from relgate.verdict.evidence import SHARDS, Evidence
from relgate.verdict.model import Decision, Gap, Outcome, Problem, Result, Verdict
from relgate.verdict.shardfile import ShardReport

_MAX_WARNINGS = 10


def decide(plan: Plan, evidence: Evidence, waivers: list[Waiver], today: date) -> Verdict:
    reports, problems = admission.admit(plan, evidence)
    results, left_out = outcomes.of_run(plan, reports, evidence.damaged)
    left_out += plan.left_out
    used, notices = conclusion.excuse(
        results, lambda suite: plan.suites[suite].allow_skips, waivers, backend=plan.backend, today=today
    )
    results = [reruns.attach(plan, result) for result in results]
    gaps = coverage.gaps(plan, results, narrowed=bool(left_out))
    running = [job for result in results for job in result.jobs if not job.ended]
    problems += [*_without_inventory(plan), *_narrowed(plan, reports), *_uncovered(gaps, results)]
    session_problems = list(_session_failures(plan, reports, results))
    problems += [problem for suite, problem in session_problems if plan.suites[suite].blocking]
    notices += [
        f"For information only: {problem.reason}"
        for suite, problem in session_problems
        if not plan.suites[suite].blocking
    ]
    if not any(result.blocks for result in results):  # else the tests that would use it may be yet to run
        problems += [*map(Problem, plan.obstacles), *coverage.unused_candidate(plan, results)]
    problems += [
        Problem(
            f"The job {job.name} in {job.region} could not be stopped and may still be running.",
            command=f"relgate sweep {plan.run_id}",
        )
        for job in running
    ]
    verdict = conclusion.conclude(
        results, problems, success=Decision.GO if plan.scope == RELEASE else Decision.PASS, today=today
    )
    hours = limits.instance_hours(job for result in results for job in result.jobs)
    return replace(
        verdict,
        backend=plan.backend,
        real_aws=plan.backend == "aws" and not plan.endpoint,
        scope=plan.scope,
        run_id=plan.run_id,
        plan_hash=plan.hash,
        candidate=plan.candidate,
        left_out=left_out,
        reasons=verdict.reasons + list(_caveats(plan, verdict.decision, gaps, left_out)),
        notices=[*notices, *_notices(plan, results), *_warnings(reports, results)],
        next_command=reruns.next_command(plan, verdict, problems),
        not_covered=gaps,
        waivers=used,
        running_jobs=running,
        cost=spending.cost_of(hours, plan.prices) if hours else None,
    )


def _without_inventory(plan: Plan) -> Iterator[Problem]:
    for name, suite in plan.suites.items():
        if suite.without_inventory and suite.blocking:
            where = f" for {', '.join(suite.without_inventory)}" if any(suite.without_inventory) else ""
            command = f"relgate inventory {name}"
            yield Problem(
                f"The suite {name} has no inventory{where}. Write one with: {command}", command=command
            )


def _narrowed(plan: Plan, reports: list[ShardReport]) -> Iterator[Problem]:
    if plan.scope == RELEASE and reports and all(report.stamp.narrowed for report in reports):
        yield Problem(
            f"The release was narrowed by {reports[0].stamp.narrowed}, and GO is for the whole plan only."
        )


def _session_failures(
    plan: Plan, reports: list[ShardReport], results: list[Result]
) -> Iterator[tuple[str, Problem]]:
    """Yield each suite in which pytest failed apart from its tests, with the problem that this is."""
    unfinished = {(result.suite, result.env) for result in results if result.outcome is Outcome.INFRA}
    for place in dict.fromkeys((report.stamp.suite, report.stamp.env) for report in reports):
        suite, env = place
        if suite not in plan.suites:
            continue
        launches = [report.stamp for report in reports if (report.stamp.suite, report.stamp.env) == place]
        standing = session_failures.unsettled(launches, failover=plan.suites[suite].spread == "any")
        final = [launch for launch in standing if launch.failure_is_final]
        # Tests that hit an infrastructure error may be the cause, and they block by themselves.
        for launch in final or (standing[-1:] if place not in unfinished else []):
            subject = f"{suite} ({env})" if env else suite
            yield (
                suite,
                Problem(
                    f"The suite {subject} failed for a reason that is no test's result, so no retry "
                    f"or waiver excuses it: {launch.session_failure}. "
                    f"See {SHARDS}/{launch.id}/pytest.log.",
                    command="" if final else reruns.resume_command(plan),
                ),
            )


def _warnings(reports: list[ShardReport], results: list[Result]) -> Iterator[str]:
    """Yield pytest's warnings that a test may be unable to fail."""
    texts = [f"pytest warned: {text}" for report in reports for text in report.stamp.warnings]
    texts += [
        f"pytest warned about {short_name(result.test)} ({result.suite}): {text}"
        for result in results
        for each in result.detail.tries
        for text in each.warnings
    ]
    texts = list(dict.fromkeys(texts))
    yield from texts[:_MAX_WARNINGS]
    if texts[_MAX_WARNINGS:]:
        yield f"pytest gave {len(texts) - _MAX_WARNINGS:,} more such warnings. The report has them."


def _uncovered(gaps: list[Gap], results: list[Result]) -> Iterator[Problem]:
    """A gap that blocking results already account for needs no sentence of its own."""
    blocked = {
        (result.suite, region) for result in results if result.blocks for region in ("", result.region)
    }
    for gap in gaps:
        if not gap.accepted and (gap.test or (gap.suite, gap.region) not in blocked):
            yield Problem(
                f"{reasons.for_gap(gap)} Cover it, or give a reason under [[exclusions]] in gate.toml."
            )


def _caveats(plan: Plan, decision: Decision, gaps: list[Gap], left_out: int) -> Iterator[str]:
    if left_out:
        yield f"The command line left out {counted(left_out, 'test')}."
    if decision.exit_code:
        return
    if plan.backend == "local":
        yield "This run was local: its jobs trained on this machine, not on SageMaker."
    elif plan.endpoint:
        yield f"This run was not on real AWS: {plan.endpoint} stood in for it."
    if gaps:
        names = [
            f"{short_name(gap.test) or gap.suite} {gap.region}".strip() + f" ({gap.why})" for gap in gaps
        ]
        yield f"Not covered: {listed(names)}."


def _notices(plan: Plan, results: list[Result]) -> Iterator[str]:
    for name, env in plan.envs.items():
        if env.moved:
            moves = ", ".join(f"{package} {version}" for package, version in env.moved.items())
            yield f"For the candidate SDK, {name} left its lock and used {moves}."
    if unplanned := [result for result in results if result.detail.unplanned]:
        names = listed(list(dict.fromkeys(short_name(result.test) for result in unplanned)))
        yield f"Not in the inventory, but counted: {names}. Add them with: relgate inventory"
    for sentence in reasons.for_results(
        result for result in results if result.unsettled and not result.blocks
    ):
        yield f"For information only: {sentence}"
