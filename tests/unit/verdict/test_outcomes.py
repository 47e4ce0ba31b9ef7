"""The three steps to a test's outcome: one attempt, one launch of pytest, and the whole run."""

import dataclasses

import pytest

from pytest_relgate._protocol import events
from relgate.verdict import outcomes
from relgate.verdict.model import TryKind
from unit.builders import EAST, WEST, a_job, a_plan, a_report, a_suite, a_try, node_id, required
from unit.journals import ENVIRONMENT, FINISHED, a_config, ended, history_of, phase, ran, started

PASSED, FAILED = phase("call"), phase("call", "failed", "boom")
THROTTLED = phase("call", "failed", "throttled", infra_error=True)
NO_CAPACITY = a_job(status="Failed", reason="CapacityError: none left")


def judge_attempt(*attempt_events):
    return outcomes.of_attempt(history_of(started("test_a"), *attempt_events).attempts["1"])


@pytest.mark.parametrize(
    ("attempt_events", "outcome", "message"),
    [
        pytest.param([phase("setup"), PASSED, phase("teardown")], "passed", "", id="pass"),
        pytest.param([FAILED], "failed", "boom", id="failure"),
        pytest.param([phase("setup", "failed", "no data")], "failed", "no data", id="error in setup"),
        pytest.param([PASSED, phase("teardown", "failed", "late")], "failed", "late", id="error in teardown"),
        pytest.param([phase("setup", "skipped", "not today")], "skipped", "not today", id="skip"),
        pytest.param([phase("setup"), phase("teardown")], "missing", "", id="never called"),
        pytest.param([THROTTLED], "infra", "throttled", id="infrastructure error"),
        pytest.param([THROTTLED, phase("teardown", "failed", "late")], "failed", "late", id="both"),
        pytest.param([events.AttemptCrashed("1", "it died")], "failed", "it died", id="crash"),
    ],
)
def test_an_attempt_is_judged_by_its_phases(attempt_events, outcome, message):
    assert judge_attempt(*attempt_events)[:2] == (outcome, message)


@pytest.mark.parametrize(
    ("job", "outcome", "message"),
    [
        (a_job(), "passed", ""),
        (a_job(status="Failed", reason="AlgorithmError: as the test expects"), "passed", ""),
        (a_job(status="Stopped", stopped_by="test"), "passed", ""),
        (a_job(status="Stopped"), "failed", "The job job-1 was stopped from outside the test."),
        (
            a_job(secondary_status="MaxRuntimeExceeded"),
            "failed",
            "The job job-1 was stopped at its MaxRuntime.",
        ),
        (a_job(kind="tuning"), "failed", "No trial of the tuning job job-1 gave the objective."),
        (a_job(kind="tuning", objectives=1), "passed", ""),
        (a_job(status="Stopped", stopped_by="budget"), "missing", "its job was stopped by the run's budget"),
        (NO_CAPACITY, "infra", "CapacityError: none left"),
    ],
)
def test_a_job_can_overrule_a_test_that_pytest_passed(job, outcome, message):
    assert judge_attempt(job, PASSED)[:2] == (outcome, message)


def test_a_failure_is_not_the_candidates_if_no_job_got_capacity():
    judgement = judge_attempt(NO_CAPACITY, FAILED)
    assert (judgement.outcome, judgement.transient) == ("infra", True)


def test_a_failure_stands_if_one_of_its_jobs_did_run():
    assert judge_attempt(NO_CAPACITY, a_job("job-2"), FAILED).outcome == "failed"


def test_a_lost_job_that_the_test_has_not_seen_does_not_excuse_its_failure():
    running, other = a_job(status="InProgress"), a_job("job-2")
    lost = dataclasses.replace(NO_CAPACITY, at=200)
    assert judge_attempt(running, other, FAILED, lost).outcome == "failed"
    assert judge_attempt(running, other, lost, FAILED).outcome == "infra"
    assert judge_attempt(running, FAILED, lost).outcome == "infra"


@pytest.mark.parametrize(
    ("jobs", "is_lacking"),
    [
        pytest.param([NO_CAPACITY], True, id="only a lost job"),
        pytest.param([a_job("job-2", created=1), NO_CAPACITY], True, id="after another one"),
        pytest.param([NO_CAPACITY, a_job("job-2", status="Requested", created=200)], True, id="unanswered"),
        pytest.param([NO_CAPACITY, a_job("job-2", created=200)], False, id="it was replaced"),
        pytest.param([a_job("job-2", status="Failed", created=1), NO_CAPACITY], False, id="a real failure"),
        pytest.param([a_job()], False, id="no lost job"),
    ],
)
def test_a_test_lacks_a_lost_job_until_another_has_been_accepted(jobs, is_lacking):
    why = outcomes.why_job_is_lacking(history_of(started("test_a"), *jobs).attempts["1"])
    assert why == (NO_CAPACITY.reason if is_lacking else "")


