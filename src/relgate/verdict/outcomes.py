"""The one place that decides the outcome of a test. It does so in three steps.

1. `of_attempt` judges one run of a test from its phases and its jobs.
2. `of_launch` turns one pytest's journal into tries: its attempts, its errors and the tests that it missed.
3. `of_run` settles all tries of each test into one result, and adds what the plan requires but never ran.

Waivers are a separate pass over the results, and keep the outcome that they excuse.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from pytest_relgate._aws import infra_errors
from pytest_relgate._aws.infra_errors import InfraKind
from pytest_relgate._aws.limits import instance_hours
from pytest_relgate._protocol.events import Job, JobStatus, Phase, PhaseFinished, PhaseResult, StopCause
from pytest_relgate._protocol.history import Attempt, History
from pytest_relgate._protocol.shard_config import NO_REGION, ShardConfig, starts
from relgate.config import RegionMode
from relgate.plan.model import RELEASE, Plan, Required, shard_name
from relgate.text import short_name
from relgate.verdict import measurements, provenance
from relgate.verdict.model import (
    LEFT_OUT,
    NOT_COLLECTED,
    PASSES,
    SCRIPT_FAILED,
    Cost,
    Detail,
    Outcome,
    Result,
    ShardReport,
    Try,
    TryKind,
)

ResultKey = tuple[str, str, str, str]  # The suite, the env, the region and the test.

OUTSIDE_TESTS = "(outside any test)"
SESSION_TEARDOWN = "(session teardown)"

_STOPPED_BY_RUN = (StopCause.INTERRUPT, StopCause.DEADLINE, StopCause.BUDGET)
_REASON_LENGTH = 30  # pytest shortens a long text in an assertion.
_BEST_FIRST = (Outcome.PASSED, Outcome.SKIPPED, Outcome.INFRA, Outcome.MISSING)


class Judgement(NamedTuple):
    outcome: Outcome
    message: str = ""
    text: str = ""
    transient: bool = False  # Whether its infrastructure error is temporary.


# Step 1: one attempt.


def of_attempt(attempt: Attempt) -> Judgement:
    """Return the outcome so far. A failure is final, but a pass counts only once the attempt has ended."""
    interrupted = [phase.text for phase in attempt.phases if phase.outcome == PhaseResult.INTERRUPTED]
    if failures := _failures(attempt):
        texts = [failure.text for failure in failures] + interrupted
        return Judgement(Outcome.FAILED, failures[0].message, "\n\n".join(filter(None, texts)))
    for job in attempt.used_jobs():
        if job.stopped_by in _STOPPED_BY_RUN:
            return Judgement(
                Outcome.MISSING, job.reason or f"its job was stopped by the run's {job.stopped_by}"
            )
    failed = [phase for phase in attempt.phases if phase.outcome == PhaseResult.FAILED]
    text = "\n\n".join(filter(None, [*(phase.text for phase in failed[:1]), *interrupted]))
    if lost_job := _lost_job(attempt, with_trials=bool(failed)):
        return lost_job._replace(text=text)
    if failed:
        transient = any(error.transient for error in attempt.infra_errors)
        return Judgement(Outcome.INFRA, failed[0].message, text, transient)
    for phase in attempt.phases:
        if phase.outcome == PhaseResult.SKIPPED:
            return Judgement(Outcome.SKIPPED, phase.message)
    was_called = any(phase.when == Phase.CALL for phase in attempt.phases)
    return Judgement(Outcome.PASSED if was_called else Outcome.MISSING)


def _failures(attempt: Attempt) -> list[Judgement]:
    """Return each failure that is not an infrastructure error. A fixture's failed teardown comes first."""
    if not attempt.used_jobs() and all(phase.outcome != PhaseResult.FAILED for phase in attempt.phases):
        return []
    explained = (Phase.SETUP, Phase.CALL) if _lost_job_explains_failure(attempt) else ()
    failures = []
    for phase in sorted(attempt.phases, key=lambda phase: phase.when != Phase.FIXTURE_TEARDOWN):
        if phase.outcome == PhaseResult.FAILED and not phase.infra_error and phase.when not in explained:
            message = phase.message + _script_error(attempt, phase)
            failures.append(Judgement(Outcome.FAILED, message, phase.text))
    if failures and attempt.time_limit_failure:  # Its jobs have the same limit, and would only repeat this.
        return failures
    # A test that is past its own limit, and has not failed, was waiting for a pending or a lost job.
    jobs = [
        job
        for job in attempt.used_jobs()
        if job.stopped_by != StopCause.TIME_LIMIT or not attempt.time_limit_failure
    ]
    messages = map(_job_failure, jobs)
    return failures + [Judgement(Outcome.FAILED, message) for message in messages if message]


