"""From a plan and its evidence to GO, PASS, NO-GO or INCOMPLETE."""

import pytest

from relgate.verdict.model import Decision, TryKind
from unit.builders import (
    EAST,
    ON_AWS,
    WEST,
    a_job,
    a_plan,
    a_report,
    a_suite,
    a_try,
    judge,
    judge_reports,
    outcomes_of,
    required,
)

PLAN = a_plan("test_a", "test_b")
PASSES = [a_try("test_a"), a_try("test_b")]


def with_informing_suite():
    suites = {"demo": a_suite(), "extra": a_suite(blocking=False)}
    return a_plan("test_a", required("test_x", suite="extra"), suites=suites)


def test_a_release_in_which_every_required_test_passed_is_a_go():
    verdict = judge(PLAN, *PASSES)
    assert verdict.decision is Decision.GO
    assert verdict.reasons[0] == "2 tests passed, and nothing that is required is missing."
    assert (verdict.run_id, verdict.plan_hash, verdict.next_command) == ("run-1", PLAN.hash, "")


def test_the_session_of_one_suite_is_a_pass_and_never_a_go():
    assert judge(a_plan("test_a", scope="demo"), a_try("test_a")).decision is Decision.PASS


@pytest.mark.parametrize(
    ("outcome", "decision", "exit_code"),
    [
        ("passed", "GO", 0),
        ("failed", "NO-GO", 1),
        ("infra", "INCOMPLETE", 3),
        ("skipped", "INCOMPLETE", 3),
        ("missing", "INCOMPLETE", 3),
    ],
)
def test_only_a_failure_blames_the_candidate(outcome, decision, exit_code):
    verdict = judge(PLAN, a_try("test_a"), a_try("test_b", outcome))
    assert (verdict.decision, verdict.decision.exit_code) == (decision, exit_code)


def test_a_required_test_without_a_result_blocks():
    verdict = judge(PLAN, a_try("test_a"))
    assert (verdict.decision, outcomes_of(verdict)) == ("INCOMPLETE", ["passed", "missing"])


def test_a_failure_outweighs_a_missing_result():
    verdict = judge(PLAN, a_try("test_b", "failed"))
    assert verdict.decision == "NO-GO"
    assert {name: count for name, count in verdict.counts.items() if count} == {"failed": 1, "missing": 1}


def test_a_plan_that_requires_nothing_is_not_a_go():
    verdict = judge_reports(a_plan(suites={}))
    assert (verdict.decision, verdict.reasons) == ("INCOMPLETE", ["No required test has passed."])


def test_a_pass_in_one_region_does_not_stand_for_another():
    verdict = judge(a_plan("test_a", regions=[WEST, EAST]), a_try("test_a"))
    assert [(result.region, result.outcome) for result in verdict.results] == [
        (WEST, "passed"),
        (EAST, "missing"),
    ]
    assert verdict.decision == "INCOMPLETE"


def test_a_failure_in_a_suite_that_only_informs_is_a_notice():
    plan = with_informing_suite()
    extra = a_report(plan, a_try("test_x", "failed", "boom"), suite="extra")
    verdict = judge_reports(plan, a_report(plan, a_try("test_a")), extra)
    assert verdict.decision == "GO"
    assert verdict.notices == ["For information only: test_x failed (extra, py39, us-west-2): boom."]


def test_passes_in_a_suite_that_only_informs_make_no_go():
    verdict = judge(a_plan("test_a", suite=a_suite(blocking=False)), a_try("test_a"))
    assert (verdict.decision, verdict.reasons) == ("INCOMPLETE", ["No required test has passed."])


def test_a_test_that_no_inventory_lists_still_counts():
    verdict = judge(PLAN, *PASSES, a_try("test_new", "failed"))
    assert verdict.decision == "NO-GO"
    assert verdict.notices == [
        "Not in the inventory, but counted: test_new. Add them with: relgate inventory"
    ]


def test_a_suite_without_an_inventory_blocks_even_if_its_tests_passed():
    verdict = judge(a_plan(suite=a_suite(without_inventory=["py39"])), a_try("test_a"))
    assert (verdict.decision, verdict.next_command) == ("INCOMPLETE", "relgate inventory demo")


def test_a_release_that_was_narrowed_is_not_a_go():
    verdict = judge(PLAN, *PASSES, narrowed="-k test")
    assert verdict.decision == "INCOMPLETE"
    assert verdict.reasons == ["The release was narrowed by -k test, and GO is for the whole plan only."]


@pytest.mark.parametrize(
    ("scope", "decision", "left_out"), [("release", "INCOMPLETE", 0), ("demo", "PASS", 1)]
)
def test_only_the_session_of_one_suite_may_leave_a_test_out(scope, decision, left_out):
    deselected = a_try("test_b", "missing", kind=TryKind.LEFT_OUT)
    verdict = judge(a_plan("test_a", "test_b", scope=scope), a_try("test_a"), deselected)
    assert (verdict.decision, verdict.left_out) == (decision, left_out)


def test_a_job_that_may_still_be_running_blocks_until_it_is_swept():
    job = a_job(status="InProgress")
    verdict = judge(a_plan("test_a"), a_try("test_a", jobs=[job]))
    assert (verdict.decision, verdict.running_jobs) == ("INCOMPLETE", [job])
    assert verdict.next_command == "relgate sweep run-1"


def test_an_obstacle_in_the_plan_blocks():
    verdict = judge(a_plan("test_a", obstacles=["There is no such image."]), a_try("test_a"))
    assert (verdict.decision, verdict.reasons) == ("INCOMPLETE", ["There is no such image."])


def test_the_cost_names_the_instance_types_without_a_price():
    plan = a_plan("test_a", options=ON_AWS, prices={"ml.c5.xlarge": 2.0})
    job = a_job(ran={}, instances={"ml.c5.xlarge": 2, "ml.p3.2xlarge": 1}, billable_seconds=1800)
    cost = judge(plan, a_try("test_a", jobs=[job])).cost
    assert str(cost) == "1.5 instance-hours, $2.00 without ml.p3.2xlarge"
