"""What the backend lacks is its own error, and what SageMaker accepts is accepted."""

import pytest
from botocore.exceptions import ClientError

DOWNLOADS = "import urllib.request; urllib.request.urlopen('http://data.invalid/mnist.npz')"
HANDLES_IT = f"try:\n    {DOWNLOADS}\nexcept OSError as error:\n    print(error)\n"
OUTSIDE_BUCKET = "import boto3; boto3.client('s3').{}"


@pytest.mark.parametrize(
    ("script", "fields", "says"),
    [
        (DOWNLOADS, {}, "[local.files]"),
        (HANDLES_IT + "raise RuntimeError('Error downloading mnist')", {}, "[local.files]"),
        (OUTSIDE_BUCKET.format("get_object(Bucket='of-aws', Key='data')"), {}, "[local.s3]"),
        (OUTSIDE_BUCKET.format("download_file('of-aws', 'data', '/tmp/data')"), {}, "[local.s3]"),
        ("report()", {"OutputDataConfig": {"S3OutputPath": "s3://of-aws/out"}}, "[local.s3]"),
        ("import boto3; boto3.client('ssm').get_parameter(Name='/aws/service/a')", {}, "--backend aws"),
        ("", {"hosts": 2, "settings": {"sagemaker_mpi_enabled": True}}, "MPI"),
    ],
    ids=["download", "download in a library", "get", "head", "output", "service", "mpi"],
)
def test_a_job_that_needs_what_is_not_here_is_not_blamed(cloud, script, fields, says):
    reason = cloud.run(script, **fields)["FailureReason"]
    assert (reason.partition(":")[0], says in reason) == ("LocalBackendError", True), reason


@pytest.mark.parametrize(
    "script",
    [
        HANDLES_IT + "raise ValueError('not a digit')",
        OUTSIDE_BUCKET.format("download_file('bucket', 'absent', '/tmp/a')"),
    ],
    ids=["handled download", "missing key"],
)
def test_a_job_that_would_fail_on_sagemaker_too_is_blamed(cloud, script):
    assert cloud.run(script)["FailureReason"].startswith("AlgorithmError: ")


def test_a_job_gets_its_own_copy_of_the_files_that_it_would_download(start_cloud, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/mnist.npz").write_text("digits")
    cloud = start_cloud(
        files={"~/.keras/datasets/mnist.npz": tmp_path / "data/mnist.npz", "/data": tmp_path / "data"}
    )
    script = """
        paths = [pathlib.Path.home() / ".keras/datasets/mnist.npz", pathlib.Path("/data/mnist.npz")]
        report(found=[path.read_text() for path in paths])
        [path.write_text("changed") for path in paths]
    """
    assert cloud.reports(cloud.run(script))["algo-1"]["found"] == ["digits", "digits"]
    assert (tmp_path / "data/mnist.npz").read_text() == "digits"


def test_checkpoints_can_be_anywhere_and_retries_can_have_a_max_wait_time(cloud):
    cloud.put("anywhere/old", "1")
    job = cloud.run(
        "os.rename('/test/ckpt/old', '/test/ckpt/new')",
        CheckpointConfig={"S3Uri": "s3://bucket/anywhere", "LocalPath": "/test/ckpt"},
        StoppingCondition={"MaxRuntimeInSeconds": 300, "MaxWaitTimeInSeconds": 600},
        RetryStrategy={"MaximumRetryAttempts": 2},
    )
    assert (job["TrainingJobStatus"], cloud.keys("anywhere/")) == ("Completed", ["new"])


def test_the_start_of_a_long_failure_file_is_kept(cloud):
    job = cloud.run(
        "pathlib.Path('/opt/ml/output/failure').write_text('start' + '-' * 1992 + 'end'); sys.exit(1)"
    )
    assert job["FailureReason"] == ("AlgorithmError: start" + "-" * 1024)[:1024]


@pytest.mark.parametrize(
    ("service", "call"),
    [
        (
            "iam",
            lambda client: client.simulate_custom_policy(
                PolicyInputList=["{}"], ActionNames=["s3:GetObject"]
            ),
        ),
        ("logs", lambda client: client.list_anomalies()),
        ("ec2", lambda client: client.describe_vpcs()),
        ("ssm", lambda client: client.get_parameter(Name="/of/the/team")),
    ],
)
def test_an_action_that_is_not_served_is_refused_in_the_services_own_shape(cloud, service, call):
    with pytest.raises(ClientError, match=r"\(LocalBackendError\).*--backend aws"):
        call(cloud.client(service))
