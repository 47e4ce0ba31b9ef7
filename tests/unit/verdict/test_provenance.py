"""A pass counts only if it belongs to the plan, and ran where and on what the plan says."""

import pytest
from msgspec.structs import replace

from relgate.candidate import Candidate, Image, Wheel
from relgate.config import VenvRole
from relgate.verdict import provenance
from relgate.verdict.model import LaunchRecord
from unit.builders import (
    EAST,
    ENV,
    ON_AWS,
    RAN_LOCALLY,
    WEST,
    a_job,
    a_launch,
    a_plan,
    a_report,
    a_suite,
    a_try,
    judge,
    judge_reports,
    outcomes_of,
)

PLAN, AWS_PLAN = a_plan("test_a"), a_plan("test_a", options=ON_AWS)
GREEN = a_report(PLAN, a_try("test_a"), number=2)
IMAGE = Image(name="repo:1", digest="sha256:new", named={WEST: "repo:1"}, uris={WEST: "repo@sha256:new"})
SDK = Wheel(
    file="s.whl", sha256="abc", package="sagemaker", version="2.0+dev", role=VenvRole.SDK, envs=["py39"]
)


def test_a_report_of_another_plan_is_refused_with_the_difference():
    verdict = judge_reports(PLAN, a_report(a_plan("test_a", run_id="run-0"), a_try("test_a")))
    assert (verdict.decision, outcomes_of(verdict)) == ("INCOMPLETE", ["missing"])
    assert "is from another plan, and was refused: its run is run-0, not run-1." in verdict.reasons[1]


def test_of_two_reports_with_one_id_the_failure_is_kept():
    verdict = judge_reports(PLAN, GREEN, a_report(PLAN, a_try("test_a", "failed"), number=2))
    assert verdict.decision == "NO-GO"
    assert "Two different reports claim to be that of demo.py39.2." in verdict.reasons


@pytest.mark.parametrize(
    ("report", "evidence", "why"),
    [
        (GREEN, {"records": [LaunchRecord(launch=a_launch(PLAN))]}, "its folder is gone"),
        (GREEN, {"damaged": {"demo.py39.1": "it is cut short"}}, "it is cut short"),
        (a_report(PLAN, a_try("test_a"), number=2, earlier=["demo.py39.1"]), {}, "its folder is gone"),
    ],
)
def test_a_lost_report_blocks_even_if_a_later_launch_passed(report, evidence, why):
    verdict = judge_reports(PLAN, report, **evidence)
    assert verdict.decision == "INCOMPLETE"
    assert verdict.reasons == [
        f"The report of the shard demo.py39.1 is lost, and it may have held a failure: {why}."
    ]


def test_a_lost_report_that_held_no_failure_can_be_replaced():
    record = LaunchRecord(launch=a_launch(PLAN), closed=True, replaceable=True)
    assert judge_reports(PLAN, GREEN, records=[record]).decision == "GO"


def test_a_lost_report_of_a_suite_that_only_informs_does_not_block():
    plan = a_plan("test_a", suites={"demo": a_suite(), "extra": a_suite(blocking=False)})
    assert (
        judge_reports(plan, a_report(plan, a_try("test_a")), damaged={"extra.py39.1": "gone"}).decision
        == "GO"
    )


def test_a_failure_stands_even_if_it_ran_in_the_wrong_env():
    assert judge(PLAN, a_try("test_a", "failed"), python="3.8.0").decision == "NO-GO"


@pytest.mark.parametrize(
    ("plan", "launch", "mismatch"),
    [
        (PLAN, {}, ""),
        (PLAN, {"packages": {"Boto3": "1.0.0", "extra": "1"}}, ""),
        (PLAN, {"python": "3.90.1"}, "it ran on Python 3.90.1, but the env pins 3.9"),
        (PLAN, {"packages": {}}, "it ran with boto3 absent, but the env pins 1.0"),
        (
            a_plan(envs={"py39": replace(ENV, moved={"boto3": "2.0"})}),
            {},
            "it ran with boto3 1.0, but the env pins 2.0",
        ),
        (a_plan(suite=a_suite(command=True)), {"python": "", "packages": {}}, ""),
        (
            AWS_PLAN,
            {"endpoint": "http://localhost"},
            "it ran against http://localhost, but the plan is for AWS",
        ),
    ],
)
def test_a_launch_must_have_had_the_planned_python_packages_and_endpoint(plan, launch, mismatch):
    assert provenance.launch_mismatch(plan, a_launch(plan, **launch)) == mismatch


@pytest.mark.parametrize(
    ("wheels", "version", "mismatch"),
    [
        (["abc"], "2.0_dev", ""),
        ([], "2.0_dev", "the wheels in its env are not the candidate's"),
        (["abc"], "1.9", "it ran with sagemaker 1.9, but the env pins 2.0+dev"),
    ],
)
def test_a_launch_must_have_had_the_candidate_sdk(wheels, version, mismatch):
    plan = a_plan(candidate=Candidate(wheels=[SDK]))
    launch = a_launch(plan, wheels=wheels, packages={"boto3": "1.0", "sagemaker": version})
    assert provenance.launch_mismatch(plan, launch) == mismatch


@pytest.mark.parametrize(
    ("plan", "job", "mismatch"),
    [
        (PLAN, a_job(), ""),
        (PLAN, a_job(region=EAST), "it is labelled us-west-2, but its job ran in us-east-1"),
        (PLAN, a_job(region=EAST, status="Refused"), ""),
        (PLAN, a_job(ran={}), "it is labelled local, but its job did not run on the local backend"),
        (PLAN, a_job(ran=RAN_LOCALLY | {"python": "3.8.0"}), "its runtime is not the one that the env pins"),
        (AWS_PLAN, a_job(ran={}, endpoint="api.sagemaker.us-west-2.amazonaws.com"), ""),
        (AWS_PLAN, a_job(ran={}, endpoint="localhost"), "it is labelled aws, but its job went to localhost"),
        (AWS_PLAN, a_job(), "it is labelled aws, but its job went to a local backend"),
    ],
)
def test_a_job_must_have_run_in_the_planned_region_backend_and_runtime(plan, job, mismatch):
    assert provenance.try_mismatch(plan, "py39", a_try("test_a", jobs=[job]), None) == mismatch


@pytest.mark.parametrize(
    ("asked_for", "digest", "mismatch"),
    [
        ("repo@sha256:new", "sha256:new", ""),
        ("other:1", "sha256:new", "its job ran other:1, not the candidate image"),
        ("repo@sha256:new", "sha256:old", "its job did not run the candidate image sha256:new"),
    ],
)
def test_a_job_must_have_run_the_candidate_image(asked_for, digest, mismatch):
    tried = a_try("test_a", jobs=[a_job(image=asked_for, ran={"image": digest})])
    assert provenance.try_mismatch(PLAN, "py39", tried, IMAGE) == mismatch


@pytest.mark.parametrize("fields", [{"kind": "endpoint"}, {"kind": "local", "local_task": "serve"}])
def test_a_server_may_run_another_image(fields):
    tried = a_try("test_a", jobs=[a_job(image="for-inference:1", **fields)])
    assert provenance.try_mismatch(PLAN, "py39", tried, IMAGE) == ""
