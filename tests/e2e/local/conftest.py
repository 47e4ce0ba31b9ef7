"""Starts local backends for the tests, and provides a small client that submits scripts through boto3."""

import io
import json
import os
import tarfile
import textwrap
import time
import uuid
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

import boto3
import pytest
from botocore.config import Config

from pytest_relgate._protocol.runtime import RuntimeSource
from relgate.backends.local.launch import LocalServer
from serving import SERVE, Serving, tar_of

PREAMBLE = """\
import json, os, pathlib, signal, socket, subprocess, sys, time
host = os.environ["SM_CURRENT_HOST"]
def report(**seen):
    pathlib.Path(os.environ["SM_MODEL_DIR"], host + ".json").write_text(json.dumps(seen))
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition was still false after 120 s."
        time.sleep(0.05)
    return result


def processes_marked(mark):
    """Return the ids of the running processes that have `mark` in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


class Cloud:
    """A client of one local backend, with shortcuts for starting jobs and reading their results."""

    wait_until = staticmethod(wait_until)
    processes_marked = staticmethod(processes_marked)

    def __init__(self, variables, backend=None):
        self.variables = variables
        self.backend = backend
        self._session = boto3.Session(variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
        self.sagemaker, self.s3 = self.client("sagemaker"), self.client("s3", "us-east-1")

    def client(self, service, region="us-west-2", **options):
        config = Config(proxies={}, parameter_validation=False, retries={"total_max_attempts": 1})
        endpoint = self.variables["AWS_ENDPOINT_URL"]
        return self._session.client(service, region, endpoint_url=endpoint, config=config, **options)

    def put(self, key, body=b""):
        self.s3.create_bucket(Bucket="bucket")
        self.s3.put_object(Bucket="bucket", Key=key, Body=body)
        return f"s3://bucket/{key}"

    def keys(self, prefix):
        listed = self.s3.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
        return [item["Key"].removeprefix(prefix) for item in listed]

    def request(self, script="", *, hosts=1, files=None, program="train.py", settings=None, **fields):
        name = f"job-{uuid.uuid4().hex[:12]}"
        packed = tar_of({"train.py": PREAMBLE + textwrap.dedent(script), **(files or {})})
        source = self.put(f"source/{name}.tar.gz", packed)
        values = {"sagemaker_program": program, "sagemaker_submit_directory": source, **(settings or {})}
        return {
            "TrainingJobName": name,
            "RoleArn": "arn:aws:iam::123456789012:role/SageMakerRole",
            "AlgorithmSpecification": {"TrainingImage": "image", "TrainingInputMode": "File"},
            "HyperParameters": {key: json.dumps(value) for key, value in values.items()},
            "OutputDataConfig": {"S3OutputPath": "s3://bucket/out"},
            "ResourceConfig": {"InstanceType": "ml.c5.xlarge", "InstanceCount": hosts, "VolumeSizeInGB": 1},
            "StoppingCondition": {"MaxRuntimeInSeconds": 300},
            **fields,
        }

    @staticmethod
    def channel(name, uri, **source):
        return {
            "ChannelName": name,
            "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri, **source}},
        }

    def start(self, script="", **options):
        request = self.request(script, **options)
        self.sagemaker.create_training_job(**request)
        return request["TrainingJobName"]

    def describe(self, name):
        return self.sagemaker.describe_training_job(TrainingJobName=name)

    def wait(self, name):
        wait_until(lambda: self.describe(name)["TrainingJobStatus"] not in ("InProgress", "Stopping"))
        return self.describe(name)

    def run(self, script="", **options):
        return self.wait(self.start(script, **options))

    def tuning_request(
        self,
        script,
        ranges,
        *,
        strategy="Random",
        goal="Maximize",
        metric="score",
        max_jobs=2,
        parallel=2,
        **fields,
    ):
        definition = self.request(script)
        definition["StaticHyperParameters"] = definition.pop("HyperParameters")
        definition["AlgorithmSpecification"]["MetricDefinitions"] = [
            {"Name": metric, "Regex": r"score=(\d+)"}
        ]
        return {
            "HyperParameterTuningJobName": definition.pop("TrainingJobName"),
            "HyperParameterTuningJobConfig": {
                "Strategy": strategy,
                "HyperParameterTuningJobObjective": {"Type": goal, "MetricName": "score"},
                "ResourceLimits": {"MaxNumberOfTrainingJobs": max_jobs, "MaxParallelTrainingJobs": parallel},
                "ParameterRanges": ranges,
            },
            "TrainingJobDefinition": definition,
            **fields,
        }

    def tune(self, script, ranges, **options):
        request = self.tuning_request(script, ranges, **options)
        self.sagemaker.create_hyper_parameter_tuning_job(**request)
        return request["HyperParameterTuningJobName"]

    def wait_for_tuning(self, name):
        def ended():
            job = self.sagemaker.describe_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
            return "HyperParameterTuningEndTime" in job and job

        return wait_until(ended)

    def trials(self, name):
        listed = self.sagemaker.list_training_jobs_for_hyper_parameter_tuning_job
        return listed(HyperParameterTuningJobName=name)["TrainingJobSummaries"]

    def read(self, key):
        return self.s3.get_object(Bucket="bucket", Key=key)["Body"].read()

    def log(self, name, group="TrainingJobs"):
        logs, group = self.client("logs"), {"logGroupName": f"/aws/sagemaker/{group}"}
        with suppress(logs.exceptions.ResourceNotFoundException):
            return [
                event["message"]
                for stream in logs.describe_log_streams(**group, logStreamNamePrefix=f"{name}/")["logStreams"]
                for event in logs.get_log_events(**group, logStreamName=stream["logStreamName"])["events"]
            ]
        return []

    def archive(self, job, name="model"):
        key = f"out/{job['TrainingJobName']}/output/{name}.tar.gz"
        body = self.s3.get_object(Bucket="bucket", Key=key)["Body"].read()
        with tarfile.open(fileobj=io.BytesIO(body)) as archive:
            return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}

    def reports(self, job):
        """Return what each host of a completed job passed to `report`."""
        assert job["TrainingJobStatus"] == "Completed", job.get("FailureReason")
        return {name.removesuffix(".json"): json.loads(data) for name, data in self.archive(job).items()}