def _lost_job_explains_failure(attempt: Attempt) -> bool:
    """It does not if another job has run, and the test failed before it had seen the loss."""
    jobs = attempt.used_jobs()
    lost = [job for job in jobs if infra_errors.of_job(job)]
    others = [job for job in jobs if job not in lost and not job.refused]
    was_seen = any(job.key not in attempt.unended_at_failure for job in lost)
    if any(job.failed for job in others) or (others and not was_seen):
        return False
    return _lost_job(attempt, with_trials=True) is not None


def why_job_is_lacking(attempt: Attempt) -> str:
    """Return the infrastructure error of a job that nothing has replaced, or "" if another has failed."""
    lost = _lost_job(attempt, with_trials=False)
    has_failed = any(job.failed and not infra_errors.of_job(job) for job in attempt.used_jobs())
    return lost.message if lost and not has_failed else ""


def _script_error(attempt: Attempt, phase: PhaseFinished) -> str:
    """Return a line with the script's error in the job that the failure is about or in its trials, or ""."""
    jobs = [job for job in attempt.used_jobs() if job.script_error]
    if phase.failed_job:
        jobs = [job for job in jobs if phase.failed_job in (job.name, job.parent)]
    else:  # The test has looked at the job itself. A test that expects a failure may fail for another reason.
        jobs = [job for job in jobs if _shows_failure_of(job, phase.message)]
    return next((f"\n{SCRIPT_FAILED}{job.script_error}" for job in jobs), "")


def _shows_failure_of(job: Job, message: str) -> bool:
    signs = job.name, job.reason[:_REASON_LENGTH], repr(JobStatus.FAILED.value)
    return any(sign and sign in message for sign in signs)


def _lost_job(attempt: Attempt, *, with_trials: bool) -> Judgement | None:
    """Return infra if a job hit an infrastructure error, and no other was started in its place.

    That holds whatever the test made of it, since a retry loop may give up in silence. A tuning job can do
    without a trial, so those count only where they may explain a failure.
    """
    for jobs in attempt.jobs_by_owner():
        accepted = [job for job in jobs if job.status not in (JobStatus.REFUSED, JobStatus.REQUESTED)]
        started = [job for job in accepted if not job.parent and not infra_errors.of_job(job)]
        last_start = max((job.requested or job.created for job in started), default=0)
        lost = [
            (job, kind)
            for job in jobs
            if (with_trials if job.parent else last_start < (job.ended_at or job.at))
            and (kind := infra_errors.of_job(job))
        ]
        if lost:
            is_transient = any(kind is InfraKind.TRANSIENT for _, kind in lost)
            return Judgement(Outcome.INFRA, _why_lost(lost[-1][0]), transient=is_transient)
    return None


def _why_lost(job: Job) -> str:
    if job.secondary_status == "MaxWaitTimeExceeded":
        return f"The job {job.name} got no spot capacity within its MaxWaitTime."
    if denial := infra_errors.denial_in_script(job):
        return f"The script of the job {job.name} was denied a call: {denial}"
    return job.reason + (f"\n{SCRIPT_FAILED}{job.script_error}" if job.script_error else "")


def _job_failure(job: Job) -> str:
    """Return how a job fails its test even though the SDK let it pass, or ""."""
    if job.secondary_status == "MaxRuntimeExceeded" and job.stopped_by not in _STOPPED_BY_RUN:
        return f"The job {job.name} was stopped at its MaxRuntime."
    if job.stopped_by == StopCause.TIME_LIMIT:
        return f"The job {job.name} was stopped at a time limit."
    was_stopped = job.status in (JobStatus.STOPPING, JobStatus.STOPPED)
    if was_stopped and not job.stopped_by and not infra_errors.of_job(job):
        return f"The job {job.name} was stopped from outside the test."
    has_tuned = (
        job.is_billed and job.resource.has_trials and job.status in (JobStatus.COMPLETED, JobStatus.FAILED)
    )
    if has_tuned and not job.objectives and not infra_errors.of_job(job):
        return f"No trial of the tuning job {job.name} gave the objective. {job.reason}".strip()
    return ""


# Step 2: one launch of pytest.


def of_launch(history: History, config: ShardConfig) -> list[Try]:
    """Return all that a launch's report says about tests, however the launch ended."""
    tries = [*_collection_errors(history), *_attempts(history)]
    return [*tries, *_absent(history, config, tries), *_outside_tests(history)]


