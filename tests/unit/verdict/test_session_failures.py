"""Launches in which pytest failed although no test's result says why."""

import pytest

from relgate.verdict import session_failures
from unit.builders import (
    EAST,
    WEST,
    a_launch,
    a_plan,
    a_report,
    a_suite,
    a_try,
    a_waiver,
    judge,
    judge_reports,
)

PLAN = a_plan("test_a")
IN_A_PART = a_launch(PLAN, session_failure="status 1")
FINAL = a_launch(PLAN, session_failure="status 1", whole_suite=True, failure_is_final=True)
CLEAN_PART, CLEAN_WHOLE = a_launch(PLAN), a_launch(PLAN, whole_suite=True)


@pytest.mark.parametrize(
    ("launches", "remaining", "another_run_helps"),
    [
        pytest.param([CLEAN_WHOLE], [], False, id="no failure"),
        pytest.param([IN_A_PART], [IN_A_PART], True, id="in a part"),
        pytest.param([IN_A_PART, CLEAN_PART], [IN_A_PART], True, id="then another part"),
        pytest.param([IN_A_PART, CLEAN_WHOLE], [], False, id="then the whole suite"),
        pytest.param([CLEAN_WHOLE, IN_A_PART], [IN_A_PART], True, id="after the whole suite"),
        pytest.param([FINAL, CLEAN_WHOLE], [FINAL], False, id="in the whole suite"),
    ],
)
def test_only_a_later_launch_of_the_whole_suite_settles_a_failure_in_a_part(
    launches, remaining, another_run_helps
):
    assert session_failures.unsettled(launches, failover=False) == remaining
    assert session_failures.need_whole_suite(launches, failover=False) is another_run_helps


def test_another_region_settles_it_only_in_a_suite_that_fails_over():
    launches = [IN_A_PART, a_launch(PLAN, whole_suite=True, regions=[EAST])]
    assert IN_A_PART.regions == [WEST]
    assert session_failures.unsettled(launches, failover=False) == [IN_A_PART]
    assert session_failures.unsettled(launches, failover=True) == []


def test_the_checks_of_a_suite_are_answered_by_a_whole_launch_that_passed_or_failed_for_good():
    interrupted = a_launch(PLAN, whole_suite=True, session_failure="interrupted")
    launches = (CLEAN_WHOLE, FINAL, CLEAN_PART, interrupted)
    assert [session_failures.whole_suite_was_checked([launch]) for launch in launches] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("final", "command"), [(True, "nox -s release"), (False, "nox -s release -- --resume")]
)
def test_it_blocks_whatever_is_waived(final, command):
    launch = {"session_failure": "coverage is too low", "failure_is_final": final}
    verdict = judge(PLAN, a_try("test_a"), waivers=[a_waiver("*")], **launch)
    assert (verdict.decision, verdict.next_command) == ("INCOMPLETE", command)
    assert "coverage is too low. See shards/demo.py39.1/pytest.log." in verdict.reasons[0]


def test_an_infrastructure_error_that_may_be_its_cause_is_the_only_reason():
    verdict = judge(PLAN, a_try("test_a", "infra", "busy"), session_failure="coverage is too low")
    assert verdict.reasons == ["test_a hit an infrastructure error (demo, py39, us-west-2): busy."]


def test_waiving_that_infrastructure_error_brings_the_failure_back():
    tries = a_try("test_a"), a_try("test_b", "infra")
    verdict = judge(PLAN, *tries, waivers=[a_waiver("test_b")], session_failure="coverage is too low")
    assert verdict.decision == "INCOMPLETE"
    assert "coverage is too low" in verdict.reasons[0]


def test_in_a_suite_that_only_informs_it_is_a_notice():
    plan = a_plan("test_a", suites={"demo": a_suite(), "extra": a_suite(blocking=False)})
    extra = a_report(plan, suite="extra", session_failure="status 1")
    verdict = judge_reports(plan, a_report(plan, a_try("test_a")), extra)
    assert verdict.decision == "GO"
    assert verdict.notices[0].startswith("For information only: The suite extra (py39) failed")