def open_cloud(stack, folder, runtimes, hosts, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELGATE_HOSTS", hosts)
        patch.setenv("USERS_SECRET", "secret")
        patch.setenv("OPENBLAS_CORETYPE", os.environ.get("OPENBLAS_CORETYPE", "Haswell"))
        backend = LocalServer(
            folder=folder,
            runtimes=runtimes,
            cores=2,
            grace=timedelta(seconds=2),
            **{"serve_commands": {"light": SERVE}} | options,
        )
        stack.enter_context(backend)
    return Cloud(backend.environment("light"), backend)


@pytest.fixture(autouse=True)
def _no_aws_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "RELGATE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session")
def clouds(tmp_path_factory, light_runtime):
    """Start a backend for each kind of host. Its server does no work until a test calls it."""
    runtimes = {
        "light": RuntimeSource(installed=light_runtime),
        "broken": RuntimeSource(["sh", "-c", "echo No compiler. Install gcc. >&2; exit 1"]),
    }
    with ExitStack() as stack:
        yield {
            kind: open_cloud(stack, tmp_path_factory.mktemp(kind) / "a report", runtimes, kind)
            for kind in ("namespaces", "processes")
        }


@pytest.fixture
def cloud(clouds):
    """Return a client of the backend whose hosts run in namespaces."""
    return clouds["namespaces"]


@pytest.fixture
def serving(cloud):
    """Return shortcuts for that backend's endpoints, transform jobs and processing jobs."""
    return Serving(cloud.client)


@pytest.fixture
def process_cloud(clouds):
    """Return a client of the backend whose hosts are plain processes."""
    return clouds["processes"]


@pytest.fixture(params=["namespaces", "processes"])
def any_cloud(clouds, request):
    """Run the test once with namespaces and once with plain processes."""
    return clouds[request.param]


@pytest.fixture
def start_cloud(tmp_path, light_runtime):
    """Return a function that starts a backend of the test's own, with these options of LocalServer."""
    runtimes = {"light": RuntimeSource(installed=light_runtime)}
    with ExitStack() as stack:
        yield lambda **options: open_cloud(stack, tmp_path / "report", runtimes, "namespaces", **options)


@pytest.fixture
def connect():
    """Return a function that makes a client from the variables of any backend."""
    return Cloud