def why_cut_short(history: History) -> str:
    """Return why the launch gave no result for a test that it was to run."""
    if history.aborted:
        return history.aborted.reason
    return history.cut_short or "pytest ended without running it"


def _collection_errors(history: History) -> Iterator[Try]:
    for problem in history.collection_problems.values():
        if not problem.skipped:
            yield Try(
                test=problem.node or "(collection)",
                outcome=Outcome.INFRA if problem.infra_error else Outcome.FAILED,
                kind=TryKind.COLLECTION,
                message=problem.message,
                text=problem.text,
            )


def _attempts(history: History) -> Iterator[Try]:
    """Yield each attempt at a test.

    In a class or an xdist_group, a test that fails or skips after another has hit an infrastructure error
    may only lack what that one was to make. It counts as infra too, and so runs again with it.
    """
    sequence_of = {}
    for worker in history.workers.values():
        if collection := worker.collection:
            for number, positions in enumerate(collection.sequences):
                for position in positions:
                    sequence_of[worker.name, collection.tests[position]] = worker.name, number
    first_errors: dict[tuple[str, int] | None, Try] = {}
    for attempt in (attempt for attempt in history.attempts.values() if attempt.started.test):
        tried = _to_try(attempt, history)
        sequence = sequence_of.get((attempt.started.worker, tried.test))
        cause = first_errors.get(sequence)
        if sequence and tried.outcome is Outcome.INFRA:
            first_errors.setdefault(sequence, tried)
        elif cause and tried.outcome in (Outcome.FAILED, Outcome.SKIPPED) and not tried.fixture_teardown:
            message = f"{short_name(cause.test)}, which comes before it, hit this error: {cause.message}"
            tried = replace(tried, outcome=Outcome.INFRA, message=message, also=[], transient=cause.transient)
        yield tried


def _to_try(attempt: Attempt, history: History) -> Try:
    outcome, message, text, transient = of_attempt(attempt)
    if outcome is Outcome.FAILED:
        pass  # A failure stands, whatever happened afterwards.
    elif attempt.ended is None:
        outcome, message = Outcome.MISSING, why_cut_short(history)
    elif outcome is Outcome.MISSING:
        message = message or history.invalidated or why_cut_short(history)
    elif history.invalidated:
        outcome, message = Outcome.MISSING, history.invalidated
    end = attempt.ended or (history.aborted.at if history.aborted else attempt.started.at)
    seconds = max(end - attempt.started.at, 0)
    collected = history.collected.get(attempt.started.test)
    return Try(
        test=attempt.started.test,
        region=attempt.started.region,
        outcome=outcome,
        message=message,
        also=[failure.message for failure in _failures(attempt)[1:]],
        text=text,
        output=next((phase.output for phase in reversed(attempt.phases) if phase.output), ""),
        started=attempt.started.at,
        seconds=seconds,
        waited=round(min(attempt.waited(end), seconds), 3),
        jobs=list(attempt.jobs.values()),
        fixtures=list(attempt.fixture_jobs),
        runtimes=list({repr(ran): ran for ran in attempt.runtimes}.values()),
        notes=attempt.notes,
        warnings=list(dict.fromkeys(attempt.warnings)),
        properties=[(event.name, event.value) for event in attempt.properties if not event.of_suite],
        suite_properties=[(event.name, event.value) for event in attempt.properties if event.of_suite],
        metrics=measurements.of_attempt(attempt),
        machine=measurements.machine_of(attempt),
        transient=transient,
        left_busy_region=attempt.started.failover and any(map(_found_quota_in_use, attempt.used_jobs())),
        fixture_teardown=attempt.fixture_teardown_failed,
        retries=collected.retries if collected else None,
    )


def _found_quota_in_use(job: Job) -> bool:
    return job.refused and infra_errors.is_quota_in_use(job.error_code, job.reason)


def _absent(history: History, config: ShardConfig, tries: list[Try]) -> Iterator[Try]:
    """Yield an entry, with the cause, for each test that was to run and did not start."""
    ran = {(tried.test, NO_REGION if config.failover else tried.region) for tried in tries}
    for test, region in [*starts(config.planned, failover=config.failover), *_unlisted(history, config)]:
        if (test, NO_REGION if config.failover else region) in ran:
            continue
        if test in history.deselected and history.deselected[test].by_command_line:
            yield Try(
                test=test, region=region, outcome=Outcome.MISSING, message=LEFT_OUT, kind=TryKind.LEFT_OUT
            )
        else:
            yield Try(
                test=test, region=region, outcome=Outcome.MISSING, message=_why_not_run(history, test, region)
            )


