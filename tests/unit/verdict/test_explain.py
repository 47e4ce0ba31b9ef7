"""The reasons and notices of a verdict, and the command that it says to type next."""

import pytest

from relgate.candidate import Candidate, Wheel
from relgate.config import VenvRole
from relgate.plan.model import Options
from relgate.verdict.model import NOT_COLLECTED, TryKind
from unit.builders import (
    EAST,
    ON_AWS,
    WEST,
    a_job,
    a_plan,
    a_report,
    a_suite,
    a_try,
    a_waiver,
    judge,
    judge_reports,
)


def failing(*names, **plan_fields):
    return judge(a_plan(*names, **plan_fields), *(a_try(name, "failed", f"{name} broke") for name in names))


def test_failures_with_one_cause_share_a_sentence_whatever_their_jobs_are_called():
    names = [f"test_{letter}" for letter in "abcd"]
    tries = [a_try(name, "failed", f"job-{name} died", jobs=[a_job(f"job-{name}")]) for name in names]
    assert judge(a_plan(*names), *tries).reasons == [
        "4 tests failed: test_a, test_b, test_c and 1 more (demo, py39, us-west-2): … died."
    ]


def test_failures_are_named_before_what_is_only_lacking():
    tries = (
        a_try("test_a", "skipped", "later"),
        a_try("test_b", "infra", "busy"),
        a_try("test_c", "failed", "boom"),
    )
    assert judge(a_plan("test_a", "test_b", "test_c"), *tries).reasons == [
        "test_c failed (demo, py39, us-west-2): boom.",
        "test_b hit an infrastructure error (demo, py39, us-west-2): busy.",
        "test_a was skipped (demo, py39, us-west-2): later.",
    ]


def test_after_twelve_causes_the_rest_are_counted():
    reasons = failing(*(f"test_{number}" for number in range(15))).reasons
    assert reasons[12:] == ["3 more failed; the report lists them."]


def test_a_go_counts_what_did_not_simply_pass():
    plan = a_plan("test_a", "test_b", "test_c", suite=a_suite(retries=1, allow_skips={"test_c": "by design"}))
    tries = a_try("test_a", "failed"), a_try("test_a"), a_try("test_b", "failed"), a_try("test_c", "skipped")
    reason = judge(plan, *tries, waivers=[a_waiver("test_b")]).reasons[0]
    assert reason.startswith(
        "1 test passed (1 only on a retry), with another 1 waived and 1 skipped as allowed"
    )


@pytest.mark.parametrize(
    ("options", "endpoint", "caveats"),
    [
        (Options(), "", ["This run was local: its jobs trained on this machine, not on SageMaker."]),
        (ON_AWS, "http://localhost", ["This run was not on real AWS: http://localhost stood in for it."]),
        (ON_AWS, "", []),
    ],
)
def test_a_go_says_so_if_it_was_not_on_real_aws(options, endpoint, caveats):
    verdict = judge(a_plan("test_a", options=options, endpoint=endpoint), a_try("test_a"), endpoint=endpoint)
    assert (verdict.decision, verdict.reasons[1:], verdict.real_aws) == ("GO", caveats, not caveats)


def test_a_warning_that_a_test_cannot_fail_is_a_notice():
    verdict = judge(
        a_plan("test_a"), a_try("test_a", warnings=["it returned False"]), warnings=["always true"]
    )
    assert verdict.decision == "GO"
    assert verdict.notices == [
        "pytest warned: always true",
        "pytest warned about test_a (demo): it returned False",
    ]


@pytest.mark.parametrize(
    ("names", "selection"),
    [
        (["test_a"], " -k test_a"),
        (["test_a", "test_b[1-x]"], " -k 'test_a or test_b[1-x]'"),
        (["test_a[with space]"], " -k test_a"),
        ([f"test_{number}" for number in range(11)], ""),
    ],
)
def test_the_next_command_repeats_the_failures_as_far_as_k_can_name_them(names, selection):
    assert failing(*names).next_command == f"nox -s demo -- --env py39 --region us-west-2{selection}"


def test_the_next_command_names_only_the_region_that_failed_and_keeps_the_options():
    plan = a_plan("test_a", regions=[WEST, EAST], options=Options(values={"tag": "a b"}))
    verdict = judge(plan, a_try("test_a"), a_try("test_a", "failed", region=EAST))
    assert verdict.next_command == "nox -s demo -- --env py39 --region us-east-1 -k test_a --set 'tag=a b'"


def test_the_next_command_leaves_out_a_wheel_of_the_other_sdk_version():
    wheels = [
        Wheel(file=f"{env}.whl", sha256=env, package="sagemaker", version="1", role=VenvRole.SDK, envs=[env])
        for env in ("py39", "py312")
    ]
    options = Options(sdk=["dist/py39.whl", "dist/py312.whl"])
    verdict = failing("test_a", options=options, candidate=Candidate(wheels=wheels))
    assert verdict.next_command.endswith("-k test_a --sdk dist/py39.whl --allow-unexercised")


def test_an_error_in_collection_is_repeated_without_k():
    error = a_try("test_demo.py", "failed", region="", kind=TryKind.COLLECTION)
    assert judge(a_plan("test_a"), error).next_command == "nox -s demo -- --env py39"


def test_missing_results_call_for_a_resume():
    assert judge(a_plan("test_a", "test_b"), a_try("test_a")).next_command == "nox -s release -- --resume"


def test_a_deleted_test_calls_for_a_new_run():
    verdict = judge(a_plan("test_a", "test_b"), a_try("test_a"), a_try("test_b", "missing", NOT_COLLECTED))
    assert verdict.next_command == "nox -s release"


def test_what_a_resume_cannot_fix_calls_for_a_new_run():
    plan = a_plan("test_a", options=ON_AWS, obstacles=["There is no such image."])
    for outcome in ("passed", "missing"):
        assert judge(plan, a_try("test_a", outcome)).next_command == "nox -s release -- --backend aws"


@pytest.mark.parametrize(
    ("retries", "later", "why"),
    [
        (1, ["infra"], "The retry hit an infrastructure error: no quota."),
        (1, [], "The shard ended before the retry."),
        (2, ["failed", "missing"], "The retry has no result: no quota."),
        (1, ["missing", "infra"], "The retry hit an infrastructure error: no quota."),
        (1, ["failed"], ""),
        (1, ["passed"], ""),
        (0, [], ""),
    ],
)
def test_a_notice_says_why_a_failed_test_did_not_get_all_of_its_retries(retries, later, why):
    tries = [a_try("test_a", "failed"), *(a_try("test_a", outcome, "no quota") for outcome in later)]
    verdict = judge(a_plan("test_a", suite=a_suite(retries=retries)), *tries)
    assert verdict.notices == ([f"test_a did not get every retry that is allowed. {why}"] if why else [])


@pytest.mark.parametrize("resumed", [["failed", "passed"], ["infra"]])
def test_the_tries_of_a_resume_are_not_the_retries_of_an_earlier_failure(resumed):
    plan = a_plan("test_a", suite=a_suite(retries=1))
    later = a_report(plan, *(a_try("test_a", word) for word in resumed), number=2, command_id="resume")
    [notice] = judge_reports(plan, a_report(plan, a_try("test_a", "failed")), later).notices
    assert notice.endswith("The shard ended before the retry.")
