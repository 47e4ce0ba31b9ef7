"""The decision: a pure function of the plan, the evidence, the waivers and the date."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from datetime import date

from msgspec.structs import replace

from pytest_relgate._aws.limits import instance_hours
from relgate.config import RegionMode, Waiver
from relgate.plan.model import RELEASE, Plan
from relgate.text import sentence
from relgate.verdict import (
    baseline,
    exercised,
    explain,
    explain_metrics,
    gaps,
    next_steps,
    other_versions,
    outcomes,
    provenance,
    session_failures,
    waivers,
)
from relgate.verdict.model import (
    PASSES,
    Cost,
    Decision,
    Evidence,
    Outcome,
    Problem,
    Result,
    ShardReport,
    Verdict,
)

_UNEXPLAINED_CI_FAILURE = (
    "A CI job did not succeed, and nothing that has arrived says why, so a failure may have been lost. "
    'Read its log, and start a new run with "Re-run all jobs".'
)


def decide(
    plan: Plan,
    evidence: Evidence,
    written_waivers: list[Waiver],
    today: date,
    *,
    committed_waivers: Collection[Waiver] = (),
) -> Verdict:
    """Return the verdict on a planned run."""
    reports, problems = provenance.reports_of(plan, evidence)
    problems += provenance.lost_ci_attempts(plan, reports, evidence)
    results, left_out = outcomes.of_run(plan, reports, provenance.why_no_report(plan, evidence))
    left_out += plan.left_out
    waivers.allow_skips(results, lambda suite: plan.suites[suite].allow_skips)
    gaps.apply_backend_exclusions(plan, results)
    narrowed = bool(left_out or plan.partial or outcomes.is_narrowed(reports))
    is_whole = not narrowed and (
        plan.gate.suites.keys() == plan.suites.keys() if plan.gate else plan.scope == RELEASE
    )
    comparisons = baseline.compare_metrics(plan, results)
    used, notices = waivers.apply(
        written_waivers, results, comparisons, backend=plan.backend, today=today, is_whole=is_whole
    )
    uncommitted = [waiver for waiver in used if waiver not in committed_waivers]
    for waiver in uncommitted if plan.candidate.commit and plan.waivers is not None else ():
        subject = f'The waiver for "{waiver.test}" ({waiver.owner})'
        notices.append(f"{subject} is not committed, so relgate verify will refuse it.")
    results = [_with_rerun_command(plan, result) for result in results]
    not_covered = gaps.find(plan, results, narrowed=bool(left_out))
    jobs = [job for result in results for job in result.jobs]
    running = [job for job in jobs if not job.ended]

    problems += [*_incomplete_plan(plan, reports), *gaps.as_problems(not_covered, results)]
    problems += explain_metrics.problems(comparisons)
    uses = exercised.find(plan, reports)
    blocking, untested = other_versions.find(plan, reports)
    problems += blocking
    untested += exercised.notices(plan, reports, uses)
    for suite, problem in [*exercised.shadowed(plan, reports), *_session_failures(plan, reports, results)]:
        if plan.suites[suite].blocking:
            problems.append(problem)
        else:
            notices.append(f"For information only: {problem.reason}")
    # While results block, the tests that use the candidate may be yet to run.
    if not any(result.blocks for result in results):
        problems += map(Problem, plan.obstacles)
        if plan.scope != RELEASE and plan.options.allow_unexercised:
            notices += [problem.reason for problem in exercised.unused(plan, uses)]
        else:
            problems += exercised.unused(plan, uses)
        problems += exercised.unobserved(plan, reports)
        problems += baseline.unused_rules(plan, results, comparisons) if is_whole else []
        problems += [Problem(_UNEXPLAINED_CI_FAILURE)] if evidence.ci_job_failed and not problems else []
    for job in running:
        reason = f"The job {job.name} in {job.region} could not be stopped and may still be running"
        reason = sentence(f"{reason}: {job.stop_error}" if job.stop_error else reason)
        problems.append(Problem(reason, command=f"relgate sweep {plan.run_id}"))

    verdict = conclude(results, problems, Decision.GO if plan.scope == RELEASE else Decision.PASS, today)
    verdict = replace(
        verdict, metrics=comparisons, baseline=baseline.changes(plan, results, narrowed=narrowed)
    )
    return replace(
        verdict,
        backend=plan.backend,
        real_aws=not plan.is_local and not plan.endpoint,
        scope=plan.scope,
        run_id=plan.run_id,
        plan_hash=plan.hash,
        candidate=plan.candidate,
        exercised=uses,
        left_out=left_out,
        reasons=[
            *verdict.reasons,
            *explain_metrics.summary(plan, verdict),
            *explain.caveats(plan, verdict.decision, not_covered, left_out),
        ],
        notices=[
            *notices,
            *untested,
            *explain_metrics.notices(comparisons),
            *explain.notices(plan, reports, results),
        ],
        candidate_notices=untested,
        next_command=next_steps.next_command(plan, verdict, problems),
        not_covered=not_covered,
        waivers=used,
        uncommitted_waivers=uncommitted,
        running_jobs=running,
        cost=Cost.of(instance_hours(jobs), plan.prices),
    )


def decide_without_plan(
    results: list[Result],
    problems: list[Problem],
    allow_skips: Mapping[str, str],
    written_waivers: list[Waiver],
    today: date,
) -> Verdict:
    """Return the verdict on another tool's results. Nothing says what was required, so it is never GO."""
    waivers.allow_skips(results, lambda _: allow_skips)
    used, notices = waivers.apply(written_waivers, results, [], backend="", today=today)
    return replace(conclude(results, problems, Decision.PASS, today), notices=notices, waivers=used)


