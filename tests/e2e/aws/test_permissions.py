"""`relgate serve` enforces IAM policies, and the shipped ones are enough for a run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from relgate.backends.local.settings import ACCOUNT
from relgate.iam import reading
from relgate.iam.policies import as_list
from server import Server

SHIPPED = reading.from_template(reading.TEMPLATE, ACCOUNT)
USES_THE_SDK = """
import pytest
from sagemaker.estimator import Estimator
from pytest_relgate.artifacts import model_of
from pytest_relgate.jobs import logs_of

SCRIPT = '''
import boto3, os
open("/opt/ml/model/done", "w")
print("trained")
if os.environ["SM_HP_CALL"] == "yes":
    boto3.client("s3").get_bucket_location(Bucket=os.environ["SM_HP_BUCKET"])
'''

@pytest.fixture
def fit(image_uri, role, tmp_path):
    def run(session, instance_type, call):
        (tmp_path / "train.py").write_text(SCRIPT)
        estimator = Estimator(
            image_uri, role, 1, instance_type, entry_point=str(tmp_path / "train.py"),
            sagemaker_session=session, hyperparameters={"call": call, "bucket": session.default_bucket()},
            environment={"S3_ENDPOINT_URL": "http://127.0.0.1:9"},  # An older SDK names the account's S3.
        )
        estimator.fit(session.upload_data(str(tmp_path / "train.py")))
        assert "done" in model_of(estimator)
        return estimator
    return run

def test_on_sagemaker(fit, sagemaker_session):
    assert "trained" in logs_of(fit(sagemaker_session, "ml.c5.xlarge", "yes"))["algo-1"]

def test_local_mode(fit, sagemaker_local_session):
    fit(sagemaker_local_session, "local", "no")
