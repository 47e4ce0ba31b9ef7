"""What a run leaves uncovered."""

import pytest

from pytest_relgate._protocol.needs import NO_GPU, OTHER_BACKEND
from relgate.config import BackendName, Exclusion
from relgate.verdict.model import Gap
from unit.builders import (
    EAST,
    ON_AWS,
    WEST,
    a_plan,
    a_try,
    a_waiver,
    judge,
    node_id,
    required,
)

NOWHERE = required("test_b", regions=[], why_not="is for the env py38")
NEEDS_GPU = required("test_b", regions=[], why_not=NO_GPU)


def test_a_test_that_applies_nowhere_blocks_the_release():
    verdict = judge(a_plan("test_a", NOWHERE), a_try("test_a"))
    assert verdict.decision == "INCOMPLETE"
    assert verdict.not_covered == [Gap(suite="demo", test=node_id("test_b"), why="is for the env py38")]


def test_a_test_that_applies_in_one_region_of_two_is_covered():
    plan = a_plan("test_a", NOWHERE, required("test_b", EAST), regions=[WEST, EAST])
    verdict = judge(plan, a_try("test_a"), a_try("test_a", region=EAST), a_try("test_b", region=EAST))
    assert (verdict.decision, verdict.not_covered) == ("GO", [])


@pytest.mark.parametrize(
    ("exclusion", "accepted"),
    [
        ({"test": "test_b"}, True),
        ({"test": "test_*", "backend": BackendName.LOCAL}, True),
        ({"test": "test_b", "backend": BackendName.AWS}, False),
        ({"test": "test_b", "suite": "other"}, False),
        ({"test": "test_c"}, False),
        ({}, False),
    ],
)
def test_an_exclusion_accepts_only_the_gap_that_it_names(exclusion, accepted):
    exclusions = [Exclusion(**{"suite": "demo", "reason": "retired", **exclusion})]
    verdict = judge(a_plan("test_a", NOWHERE, exclusions=exclusions), a_try("test_a"))
    expected = ("GO", "retired") if accepted else ("INCOMPLETE", "")
    assert (verdict.decision, verdict.not_covered[0].accepted) == expected


def test_a_missing_gpu_is_accepted_locally_and_the_go_says_so():
    verdict = judge(a_plan("test_a", NEEDS_GPU), a_try("test_a"))
    assert (verdict.decision, verdict.reasons[-1]) == ("GO", "Not covered: test_b (needs a GPU).")


def test_a_missing_gpu_is_not_accepted_on_aws():
    assert judge(a_plan("test_a", NEEDS_GPU, options=ON_AWS), a_try("test_a")).decision == "INCOMPLETE"


def test_a_region_in_which_every_test_was_waived_is_not_covered():
    plan, waiver = a_plan("test_a", regions=[WEST, EAST]), a_waiver("test_a")
    verdict = judge(plan, a_try("test_a"), a_try("test_a", "failed", region=EAST), waivers=[waiver])
    assert verdict.decision == "INCOMPLETE"
    assert verdict.not_covered == [Gap(suite="demo", region=EAST, why="no test passed")]


def test_a_gap_that_a_failure_explains_is_not_a_second_reason():
    verdict = judge(a_plan("test_a"), a_try("test_a", "failed"))
    assert (len(verdict.not_covered), verdict.reasons) == (1, ["test_a failed (demo, py39, us-west-2)."])


@pytest.mark.parametrize(
    ("outcome", "backend", "decision"),
    [
        ("infra", BackendName.LOCAL, "GO"),
        ("skipped", BackendName.LOCAL, "GO"),
        ("failed", BackendName.LOCAL, "NO-GO"),
        ("missing", BackendName.LOCAL, "INCOMPLETE"),
        ("infra", BackendName.AWS, "INCOMPLETE"),
        ("infra", None, "INCOMPLETE"),
    ],
)
def test_an_exclusion_for_this_backend_accepts_a_test_that_could_not_run(outcome, backend, decision):
    exclusions = [Exclusion(suite="demo", test="test_b", backend=backend, reason="It needs AWS.")]
    plan = a_plan("test_a", "test_b", exclusions=exclusions)
    assert judge(plan, a_try("test_a"), a_try("test_b", outcome)).decision == decision


def test_a_test_for_the_other_backend_is_listed_and_needs_no_exclusion():
    for_aws = required("test_b", regions=[], why_not=f"{OTHER_BACKEND} aws")
    verdict = judge(a_plan("test_a", for_aws), a_try("test_a"))
    assert (verdict.decision, [gap.test for gap in verdict.not_covered]) == ("GO", [node_id("test_b")])


@pytest.mark.parametrize(
    ("tried", "decision"),
    [
        (a_try("test_b", "infra"), "GO"),
        (a_try("test_b", "infra", transient=True), "INCOMPLETE"),
        (a_try("test_b", "skipped"), "INCOMPLETE"),
    ],
)
def test_an_exclusion_of_a_whole_suite_accepts_neither_a_skip_nor_a_transient_error(tried, decision):
    exclusions = [Exclusion(suite="demo", backend=BackendName.LOCAL, reason="It needs AWS.")]
    assert (
        judge(a_plan("test_a", "test_b", exclusions=exclusions), a_try("test_a"), tried).decision == decision
    )