def test_a_job_that_has_only_waited_for_the_quota_of_a_lost_one_does_not_replace_it():
    assert judge_attempt(NO_CAPACITY, a_job("job-2", requested=90, created=110), FAILED).outcome == "infra"


def test_a_denial_explains_a_job_only_if_it_is_the_scripts_last_error():
    denied = "ClientError: An error occurred (403) when calling the HeadObject operation: Forbidden"
    reason = f"AlgorithmError: Traceback (most recent call last):\n{denied}\n"
    outcome, message, *_ = judge_attempt(a_job(status="Failed", reason=reason), FAILED)
    assert (outcome, message.endswith("HeadObject operation: Forbidden")) == ("infra", True)
    reason += "During handling of the above exception, another exception occurred:\nKeyError: 'x'"
    assert judge_attempt(a_job(status="Failed", reason=reason), FAILED).outcome == "failed"


def test_the_pending_time_of_a_fixtures_job_is_off_the_clock_of_the_test_that_it_holds_up():
    job = a_job(fixture="trained#1", status="InProgress", pending=5)
    later = [started("test_b", attempt="2"), events.FixturesUsed("2", ["trained#1"])]
    history = history_of(started("test_a"), job, ended(), *later, dataclasses.replace(job, pending=16))
    assert history.attempts["2"].waited(0) == 11


def test_a_failed_teardown_of_a_wider_fixture_is_named_before_the_tests_failure():
    assert judge_attempt(FAILED, phase("fixture teardown", "failed", "leak")).message == "leak"


def judge_launch(*journal_events, planned=("test_a",), **config):
    return outcomes.of_launch(history_of(*journal_events), a_config(*planned, **config))


def test_a_pass_counts_only_once_its_attempt_has_ended():
    [unfinished] = judge_launch(started("test_a"), PASSED, events.ShardAborted("Ctrl-C"))
    [finished] = judge_launch(started("test_a"), PASSED, ended())
    assert (unfinished.outcome, unfinished.message) == ("missing", "Ctrl-C")
    assert (finished.outcome, finished.seconds) == ("passed", 10)


def test_a_failure_stands_even_if_its_attempt_never_ended():
    [tried] = judge_launch(started("test_a"), FAILED, events.ShardAborted("Ctrl-C"))
    assert (tried.outcome, tried.message) == ("failed", "boom")


def test_invalidating_a_launch_takes_its_passes_and_leaves_its_failures():
    tries = judge_launch(
        *ran("test_a"), *ran("test_b", "failed", "boom"), events.ResultsInvalidated("edited")
    )
    assert [(tried.outcome, tried.message) for tried in tries] == [("missing", "edited"), ("failed", "boom")]


@pytest.mark.parametrize(
    ("journal_events", "why"),
    [
        ([], "pytest ended without running it"),
        ([events.SessionCutShort("pytest stopped early")], "pytest stopped early"),
        ([events.Deselected(node_id("test_a"), by_command_line=False)], "pytest deselected it"),
        ([events.Deselected(node_id("test_a"), by_command_line=True)], "the command line left it out"),
        ([events.CollectionProblem("test_demo.py", True, "no torch")], "skipped during collection: no torch"),
        ([ENVIRONMENT, FINISHED], "it was not collected"),
    ],
)
def test_a_planned_test_that_never_started_is_missing_with_the_cause(journal_events, why):
    [tried] = judge_launch(*journal_events)
    assert tried.outcome == "missing"
    assert why in tried.message


def test_an_error_in_collection_fails_the_module_and_leaves_its_tests_missing():
    module, test = judge_launch(events.CollectionProblem("test_demo.py", False, "ImportError"))
    assert (module.test, module.outcome, module.kind) == ("test_demo.py", "failed", TryKind.COLLECTION)
    assert (test.outcome, test.message) == (
        "missing",
        "test_demo.py gave an error during collection: ImportError",
    )


def test_a_collected_test_that_no_inventory_lists_is_missing_if_it_never_started():
    collection = events.CollectionFinished("gw0", WEST, [node_id("test_a"), node_id("test_new")], [])
    tries = judge_launch(collection, *ran("test_a"))
    assert [(tried.test, tried.outcome) for tried in tries[1:]] == [(node_id("test_new"), "missing")]


