"""Turning a launch's journal into its report, however the launch ended."""

import dataclasses
import re
from pathlib import Path

from msgspec.structs import replace

from pytest_relgate._protocol.events import (
    Event,
    Phase,
    ResultsInvalidated,
    ShardAborted,
    StopCause,
)
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate.candidate import source
from relgate.envs import import_log
from relgate.plan.model import Plan
from relgate.text import listed
from relgate.verdict import outcomes
from relgate.verdict.model import SHARD_REPORT_FORMAT, Launch, Outcome, ShardReport, Try, TryKind


def convert(history: History, launch: Launch, config: ShardConfig, log: Path) -> ShardReport:
    tries = [replace(tried, shard=launch.id) for tried in outcomes.of_launch(history, config)]
    if history.environment:
        launch = replace(launch, **dataclasses.asdict(history.environment))
    seen = {tried.outcome for tried in tries if tried.kind is not TryKind.LEFT_OUT}
    whole_suite = config.whole_suite and bool(history.finished) and Outcome.MISSING not in seen
    failure, teardown_error = _session_failure(history, log), _infra_error_in_teardown(history)
    hit_infra_error = Outcome.INFRA in seen or bool(teardown_error)
    outside = [attempt for attempt in history.attempts.values() if not attempt.started.test]
    launch = replace(
        launch,
        format=SHARD_REPORT_FORMAT,
        imports=import_log.read(log.with_name(import_log.FILE)),
        finished=bool(history.finished),
        whole_suite=whole_suite,
        session_failure=failure or teardown_error or _interrupted_ending(history, tries),
        failure_is_final=bool(failure) and whole_suite and not hit_infra_error,
        warnings=list(dict.fromkeys(text for attempt in outside for text in attempt.warnings)),
    )
    return ShardReport(launch, tries)


def events_after_kill(plan: Plan, history: History, config: ShardConfig, launched: float) -> list[Event]:
    """Return the events that a killed driver would have added to the journal."""
    events: list[Event] = [ShardAborted("the run was killed", at=Path(history.journal.path).stat().st_mtime)]
    if changes := source.changes_during_run(Path(config.root), plan.files, plan.candidate, since=launched):
        why = f"the run was killed, and the candidate may have changed before: {listed(changes)}"
        events.append(ResultsInvalidated(why))
    for job in history.jobs():
        if not job.ended and (plan.is_local or not job.is_billed):  # Such a job dies with the driver.
            events.append(dataclasses.replace(job, status=job.stopped_status, stopped_by=StopCause.INTERRUPT))
    return events


def _infra_error_in_teardown(history: History) -> str:
    """Return such an error of a wider fixture. Retrying the test alone might not set that fixture up."""
    for attempt in history.attempts.values():
        for phase in attempt.phases:
            if phase.infra_error and (phase.when == Phase.FIXTURE_TEARDOWN or not attempt.started.test):
                return f"a teardown hit an infrastructure error. {phase.message}"
    return ""


def _interrupted_ending(history: History, tries: list[Try]) -> str:
    """Return why pytest missed its last checks, unless running the missing tests will repeat them."""
    if history.finished or not any(attempt.started.test for attempt in history.attempts.values()):
        return ""
    to_resume = {
        tried.region for tried in tries if tried.outcome is Outcome.MISSING and tried.kind is TryKind.TEST
    }
    in_teardown = any(
        attempt.fixture_teardown_since
        or (not attempt.started.test and attempt.started.region not in to_resume)
        for attempt in history.attempts.values()
        if attempt.started.pid and not attempt.ended
    )
    return (
        f"pytest did not reach its end, because {outcomes.why_cut_short(history)}"
        if in_teardown or not to_resume
        else ""
    )


def _session_failure(history: History, log: Path) -> str:
    """Return why pytest failed apart from its tests, with the line in which a plugin gave the reason."""
    status = history.finished.exit_status if history.finished else 0
    failure = history.session_failure or (f"pytest ended with status {status}" if status else "")
    if not failure:
        return ""
    printed = re.findall(
        r"(?m)^(?:FAIL|ERROR:|Exit:) .*", log.read_text(errors="replace") if log.exists() else ""
    )
    cause = "".join(printed[-1:])[:500] or history.cut_short
    return f"{failure} ({cause})" if cause else failure