def _unlisted(history: History, config: ShardConfig) -> list[tuple[str, str]]:
    """Return the tests that no inventory lists but that were to run, each with its region."""
    collections = [worker.collection for worker in history.workers.values() if worker.collection]
    selected = [(test, collection.region) for collection in collections for test in collection.tests]
    served = {spec.region for spec in config.worker_specs}
    unserved = [
        (test, region)
        for test, entry in history.collected.items()
        if served and test not in config.planned and test not in history.deselected
        for region in config.regions_of(entry)
        if region not in served
    ]
    return [start for start in dict.fromkeys([*selected, *unserved]) if start[0] not in config.planned]


def _why_not_run(history: History, test: str, region: str) -> str:
    if test in history.deselected:
        return "pytest deselected it, through addopts or a hook"
    for problem in history.collection_problems.values():
        if test.startswith((f"{problem.node}::", f"{problem.node}/")) or problem.node in ("", "."):
            return (
                f"{problem.node} {'was skipped' if problem.skipped else 'gave an error'} during "
                f"collection: {problem.message}"
            )
    collections = [worker.collection for worker in history.workers.values() if worker.collection]
    in_region = [collection.tests for collection in collections if collection.region == region]
    found = any(test in tests for tests in in_region) if in_region else test in history.collected
    if not found and history.environment and history.finished and (in_region or not collections):
        return NOT_COLLECTED
    return why_cut_short(history)


def _outside_tests(history: History) -> Iterator[Try]:
    """Yield what went wrong at import time or after a worker's last test."""
    outside = [attempt for attempt in history.attempts.values() if not attempt.started.test]
    for attempt in outside:
        if attempt.started.pid and _failures(attempt):
            yield replace(
                _to_try(attempt, history), test=SESSION_TEARDOWN, kind=TryKind.SESSION, fixture_teardown=True
            )
    if jobs := [job for attempt in outside for job in attempt.jobs.values() if not job.ended]:
        yield Try(
            test=OUTSIDE_TESTS,
            region=jobs[0].region,
            outcome=Outcome.MISSING,
            message="a job that was started outside any test has not ended",
            jobs=jobs,
        )


# Step 3: the whole run.


def of_run(plan: Plan, reports: list[ShardReport], damaged: dict[str, str]) -> tuple[list[Result], int]:
    """Return the results, and how many tests -k and -m left out of a run that is not a release."""
    tries: defaultdict[ResultKey, list[Try]] = defaultdict(list)
    python: dict[tuple[str, str], str] = {}
    for report in (report for report in reports if report.launch.suite in plan.suites):
        suite, env = report.launch.suite, report.launch.env
        python[suite, env] = report.launch.python or python.get((suite, env), "")
        for tried in _proven_tries(plan, report):
            by_region = (
                plan.suites[suite].region_mode is RegionMode.ALL and tried.kind is not TryKind.COLLECTION
            )
            tries[suite, env, tried.region if by_region else NO_REGION, tried.test].append(tried)
    planned = {required.key: required for required in plan.required}
    commands = commands_by_launch(reports)
    narrowed = is_narrowed(reports)
    results, left_out = [], 0
    for key in [*planned, *sorted(tries.keys() - planned.keys())]:
        required, ran = planned.get(key), tries.get(key, [])
        was_left_out = ran and all(tried.kind is TryKind.LEFT_OUT for tried in ran)
        if was_left_out and (plan.scope != RELEASE or not required):
            left_out += 1
            continue
        if ran:
            outcome, decisive = _settle(ran, retries_of(ran, plan.suites[key[0]].retries), commands)
        else:
            applies = bool(planned[key].regions)
            outcome = Outcome.MISSING if applies else Outcome.NOT_APPLICABLE
            why = _why_no_report(key, damaged, narrowed) if applies else planned[key].why_not
            decisive = Try(test=key[3], outcome=outcome, message=why)
        result = _to_result(plan, key, required, ran, outcome, decisive)
        results.append(replace(result, python=python.get(key[:2], "")))
    return results, left_out


def retries_of(tries: list[Try], of_suite: int) -> int:
    """Return how often the test may run again after a failure. Its marker replaces its suite's count."""
    return next((tried.retries for tried in tries if tried.retries is not None), of_suite)