def conclude(results: list[Result], problems: list[Problem], success: Decision, today: date) -> Verdict:
    """Decide NO-GO if something failed, INCOMPLETE if something is lacking, and otherwise `success`."""
    counts = Counter(result.outcome for result in results)
    blocking = [result for result in results if result.outcome is not Outcome.PASSED and result.blocks]
    failures = [problem.reason for problem in problems if problem.failure]
    reasons = [*failures, *explain.results(blocking)]
    reasons += [problem.reason for problem in problems if not problem.failure]
    if failures or any(result.outcome is Outcome.FAILED for result in blocking):
        decision = Decision.NO_GO
    elif blocking or problems:
        decision = Decision.INCOMPLETE
    elif not any(result.outcome in PASSES and not result.detail.informing for result in results):
        decision, reasons = Decision.INCOMPLETE, ["No required test has passed."]
    else:
        decision, reasons = success, [explain.success(results, counts)]
    by_name = {outcome.value: counts[outcome] for outcome in Outcome}
    return Verdict(decision=decision, judged=today, counts=by_name, reasons=reasons, results=results)


def _with_rerun_command(plan: Plan, result: Result) -> Result:
    if result.outcome in (Outcome.PASSED, Outcome.NOT_APPLICABLE):
        return result
    command = next_steps.rerun_command(plan, result.suite, [result])
    return replace(
        result, detail=replace(result.detail, rerun=command, debug=next_steps.debug_command(plan, result))
    )


def _incomplete_plan(plan: Plan, reports: list[ShardReport]) -> Iterator[Problem]:
    """Yield a problem for each suite without an inventory, and for a release that was run only in part."""
    for name, suite in plan.suites.items():
        if suite.without_inventory and suite.blocking:
            where = f" for {', '.join(suite.without_inventory)}" if any(suite.without_inventory) else ""
            command = f"relgate inventory {name}"
            yield Problem(
                f"The suite {name} has no inventory{where}. Write one with: {command}", command=command
            )
    if plan.scope == RELEASE and outcomes.is_narrowed(reports):
        options = reports[0].launch.narrowed
        yield Problem(f"The release was narrowed by {options}, and GO is for the whole plan only.")


def _session_failures(
    plan: Plan, reports: list[ShardReport], results: list[Result]
) -> Iterator[tuple[str, Problem]]:
    """Yield each suite in which pytest failed apart from its tests, with the problem that this is."""
    with_infra = {(result.suite, result.env) for result in results if result.outcome is Outcome.INFRA}
    launches = [report.launch for report in reports if report.launch.suite in plan.suites]
    for suite, env in dict.fromkeys((launch.suite, launch.env) for launch in launches):
        unsettled = session_failures.unsettled(
            [launch for launch in launches if (launch.suite, launch.env) == (suite, env)],
            failover=plan.suites[suite].region_mode is RegionMode.ANY,
        )
        final = [launch for launch in unsettled if launch.failure_is_final]
        # Tests that hit an infrastructure error may be the cause, and they block by themselves.
        for launch in final or ([] if (suite, env) in with_infra else unsettled[-1:]):
            reason = (
                f"The suite {suite}{f' ({env})' if env else ''} failed for a reason that is not a test's "
                f"result, so no retry or waiver excuses it: {launch.session_failure}. "
                f"See shards/{launch.id}/pytest.log."
            )
            yield suite, Problem(reason, command="" if final else next_steps.resume_command(plan))
