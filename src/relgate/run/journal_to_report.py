"""Turning a launch's journal into its report, however the launch ended."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pytest_relgate._protocol.attempt import Attempt
from pytest_relgate._protocol.events import FIXTURE_TEARDOWN
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate.run.assignments import starts
from relgate.verdict import reasons, shardfile
from relgate.verdict.model import LEFT_OUT, Outcome, Try
from relgate.verdict.shardfile import ShardReport, Stamp

OUTSIDE_TESTS = "(outside any test)"
SESSION_TEARDOWN = "(session teardown)"


def convert(history: History, stamp: Stamp, settings: ShardConfig, log: Path) -> ShardReport:
    tries = [*_errors(history), *_tries(history)]
    tries += [*_absent(history, settings, tries), *_outside_tests(history)]
    if history.environment:
        stamp = replace(stamp, **dataclasses.asdict(history.environment))
    outcomes = {each.outcome for each in tries if each.kind != "left out"}
    whole_suite = settings.whole_suite and bool(history.finished) and Outcome.MISSING not in outcomes
    failure, teardown_error = _session_failure(history, log), _infra_error_in_teardown(history)
    outside = [attempt for attempt in history.attempts.values() if not attempt.started.test]
    stamp = replace(
        stamp,
        format=shardfile.FORMAT,
        finished=bool(history.finished),
        whole_suite=whole_suite,
        session_failure=failure or teardown_error or _interrupted_ending(history, tries),
        failure_is_final=bool(failure)
        and whole_suite
        and Outcome.INFRA not in outcomes
        and not teardown_error,
        warnings=list(dict.fromkeys(text for attempt in outside for text in attempt.warnings)),
    )
    return ShardReport(stamp, tries)


def _tries(history: History) -> Iterator[Try]:
    """Yield each attempt at a test.

    In a class or an xdist_group, a test that fails or skips after another has hit an infrastructure error
    may only lack what that one was to make. It counts as infra too, and so runs again with it.
    """
    sequence_of = {
        (worker.name, worker.collection.tests[position]): (worker.name, number)
        for worker in history.workers.values()
        if worker.collection
        for number, positions in enumerate(worker.collection.sequences)
        for position in positions
    }
    first_errors: dict[tuple[str, int] | None, Try] = {}
    for attempt in (attempt for attempt in history.attempts.values() if attempt.started.test):
        result = _try(attempt, history)
        sequence = sequence_of.get((attempt.started.worker, result.test))
        cause = first_errors.get(sequence)
        if sequence and result.outcome is Outcome.INFRA:
            first_errors.setdefault(sequence, result)
        elif cause and result.outcome in (Outcome.FAILED, Outcome.SKIPPED) and not result.fixture_teardown:
            message = (
                f"{reasons.short_name(cause.test)}, which comes before it, hit this error: {cause.message}"
            )
            result = replace(
                result, outcome=Outcome.INFRA, message=message, also=[], transient=cause.transient
            )
        yield result


def _try(attempt: Attempt, history: History) -> Try:
    outcome, message, text, transient = attempt.judge()
    if outcome != "failed" and attempt.ended is None:
        outcome, message = "missing", _ending(history)
    elif outcome != "failed" and (outcome == "missing" or history.invalidated):
        own = message if outcome == "missing" else ""
        outcome, message = "missing", own or history.invalidated or _ending(history)
    end = attempt.ended or (history.aborted.at if history.aborted else attempt.started.at)
    seconds = max(end - attempt.started.at, 0)
    return Try(
        test=attempt.started.test,
        region=attempt.started.region,
        outcome=Outcome(outcome),
        message=message,
        also=[each.message for each in attempt.failures()[1:]],
        text=text,
        output=next((phase.output for phase in reversed(attempt.phases) if phase.output), ""),
        started=attempt.started.at,
        seconds=seconds,
        waited=round(min(attempt.waited(end), seconds), 3),
        jobs=list(attempt.jobs.values()),
        runtimes=list({repr(ran): ran for ran in attempt.runtimes}.values()),
        notes=attempt.notes,
        warnings=list(dict.fromkeys(attempt.warnings)),
        properties=[(each.name, each.value) for each in attempt.properties if not each.of_suite],
        suite_properties=[(each.name, each.value) for each in attempt.properties if each.of_suite],
        transient=transient,
        fixture_teardown=attempt.fixture_teardown_failed,
    )


def _errors(history: History) -> Iterator[Try]:
    for each in history.collection_problems.values():
        if not each.skipped:
            node = each.node or "(collection)"
            yield Try(
                test=node, outcome=Outcome.FAILED, kind="collection", message=each.message, text=each.text
            )


def _absent(history: History, settings: ShardConfig, tries: list[Try]) -> Iterator[Try]:
    """Yield an entry, with the cause, for each test that was to run and did not start."""
    ran = {(each.test, "" if settings.failover else each.region) for each in tries}
    for test, region in [
        *starts(settings.planned, failover=settings.failover),
        *_unlisted(history, settings),
    ]:
        if (test, "" if settings.failover else region) not in ran:
            left_out = test in history.deselected and history.deselected[test].by_command_line
            yield Try(
                test=test,
                region=region,
                outcome=Outcome.MISSING,
                message=LEFT_OUT if left_out else _why_absent(history, test, region),
                kind="left out" if left_out else "test",
            )


def _unlisted(history: History, settings: ShardConfig) -> list[tuple[str, str]]:
    """Return the tests that no inventory lists but that were to run, each with its region."""
    collections = [worker.collection for worker in history.workers.values() if worker.collection]
    selected = [(test, collection.region) for collection in collections for test in collection.tests]
    served = {spec.region for spec in settings.worker_specs}
    unserved = [
        (test, region)
        for test, entry in history.collected.items()
        if served and test not in settings.planned and test not in history.deselected
        for region in settings.regions_of(entry)
        if region not in served
    ]
    return [start for start in dict.fromkeys([*selected, *unserved]) if start[0] not in settings.planned]


def _outside_tests(history: History) -> Iterator[Try]:
    """Yield what went wrong at import time or after a worker's last test."""
    outside = [attempt for attempt in history.attempts.values() if not attempt.started.test]
    for attempt in outside:
        if attempt.started.pid and attempt.failures():
            yield replace(
                _try(attempt, history), test=SESSION_TEARDOWN, kind="session", fixture_teardown=True
            )
    if jobs := [job for attempt in outside for job in attempt.jobs.values() if not job.ended]:
        yield Try(
            test=OUTSIDE_TESTS,
            region=jobs[0].region,
            outcome=Outcome.MISSING,
            message="it started a job",
            jobs=jobs,
        )