"""
ONE_REGION = ("run", "demo", "--backend", "aws", "--region", "us-west-2")


@pytest.fixture
def serve_without(repo, tmp_path):
    """Return a function that serves under the shipped policies, less the statements with these ids."""
    servers = []

    def start(caller=(), role=()):
        options = []
        for name, statements, left_out in (("caller", SHIPPED.caller, caller), ("role", SHIPPED.role, role)):
            kept = [statement for statement in statements if statement["Sid"] not in left_out]
            (tmp_path / name).write_text(json.dumps({"Statement": kept}))
            options += [f"--{name}-policy", tmp_path / name]
        servers.append(Server(repo, options=options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def test_the_template_passes_cfn_lint(repo):
    assert "aws cloudformation deploy" in repo.relgate("init", "--aws").output
    assert [path.name for path in repo.root.rglob("*.*")] == ["relgate.yaml"]
    linter = Path(sys.executable).with_name("cfn-lint")
    done = subprocess.run([linter, "aws/relgate.yaml"], cwd=repo.root, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_sdk_and_its_local_mode_work_under_the_shipped_policies_in_one_bucket(repo):
    repo.create(USES_THE_SDK, regions="any", more='[aws]\nbucket = "sagemaker-relgate-{region}-{account}"')
    server = Server(repo, options=["--policies", reading.TEMPLATE])
    try:
        buckets = [f"sagemaker-relgate-{region}-{ACCOUNT}" for region in ("us-west-2", "us-east-1")]
        where = {"LocationConstraint": "us-west-2"}
        server.client("s3").create_bucket(Bucket=buckets[0], CreateBucketConfiguration=where)
        server.client("s3", "us-east-1").create_bucket(Bucket=buckets[1])
        assert (
            repo.relgate("doctor", "--backend", "aws").output == "Nothing is missing for a release on aws.\n"
        )
        repo.relgate("run", "--backend", "aws").expect("GO", "2 tests passed")
        assert [bucket["Name"] for bucket in server.client("s3").list_buckets()["Buckets"]] == buckets
    finally:
        server.stop()


@pytest.mark.parametrize("sdk", ["2", "3"])
def test_the_starter_runs_an_image_of_aws_under_the_shipped_policies(repo, serve_without, sdk):
    repo.relgate("init", "--sdk", sdk)
    serve_without()
    run = repo.relgate("run", "starter", "--backend", "aws", "--region", "us-west-2").expect("PASS")
    assert run.verdict["results"][0]["jobs"][0]["image"].endswith("/sagemaker-scikit-learn:1.2-1-cpu-py3")


def test_doctor_names_every_action_that_is_missing(repo, serve_without):
    repo.create(regions="any")
    caller, role = (
        [statement for statement in of_one if statement["Sid"] != "CheckPermissions"] for of_one in SHIPPED
    )
    serve_without(*([statement["Sid"] for statement in statements] for statements in (caller, role)))
    doctor = repo.relgate("doctor", "--backend", "aws")
    assert doctor.code == 3
    for subject, statements in (("The caller lacks", caller), ("The role SageMakerRole lacks", role)):
        named = " ".join(line for line in doctor.output.splitlines() if subject in line)
        actions = [action for statement in statements for action in as_list(statement["Action"])]
        assert [action for action in actions if action not in named] == []


def test_doctor_says_so_if_it_may_not_check(repo, serve_without):
    repo.create(regions="any")
    serve_without(caller=["CheckPermissions"])
    assert "not authorized to perform: iam:GetRole" in repo.relgate("doctor", "--backend", "aws").output


def test_no_job_starts_that_could_not_be_stopped(repo, serve_without):
    repo.create(USES_THE_SDK, regions="any")
    server = serve_without(caller=["StopJobs"])
    repo.relgate(*ONE_REGION).expect("INCOMPLETE", "did not start", "sagemaker:StopTrainingJob")
    assert server.jobs() == {}


@pytest.mark.parametrize(
    ("left_out", "action"),
    [
        ({"caller": ["PassExecutionRole"]}, "iam:PassRole"),
        ({"caller": ["ReadLogs"]}, "logs:DescribeLogStreams"),
        ({"role": ["PullImages"]}, "ecr:BatchCheckLayerAvailability"),
        ({"role": ["ListBuckets"]}, "s3:ListBucket"),
        ({"role": ["UseObjects"]}, "s3:GetObject"),
        ({"role": ["WriteLogs"]}, "logs:CreateLogGroup"),
    ],
    ids=str,
)
def test_a_run_that_lacks_a_permission_is_incomplete_and_names_it(repo, serve_without, left_out, action):
    repo.create(USES_THE_SDK, regions="any")
    serve_without(**left_out)
    run = repo.relgate(*ONE_REGION, "-k", "on_sagemaker").expect("INCOMPLETE", action)
    assert run.outcomes() == {"test_on_sagemaker": "infra"}


def test_a_call_that_the_script_is_denied_does_not_blame_the_candidate(repo, tmp_path):
    repo.create(USES_THE_SDK, regions="any")
    deny = {"Statement": {"Effect": "Deny", "Action": "s3:GetBucketLocation", "Resource": "*"}}
    (tmp_path / "deny.json").write_text(json.dumps(deny))
    server = Server(repo, options=["--policies", reading.TEMPLATE, "--role-policy", tmp_path / "deny.json"])
    try:
        repo.relgate(*ONE_REGION, "-k", "on_sagemaker").expect("INCOMPLETE", "s3:GetBucketLocation")
    finally:
        server.stop()


def test_a_program_that_the_gate_cannot_watch_starts_no_job(repo, serve_without):
    repo.create(regions="any")
    client = serve_without().client()
    with pytest.raises(client.exceptions.ClientError, match="perform: sagemaker:CreateTrainingJob"):
        client.create_training_job(
            TrainingJobName="untagged",
            RoleArn=f"arn:aws:iam::{ACCOUNT}:role/SageMakerRole",
            OutputDataConfig={"S3OutputPath": "s3://bucket/out"},
        )
