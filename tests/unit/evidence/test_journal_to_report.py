"""What a launch's report says about the launch itself, however it ended."""

import pytest

from pytest_relgate._protocol import events
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from relgate.evidence import journal_to_report
from relgate.plan.model import Options
from unit.builders import ON_AWS, a_job, a_launch, a_plan
from unit.journals import ENVIRONMENT, FINISHED, a_config, history_of, ran, started

LAUNCH = a_launch(a_plan("test_a"), python="", packages={})
STATUS_1 = events.SessionFinished(1)


@pytest.fixture
def convert(tmp_path):
    def to_report(*journal_events, planned=("test_a",), whole_suite=True):
        config = a_config(*planned, whole_suite=whole_suite)
        return journal_to_report.convert(history_of(*journal_events), LAUNCH, config, tmp_path / "pytest.log")

    return to_report


def test_a_report_has_the_tries_and_the_environment_that_pytest_really_had(convert):
    report = convert(ENVIRONMENT, events.WarningRecorded("gw0", "always true"), *ran("test_a"), FINISHED)
    launch = report.launch
    assert [(tried.outcome, tried.shard) for tried in report.tries] == [("passed", LAUNCH.id)]
    assert (launch.python, launch.packages, launch.warnings) == ("3.9.1", {"boto3": "1.0"}, ["always true"])
    assert (launch.finished, launch.whole_suite, launch.session_failure) == (True, True, "")


def test_an_empty_journal_gives_a_report_in_which_every_test_is_missing(convert):
    report = convert(planned=["test_a", "test_b"])
    assert [tried.outcome for tried in report.tries] == ["missing", "missing"]
    assert (report.launch.finished, report.launch.whole_suite) == (False, False)


@pytest.mark.parametrize(
    ("journal_events", "whole_suite", "final"),
    [
        pytest.param(ran("test_a"), True, True, id="whole suite"),
        pytest.param(ran("test_a"), False, False, id="a part"),
        pytest.param([], True, False, id="a test is missing"),
        pytest.param(ran("test_a", "failed", infra_error=True), True, False, id="infrastructure error"),
    ],
)
def test_a_session_failure_is_final_only_if_nothing_else_can_be_its_cause(
    convert, journal_events, whole_suite, final
):
    launch = convert(*journal_events, STATUS_1, whole_suite=whole_suite).launch
    assert (launch.session_failure, launch.failure_is_final) == ("pytest ended with status 1", final)


def test_a_session_failure_quotes_the_reason_that_a_plugin_printed(convert, tmp_path):
    (tmp_path / "pytest.log").write_text("test_demo.py .\nFAIL Coverage is under 90%\n1 passed\n")
    failure = convert(*ran("test_a"), STATUS_1).launch.session_failure
    assert failure == "pytest ended with status 1 (FAIL Coverage is under 90%)"


def test_an_infrastructure_error_in_a_wider_teardown_fails_the_session_for_now(convert):
    error = events.PhaseFinished("1", "fixture teardown", "failed", "Throttled.", infra_error=True)
    launch = convert(*ran("test_a"), started(""), error, FINISHED).launch
    assert launch.session_failure == "a teardown hit an infrastructure error. Throttled."
    assert not launch.failure_is_final


@pytest.mark.parametrize(
    ("planned", "failure"),
    [(["test_a"], "pytest did not reach its end, because of Ctrl-C"), (["test_a", "test_b"], "")],
)
def test_an_interrupt_fails_the_session_unless_a_resume_will_run_pytest_again(convert, planned, failure):
    report = convert(*ran("test_a"), events.ShardAborted("of Ctrl-C"), planned=planned)
    assert report.launch.session_failure == failure


@pytest.mark.parametrize(("options", "stopped"), [(Options(), ["training", "local"]), (ON_AWS, ["local"])])
def test_only_the_jobs_on_this_machine_die_with_a_killed_driver(tmp_path, options, stopped):
    journal = Journal(tmp_path / "journal.jsonl")
    for job in (a_job("done"), a_job(status="InProgress"), a_job(kind="local", status="InProgress")):
        journal.write(job)
    history, plan = History(journal).refresh(), a_plan(options=options)
    aborted, *jobs = journal_to_report.events_after_kill(plan, history, a_config(), launched=0)
    assert aborted.reason == "the run was killed"
    assert [(job.kind, job.status) for job in jobs] == [(kind, "Stopped") for kind in stopped]