def _infra_error_in_teardown(history: History) -> str:
    """Running the test that pytest blames for it again might not even set that fixture up."""
    for attempt in history.attempts.values():
        for phase in attempt.phases:
            if phase.trouble and (phase.when == FIXTURE_TEARDOWN or not attempt.started.test):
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
    return f"pytest did not reach its end, because {_ending(history)}" if in_teardown or not to_resume else ""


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


def _why_absent(history: History, test: str, region: str) -> str:
    if test in history.deselected:
        return "pytest deselected it, through addopts or a hook"
    for each in history.collection_problems.values():
        if test.startswith((f"{each.node}::", f"{each.node}/")) or each.node in ("", "."):
            return (
                f"{each.node} {'was skipped' if each.skipped else 'gave an error'} during "
                f"collection: {each.message}"
            )
    collections = [worker.collection for worker in history.workers.values() if worker.collection]
    in_region = [collection.tests for collection in collections if collection.region == region]
    found = any(test in tests for tests in in_region) if in_region else test in history.collected
    if not found and history.environment and history.finished and (in_region or not collections):
        return (
            "it was not collected, so it was deleted, renamed or ignored. If that is meant, run: "
            "relgate inventory --allow-removed"
        )
    return _ending(history)


def _ending(history: History) -> str:
    if history.aborted:
        return history.aborted.reason
    return history.cut_short or "pytest ended without running it"
