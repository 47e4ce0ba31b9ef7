"""Tests what a client sees when a fault is injected."""

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.runtime import QUEUED_HEADER, RuntimeSource
from relgate.backends.local import faults
from relgate.backends.local.launch import LocalServer

# One backend injects all of these faults. Each applies to a different instance type.
TYPES = {
    "no-capacity,region=us-west-2": "ml.c5.2xlarge",
    "quota-zero": "ml.c5.4xlarge",
    "quota-in-use": "ml.c5.9xlarge",
    "type-not-offered": "ml.c5.18xlarge",
    "throttling,after=1,times=2": "ml.m5.large",
    "internal-error": "ml.m5.xlarge",
    "internal-error,http=500": "ml.m5.2xlarge",
    "pending": "ml.m5.4xlarge",
    "pending,seconds=0.1": "ml.m5.12xlarge",
    "stopped-from-outside": "ml.m5.24xlarge",
    "lost-reply": "ml.m4.xlarge",
    "expired-credentials": "ml.m4.2xlarge",
    "debugger-closed": "ml.m4.4xlarge",
}
STARTED = "LocalBackendError"  # A job that does start fails like this, because the runtime is broken.


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    specs = [f"{fault},type={name}" for fault, name in TYPES.items()]
    injected = faults.read([*specs, f"quota,type={TYPES['pending']},limit=2"], None)
    runtimes = {"none": RuntimeSource(["false"])}
    with LocalServer(folder=tmp_path_factory.mktemp("faults"), runtimes=runtimes, faults=injected) as found:
        yield found


@pytest.fixture
def faulty(backend, connect):
    return connect(backend.environment("none"))


def resources_for(fault, count=1):
    return {"ResourceConfig": {"InstanceType": TYPES[fault], "InstanceCount": count, "VolumeSizeInGB": 1}}


def refused(cloud, **fields):
    with pytest.raises(ClientError) as caught:
        cloud.start(**fields)
    return caught.value


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("quota-zero", "ResourceLimitExceeded", "usage' is 0 Instances"),
        ("quota-in-use", "ResourceLimitExceeded", "current utilization of 1 Instances"),
        ("type-not-offered", "ResourceLimitExceeded", "is not available in this region"),
        ("expired-credentials", "ExpiredTokenException", "is expired"),
        ("internal-error,http=500", "InternalFailure", "internal error"),
    ],
)
def test_errors_have_the_codes_and_messages_of_sagemaker(faulty, fault, code, words):
    error = refused(faulty, **resources_for(fault))
    assert (infra_errors.error_code(error), words in str(error)) == (code, True)
    assert infra_errors.is_quota_in_use(infra_errors.error_code(error), str(error)) == (
        fault == "quota-in-use"
    )
    assert error.response["ResponseMetadata"]["HTTPStatusCode"] == (500 if "http" in fault else 400)


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("no-capacity,region=us-west-2", "Failed", "CapacityError"),
        ("internal-error", "Failed", "InternalServerError"),
        ("stopped-from-outside", "Stopped", ""),
        ("pending,seconds=0.1", "Failed", STARTED),
    ],
)
def test_a_fault_decides_how_a_job_ends(faulty, fault, status, reason):
    job = faulty.run(**resources_for(fault))
    assert (job["TrainingJobStatus"], job.get("FailureReason", "").split(":")[0]) == (status, reason)


def test_a_fault_applies_only_in_its_region(faulty):
    faulty.sagemaker = faulty.client("sagemaker", "us-east-1")
    assert faulty.run(**resources_for("no-capacity,region=us-west-2"))["FailureReason"].startswith(STARTED)


def test_after_and_times_count_the_matching_requests(faulty):
    fields = resources_for("throttling,after=1,times=2")
    faulty.start(**fields)
    assert [infra_errors.error_code(refused(faulty, **fields)) for _ in range(2)] == [
        "ThrottlingException"
    ] * 2
    faulty.start(**fields)


def test_a_job_is_created_even_if_the_reply_is_lost(faulty):
    with pytest.raises(ConnectionClosedError):
        faulty.start(TrainingJobName="lost", **resources_for("lost-reply"))
    assert (
        infra_errors.error_code(refused(faulty, TrainingJobName="lost", **resources_for("lost-reply")))
        == "ResourceInUse"
    )


def test_a_closed_debugger_refuses_only_its_fields(faulty):
    for field in ("DebugHookConfig", "ProfilerConfig"):
        error = refused(
            faulty, **resources_for("debugger-closed"), **{field: {"S3OutputPath": "s3://bucket/out"}}
        )
        assert "Debugger is in maintenance mode" in str(error)
    faulty.start(**resources_for("debugger-closed"), ProfilerConfig={"DisableProfiler": True})


def test_a_pending_job_holds_its_quota_until_it_is_stopped(faulty):
    name = faulty.start(**resources_for("pending", 2))
    faulty.wait_until(lambda: faulty.describe(name)["SecondaryStatus"] == "Pending")
    error = refused(faulty, **resources_for("pending"))
    assert infra_errors.is_quota_in_use(infra_errors.error_code(error), str(error))
    faulty.sagemaker.stop_training_job(TrainingJobName=name)
    job = faulty.wait(name)
    assert job["TrainingJobStatus"] == "Stopped"
    assert float(job["ResponseMetadata"]["HTTPHeaders"][QUEUED_HEADER]) == 0
    error = refused(faulty, **resources_for("pending", 3))
    assert "utilization of 0 Instances and a request delta of 3" in str(error)


def test_service_quotas_lists_only_real_quotas(faulty):
    client = faulty.client("service-quotas")
    for operation in (client.list_service_quotas, client.list_aws_default_service_quotas):
        listed = {
            quota["QuotaName"]: quota["Value"] for quota in operation(ServiceCode="sagemaker")["Quotas"]
        }
        assert listed == {f"{TYPES['pending']} for training job usage": 2}


def test_faults_reach_tuning_jobs_and_their_trials(faulty):
    def tune(fault, **limits):
        ranges = {"IntegerParameterRanges": [{"Name": "x", "MinValue": "1", "MaxValue": "9"}]}
        request = faulty.tuning_request("", ranges, max_jobs=9, **limits)
        request["TrainingJobDefinition"] |= resources_for(fault)
        faulty.sagemaker.create_hyper_parameter_tuning_job(**request)
        return faulty.wait_for_tuning(request["HyperParameterTuningJobName"])

    with pytest.raises(ClientError, match="request delta of 3 Instances"):
        tune("pending", parallel=3)
    job = tune("internal-error", parallel=1)
    assert job["FailureReason"].startswith("No training job succeeded after 5 attempts")
    assert job["TrainingJobStatusCounters"]["RetryableError"] == 5


def test_vpc_and_keys_are_echoed(faulty):
    fields = {
        "VpcConfig": {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]},
        "OutputDataConfig": {"S3OutputPath": "s3://bucket/out", "KmsKeyId": "alias/gate"},
    }
    job = faulty.run(**fields)
    assert job["VpcConfig"] == fields["VpcConfig"]
    assert job["OutputDataConfig"] == fields["OutputDataConfig"] | {"CompressionType": "GZIP"}
