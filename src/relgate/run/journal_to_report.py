"""Turning a launch's journal into its report, however the launch ended."""

import dataclasses
import re
from pathlib import Path

from msgspec.structs import replace

from pytest_relgate._protocol.events import Phase
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate.verdict import outcomes, shardfile
from relgate.verdict.model import Outcome, Try
from relgate.verdict.shardfile import ShardReport, Stamp


def convert(history: History, stamp: Stamp, settings: ShardConfig, log: Path) -> ShardReport:
    tries = outcomes.of_launch(history, settings)
    if history.environment:
        stamp = replace(stamp, **dataclasses.asdict(history.environment))
    seen = {each.outcome for each in tries if each.kind != "left out"}
    whole_suite = settings.whole_suite and bool(history.finished) and Outcome.MISSING not in seen
    failure, teardown_error = _session_failure(history, log), _infra_error_in_teardown(history)
    outside = [attempt for attempt in history.attempts.values() if not attempt.started.test]
    stamp = replace(
        stamp,
        format=shardfile.FORMAT,
        finished=bool(history.finished),
        whole_suite=whole_suite,
        session_failure=failure or teardown_error or _interrupted_ending(history, tries),
        failure_is_final=bool(failure) and whole_suite and Outcome.INFRA not in seen and not teardown_error,
        warnings=list(dict.fromkeys(text for attempt in outside for text in attempt.warnings)),
    )
    return ShardReport(stamp, tries)


def _infra_error_in_teardown(history: History) -> str:
    """Running the test that pytest blames for it again might not even set that fixture up."""
    for attempt in history.attempts.values():
        for phase in attempt.phases:
            if phase.infra_error and (phase.when == Phase.FIXTURE_TEARDOWN or not attempt.started.test):
                return f"a teardown hit an infrastructure error. {phase.message}"
    return ""


def _interrupted_ending(history: History, tries: list[Try]) -> str:
    """Return why pytest missed its last checks, unless running the missing tests will repeat them."""
    if history.finished or not any(attempt.started.test for attempt in history.attempts.values()):
        return ""
    to_resume = {each.region for each in tries if each.outcome is Outcome.MISSING and each.kind == "test"}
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
    """Return why pytest failed apart from its tests, with the line in which a plugin said why, if one did."""
    status = history.finished.exit_status if history.finished else 0
    failure = history.session_failure or (f"pytest ended with status {status}" if status else "")
    if not failure:
        return ""
    said = re.findall(
        r"(?m)^(?:FAIL|ERROR:|Exit:) .*", log.read_text(errors="replace") if log.exists() else ""
    )
    cause = "".join(said[-1:])[:500] or history.cut_short
    return f"{failure} ({cause})" if cause else failure