@pytest.mark.parametrize(("sequences", "outcome"), [([[0, 1]], "infra"), ([], "failed")])
def test_an_infrastructure_error_explains_later_failures_only_in_its_class(sequences, outcome):
    collection = events.CollectionFinished("gw0", WEST, [node_id("test_a"), node_id("test_b")], [], sequences)
    tries = judge_launch(collection, *ran("test_a", "failed", infra_error=True), *ran("test_b", "failed"))
    assert [tried.outcome for tried in tries] == ["infra", outcome]


def test_a_failure_after_the_last_test_has_a_result_of_its_own():
    teardown = [started(""), phase("fixture teardown", "failed", "leak"), ended()]
    test, session = judge_launch(*ran("test_a"), *teardown)
    assert test.outcome == "passed"
    assert (session.test, session.outcome, session.fixture_teardown) == ("(session teardown)", "failed", True)


def test_a_job_left_running_outside_any_test_is_reported():
    job = a_job(attempt="gw0", status="InProgress")
    [tried] = judge_launch(job, planned=())
    assert (tried.test, tried.outcome, tried.jobs) == ("(outside any test)", "missing", [job])


def settle(plan, *reports, damaged=None):
    [result], _ = outcomes.of_run(plan, [*reports], damaged or {})
    return result


@pytest.mark.parametrize(
    ("retries", "tries", "outcome"),
    [
        (1, "failed passed", "flaky"),
        (0, "failed passed", "failed"),
        (1, "failed failed passed", "failed"),
        (2, "failed failed passed", "flaky"),
        (1, "passed failed", "failed"),
        (1, "failed infra", "failed"),
        (1, "failed skipped", "failed"),
        (0, "infra passed", "passed"),
        (0, "passed missing", "passed"),
        (0, "infra missing", "infra"),
    ],
)
def test_the_tries_of_a_test_settle_into_one_outcome(retries, tries, outcome):
    plan = a_plan("test_a", suite=a_suite(retries=retries))
    reports = [
        a_report(plan, a_try("test_a", word), number=number) for number, word in enumerate(tries.split())
    ]
    assert settle(plan, *reports).outcome == outcome


def test_a_resume_cannot_turn_a_failure_into_a_pass():
    plan = a_plan("test_a", suite=a_suite(retries=5))
    resumed = a_report(plan, a_try("test_a"), number=2, command_id="resume")
    assert settle(plan, a_report(plan, a_try("test_a", "failed")), resumed).outcome == "failed"


def test_a_retry_cannot_excuse_the_teardown_of_a_wider_fixture():
    plan = a_plan("test_a", suite=a_suite(retries=5))
    first = a_report(plan, a_try("test_a", "failed", fixture_teardown=True))
    assert settle(plan, first, a_report(plan, a_try("test_a"), number=2)).outcome == "failed"


def test_a_test_that_failed_over_has_one_result_in_the_region_where_it_passed():
    plan = a_plan("test_a", suite=a_suite("any"), regions=[WEST, EAST])
    result = settle(plan, a_report(plan, a_try("test_a", "infra"), a_try("test_a", region=EAST)))
    assert (result.outcome, result.region, len(result.detail.tries)) == ("passed", EAST, 2)


def test_a_test_that_applies_nowhere_is_not_missing():
    result = settle(a_plan(required("test_a", regions=[], why_not="needs a GPU")))
    assert (result.outcome, result.detail.message) == ("not_applicable", "needs a GPU")


def test_a_test_without_a_report_says_what_became_of_its_shard():
    plan = a_plan("test_a")
    assert settle(plan).detail.message == "there is no report from the shard demo.py39.us-west-2"
    assert settle(plan, damaged={"demo.py39.1": "it is cut short"}).detail.message == "it is cut short"


LOST_AT_110 = a_job("lost", status="Failed", reason="CapacityError: none left", ended_at=110)
LOST_TRIAL = a_job("trial", status="Failed", reason="CapacityError: none left", parent="tuning")
TUNING = a_job("tuning", kind="tuning", objectives=1)


@pytest.mark.parametrize(
    ("jobs", "if_passed", "if_failed"),
    [
        pytest.param([LOST_AT_110, a_job(created=111)], "passed", "failed", id="started again"),
        pytest.param([LOST_AT_110, a_job(created=101)], "infra", "infra", id="side by side"),
        pytest.param([a_job(created=90), LOST_AT_110], "infra", "infra", id="the second of two"),
        pytest.param([TUNING, LOST_TRIAL], "passed", "infra", id="one trial"),
        pytest.param(
            [LOST_AT_110, a_job(status="Failed", reason="AlgorithmError")], "infra", "failed", id="both"
        ),
    ],
)
def test_a_job_without_capacity_counts_unless_another_took_its_place(jobs, if_passed, if_failed):
    assert [judge_attempt(*jobs, result).outcome for result in (PASSED, FAILED)] == [if_passed, if_failed]
