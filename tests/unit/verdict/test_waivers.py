"""What a waiver or an allowed skip excuses, and what nothing can."""

from datetime import timedelta

import pytest

from relgate.config import BackendName
from relgate.verdict.model import TryKind
from unit.builders import EAST, TODAY, a_plan, a_suite, a_try, a_waiver, judge

PLAN = a_plan("test_a", "test_b")
FAILURE = a_try("test_b", "failed", "KeyError: 'x'")


def waive(tried, *waivers, plan=PLAN):
    return judge(plan, a_try("test_a"), tried, waivers=waivers)


@pytest.mark.parametrize("outcome", ["failed", "skipped", "infra"])
def test_a_waiver_keeps_the_outcome_that_it_excuses(outcome):
    waiver = a_waiver("test_b")
    verdict = waive(a_try("test_b", outcome, "the cause"), waiver)
    result = verdict.results[1]
    assert (verdict.decision, verdict.waivers, verdict.notices) == ("GO", [waiver], [])
    assert (result.outcome, result.detail.excused, result.detail.message) == ("waived", outcome, "the cause")


@pytest.mark.parametrize(
    ("tried", "decision"),
    [
        pytest.param(a_try("test_b", "missing"), "INCOMPLETE", id="no result"),
        pytest.param(a_try("test_b", "failed", fixture_teardown=True), "NO-GO", id="wider fixture"),
        pytest.param(a_try("test_demo.py", "failed", kind=TryKind.COLLECTION), "NO-GO", id="collection"),
    ],
)
def test_some_results_cannot_be_waived(tried, decision):
    verdict = waive(tried, a_waiver("*"))
    assert (verdict.decision, verdict.waivers) == (decision, [])


@pytest.mark.parametrize(
    ("name", "matching", "other"),
    [
        ("suite", " Demo", "extra"),
        ("env", "py39", "py38"),
        ("region", "us-west-2", EAST),
        ("backend", BackendName.LOCAL, BackendName.AWS),
        ("message", "KeyError", "ValueError"),
    ],
)
def test_each_condition_of_a_waiver_must_match(name, matching, other):
    assert waive(FAILURE, a_waiver("test_b", **{name: matching})).decision == "GO"
    assert waive(FAILURE, a_waiver("test_b", **{name: other})).decision == "NO-GO"


def test_a_waiver_for_one_message_does_not_hide_a_second_failure():
    twice = a_try("test_b", "failed", "KeyError", also=["OSError in the teardown"])
    first, second = a_waiver("test_b", message="KeyError"), a_waiver("test_b", message="OSError")
    assert waive(twice, first).decision == "NO-GO"
    assert waive(twice, first, second).decision == "GO"


@pytest.mark.parametrize(
    ("test", "days_left", "decision", "remark"),
    [
        ("test_b", 14, "GO", "expires on 2027-01-15"),
        ("test_b", 0, "GO", "expires on 2027-01-01"),
        ("test_b", -1, "NO-GO", "expired on 2026-12-31 and excuses nothing"),
        ("test_c", -1, "NO-GO", "expired on 2026-12-31 and excuses nothing; remove it"),
        ("test_c", 15, "NO-GO", "is unused"),
        ("test_c", 1, "NO-GO", "is unused and expires on 2027-01-02"),
    ],
)
def test_a_waiver_holds_through_its_last_day_and_warns_before(test, days_left, decision, remark):
    verdict = waive(FAILURE, a_waiver(test, expires=TODAY + timedelta(days_left)))
    assert (verdict.decision, verdict.notices) == (decision, [f'The waiver for "{test}" (team) {remark}.'])


def test_waiving_every_test_makes_no_go():
    assert judge(a_plan("test_b"), FAILURE, waivers=[a_waiver("*")]).decision == "INCOMPLETE"


@pytest.mark.parametrize(
    ("pattern", "outcome", "decision", "allowed"),
    [
        ("test_b", "skipped", "GO", "by design"),
        ("test_c", "skipped", "INCOMPLETE", ""),
        ("test_b", "failed", "NO-GO", ""),
    ],
)
def test_an_allowed_skip_excuses_only_a_skip_of_that_test(pattern, outcome, decision, allowed):
    plan = a_plan("test_a", "test_b", suite=a_suite(allow_skips={pattern: "by design"}))
    verdict = waive(a_try("test_b", outcome), plan=plan)
    assert (verdict.decision, verdict.results[1].detail.allowed) == (decision, allowed)
