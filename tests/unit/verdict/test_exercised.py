"""A candidate counts as tested only where a passing test was seen to use it."""

import msgspec
import pytest
from msgspec.structs import replace

from relgate.candidate import Candidate, Image, Wheel
from relgate.config import CandidateConfig, GateConfig, VenvRole
from relgate.envs.import_log import Import
from unit.builders import ON_AWS, RAN_LOCALLY, WEST, a_job, a_plan, a_suite, a_try, a_waiver, judge

WHEEL = Wheel(
    file="k.whl", sha256="abc", package="k", version="1", role=VenvRole.RUNTIME, envs=["py39"], modules=["k"]
)
IMAGE = Image(name="repo:new", digest="sha256:new", named={WEST: "repo:new"}, uris={WEST: "repo@sha256:new"})
OWN, OTHER = Import("abc", "k", "/venv/k.py", True), Import("abc", "k", "/src/k.py", False)
INSTALLED = RAN_LOCALLY | {"wheels": ["abc"]}
IMPORTED_BY_TESTS = {"wheels": ["abc"], "packages": {"boto3": "1.0", "k": "1"}, "imports": [OWN]}
PLAN = a_plan("test_a", candidate=Candidate(wheels=[WHEEL]))


def job_that_imported(*imports):
    return a_job(ran=INSTALLED | {"imports": msgspec.to_builtins(imports)})


def test_a_wheel_that_was_installed_but_not_imported_blocks():
    verdict = judge(PLAN, a_try("test_a", jobs=[job_that_imported()], runtimes=[INSTALLED]))
    assert (verdict.decision, verdict.exercised[0].suites) == ("INCOMPLETE", [])
    assert verdict.reasons[0].startswith(
        "No passing test exercised the wheel k.whl in py39. Have a job or a command"
    )


def test_an_import_by_a_job_or_by_a_command_exercises_the_wheel():
    for verdict in (
        judge(PLAN, a_try("test_a", jobs=[job_that_imported(OWN)])),
        judge(PLAN, a_try("test_a", runtimes=[INSTALLED]), imports=[OWN]),
    ):
        assert (verdict.decision, verdict.exercised[0].suites) == ("GO", ["demo"])


def test_the_job_or_command_of_a_waived_failure_exercises_nothing():
    plan = a_plan("test_a", "test_b", candidate=PLAN.candidate)
    tries = a_try("test_a"), a_try("test_b", "failed", jobs=[job_that_imported(OWN)])
    assert judge(plan, *tries, waivers=[a_waiver("test_b")]).decision == "INCOMPLETE"
    tries = a_try("test_a"), a_try("test_b", "failed", runtimes=[INSTALLED])
    assert judge(plan, *tries, imports=[OWN], waivers=[a_waiver("test_b")]).decision == "INCOMPLETE"


def test_another_copy_blocks_even_if_the_wheel_was_also_imported():
    verdict = judge(PLAN, a_try("test_a", jobs=[job_that_imported(OTHER)]), imports=[OWN])
    assert verdict.decision == "INCOMPLETE"
    assert "in demo, the job job-1 imported k from /src/k.py" in verdict.reasons[0]
    assert "--resume" not in verdict.next_command


def test_another_copy_in_a_suite_that_does_not_block_is_a_notice():
    plan = a_plan("test_a", suite=a_suite(blocking=False), candidate=PLAN.candidate)
    assert "was shadowed" in judge(plan, a_try("test_a"), imports=[OTHER]).notices[0]


def test_a_run_of_the_first_release_keeps_its_verdict_and_says_what_it_lacks():
    plan = a_plan("test_a", candidate=Candidate(wheels=[replace(WHEEL, modules=[])]))
    assert judge(plan, a_try("test_a", jobs=[a_job()])).decision == "INCOMPLETE"
    for used in ({"jobs": [a_job(ran=INSTALLED)]}, {"runtimes": [INSTALLED]}):
        verdict = judge(plan, a_try("test_a", **used))
        assert verdict.decision == "GO"
        assert "it is not known that k.whl was imported" in verdict.notices[0]


@pytest.mark.parametrize(
    ("status", "steps", "decision"),
    [
        ("Completed", [], "GO"),
        ("Failed", [("Training", "Training image download completed. Training in progress.")], "GO"),
        ("Failed", [("Training", "Downloading the training image")], "INCOMPLETE"),
        ("Stopped", [("Starting", ""), ("Downloading", "Downloading input data")], "INCOMPLETE"),
        ("Refused", [], "INCOMPLETE"),
    ],
)
def test_an_image_counts_only_if_a_job_started_on_it(status, steps, decision):
    transitions = [{"Status": name, "StatusMessage": message} for name, message in steps]
    job = a_job(image="repo@sha256:new")
    job = job.updated(
        **job.changes_in({"TrainingJobStatus": status, "SecondaryStatusTransitions": transitions})
    )
    assert (
        judge(a_plan("test_a", candidate=Candidate(images=[IMAGE])), a_try("test_a", jobs=[job])).decision
        == decision
    )


def test_one_ci_job_need_not_use_the_whole_candidate():
    plan = a_plan("test_a", scope="demo", partial=True, candidate=Candidate(wheels=[WHEEL], images=[IMAGE]))
    assert judge(plan, a_try("test_a")).decision == "PASS"


def plan_on_aws(**settings):
    gate = GateConfig(suites={}, candidate=CandidateConfig(wheels=["*.whl"], **settings))
    candidate = Candidate(wheels=[replace(WHEEL, importable=True)])
    return a_plan("test_a", options=ON_AWS, gate=gate, candidate=candidate)


def test_on_aws_the_tests_own_import_does_not_make_up_for_jobs_whose_imports_are_unknown():
    tried = a_try("test_a", jobs=[a_job(ran={}, why_unobserved="it has no source archive in S3")])
    verdict = judge(plan_on_aws(), tried, **IMPORTED_BY_TESTS)
    assert verdict.decision == "INCOMPLETE"
    assert "Nothing shows that a job of py39 ran k.whl" in verdict.reasons[0]
    assert (
        judge(plan_on_aws(allow_other_versions={"py39": "why"}), tried, **IMPORTED_BY_TESTS).decision == "GO"
    )


def test_on_aws_a_job_that_imported_the_copy_of_its_image_blocks():
    of_image = Import("abc", "k", "/opt/conda/lib/python3.9/site-packages/k.py", False)
    job = a_job(ran={}, imports=msgspec.to_builtins([of_image]))
    verdict = judge(plan_on_aws(), a_try("test_a", jobs=[job]), **IMPORTED_BY_TESTS)
    assert (verdict.decision, "Put candidate_wheel into" in verdict.reasons[0]) == ("INCOMPLETE", True)


def test_the_verdict_says_if_an_image_has_another_python_than_the_env():
    job = a_job(ran={}, imports=msgspec.to_builtins([OWN]), python="3.11")
    verdict = judge(plan_on_aws(), a_try("test_a", jobs=[job]), **IMPORTED_BY_TESTS)
    assert (verdict.decision, verdict.exercised[0].jobs) == ("GO", 1)
    assert "Jobs of py39 ran on their image's Python 3.11, not on 3.9." in verdict.notices
