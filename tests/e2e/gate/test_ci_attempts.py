"""Running a CI job again never erases a failure, not even one whose upload did not arrive."""

import json

import pytest

from workflow import Workflow

JOB = "demo.py39"


@pytest.fixture
def workflow(repo, tmp_path):
    repo.create("import os\ndef test_a(): assert not os.environ.get('BREAK')").relgate("init", "--workflow")
    return Workflow(repo.commit(), tmp_path / "ci")


def verdict(workflow):
    [path] = workflow.clones["verdict"].root.glob("reports/*/verdict.json")
    found = json.loads(path.read_text())
    return found["decision"], " ".join(found["reasons"])


def fail_and_lose_the_upload(repo, workflow, *only):
    repo.variables["BREAK"], workflow.lost_uploads = "1", {JOB}
    workflow.run(*only)
    repo.variables["BREAK"], workflow.lost_uploads = "", set()


def test_a_pass_does_not_replace_an_attempt_that_was_lost(repo, workflow):
    fail_and_lose_the_upload(repo, workflow)
    decision, reasons = verdict(workflow.run(JOB))
    assert decision == "INCOMPLETE"
    assert f"Nothing has arrived from attempt 1 of the CI job {JOB}" in reasons


def test_an_earlier_pass_does_not_stand_for_an_attempt_that_was_lost(repo, workflow):
    assert verdict(workflow.run())[0] == "GO"
    assert workflow.failed == []
    fail_and_lose_the_upload(repo, workflow, JOB)
    decision, reasons = verdict(workflow)
    assert (decision, "a failure may have been lost" in reasons) == ("INCOMPLETE", True)


def test_an_attempt_that_failed_before_its_tests_can_be_run_again(workflow):
    workflow.break_program("sudo")
    assert verdict(workflow.run())[0] == "INCOMPLETE"
    workflow.break_program("sudo", broken=False)
    assert verdict(workflow.run(JOB))[0] == "GO"


def test_a_tag_runs_on_aws_if_there_is_a_role_and_evidence_is_uploaded_before_the_sweep(
    repo, serve, tmp_path
):
    more = '[suites.cloud]\nenvs = ["py39", "py38"]\nregions = "any"\npath = "suites/demo"\n'
    more += '[quotas]\n"ml.c5.xlarge" = 1'
    repo.create("def test_a(instance_type): pass", more=more).relgate("init", "--workflow")
    serve()
    workflow = Workflow(
        repo.commit(), tmp_path / "ci", vars_AWS_ROLE_ARN="arn:aws:iam::123456789012:role/ci"
    ).run()
    assert verdict(workflow)[0] == "GO"
    assert "The run was against a stand-in for AWS" in workflow.output
    assert workflow.matrix_of == {JOB: "shard", "cloud.py39": "limited-shard", "cloud.py38": "limited-shard"}
    steps = [step for name, step in workflow.steps if name == JOB and ("upload" in step or "sweep" in step)]
    assert ["upload" in step for step in steps] == [True, False]