def is_narrowed(reports: list[ShardReport]) -> bool:
    """Return whether every launch of a release was for only a part of it."""
    return bool(reports) and all(report.launch.narrowed for report in reports)


def _proven_tries(plan: Plan, report: ShardReport) -> Iterator[Try]:
    """Yield the report's tries. One that did not run as planned counts as missing, unless it failed."""
    launch = report.launch
    images = {image.name: image for image in plan.candidate.images}
    image_of = {
        required.test: images.get(required.image) for required in plan.tests_of(launch.suite, launch.env)
    }
    launch_mismatch = provenance.launch_mismatch(plan, launch)
    for tried in report.tries:
        mismatch = ""
        if tried.outcome not in (Outcome.FAILED, Outcome.MISSING):
            mismatch = launch_mismatch or provenance.try_mismatch(
                plan, launch.env, tried, image_of.get(tried.test)
            )
        yield replace(tried, outcome=Outcome.MISSING, message=mismatch) if mismatch else tried


def _settle(tries: list[Try], retries: int, commands: dict[str, str]) -> tuple[Outcome, Try]:
    """Return the outcome, and the try that explains it."""
    if failing := tries_of_failing_command(tries, retries, commands):
        failures = [tried for tried in failing if tried.outcome is Outcome.FAILED]
        return Outcome.FAILED, next((tried for tried in failures if tried.fixture_teardown), failures[0])
    if flake := next((tried for tried in tries if tried.outcome is Outcome.FAILED), None):
        return Outcome.FLAKY, flake
    best = min(
        reversed(tries), key=lambda tried: (_BEST_FIRST.index(tried.outcome), tried.kind is TryKind.LEFT_OUT)
    )
    return best.outcome, best


def commands_by_launch(reports: list[ShardReport]) -> dict[str, str]:
    return {report.launch.id: report.launch.command_id or report.launch.id for report in reports}


def tries_of_failing_command(tries: list[Try], retries: int, commands: dict[str, str]) -> list[Try]:
    """Return a test's tries in the first command in which its failure stood, or none.

    Only a retry by the same command can turn a failure into a flaky pass. A later --resume cannot.
    """
    by_command: defaultdict[str, list[Try]] = defaultdict(list)
    for tried in tries:
        by_command[commands[tried.shard]].append(tried)
    for of_command in by_command.values():
        failures = [tried for tried in of_command if tried.outcome is Outcome.FAILED]
        decided = [tried.outcome for tried in of_command if tried.outcome in (Outcome.FAILED, Outcome.PASSED)]
        is_final = any(failure.fixture_teardown for failure in failures) or len(failures) > retries
        if is_final or decided[-1:] == [Outcome.FAILED]:
            return of_command
    return []


def _why_no_report(key: ResultKey, damaged: dict[str, str], narrowed: bool) -> str:
    suite, env, region, _ = key
    for name, why in sorted(damaged.items(), reverse=True):  # A shard's newest launch comes first.
        if name.startswith(f"{shard_name(suite, env)}."):
            return why
    return LEFT_OUT if narrowed else f"there is no report from the shard {shard_name(suite, env, region)}"


def _to_result(
    plan: Plan, key: ResultKey, required: Required | None, tries: list[Try], outcome: Outcome, decisive: Try
) -> Result:
    suite, env, region, test = key
    jobs = tuple(job for tried in tries for job in tried.jobs)
    messages = [text for tried in tries if tried.outcome is outcome for text in (tried.message, *tried.also)]
    detail = Detail(
        message=decisive.message,
        also=[message for message in dict.fromkeys(messages) if message != decisive.message],
        text=decisive.text,
        output=decisive.output,
        labels=required.labels if required else [],
        tries=[replace(tried, text="", output="") if tried is decisive else tried for tried in tries],
        unplanned=required is None and decisive.kind is TryKind.TEST,
        informing=not plan.suites[suite].blocking,
        cost=Cost.of(instance_hours(jobs), plan.prices),
        waivable=all(tried.kind is not TryKind.COLLECTION and not tried.fixture_teardown for tried in tries),
    )
    passes = [tried for tried in tries if tried.outcome is Outcome.PASSED]
    if outcome in PASSES:
        detail = replace(detail, metrics=passes[0].metrics, machine=passes[0].machine)
    return Result(
        suite=suite,
        env=env,
        region=region or (passes[-1] if outcome is Outcome.FLAKY else decisive).region,
        test=test,
        outcome=outcome,
        seconds=round(sum(tried.seconds for tried in tries), 3),
        jobs=jobs,
        detail=detail,
    )
