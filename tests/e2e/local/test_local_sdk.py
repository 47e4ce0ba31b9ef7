"""Runs the real SageMaker SDK against the local server, and in the SDK's local mode."""

import os
import subprocess
import tarfile
import uuid

import pytest

from pytest_relgate._protocol.events import InfraError, Job, Waiting
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.variables import JOURNAL, WORKER

FIT = """
import os, sys, time, types
import sagemaker.session
from sagemaker.pytorch import PyTorch
from sagemaker.telemetry import telemetry_logging

telemetry_logging._send_telemetry_request = lambda *_, **__: None
sagemaker.session.sts_regional_endpoint = lambda _: os.environ["AWS_ENDPOINT_URL"]
sagemaker.session.time = types.SimpleNamespace(
    time=lambda: time.time() * 50, sleep=lambda seconds: time.sleep(seconds / 50)
)

def fit(instance_type, mode, channel="file://data", **options):
    PyTorch(
        "train.py", role="SageMakerRole", framework_version="1.13.1", py_version="py39", instance_count=2,
        instance_type=instance_type, hyperparameters={"mode": mode}, **options,
    ).fit({"training": channel})
"""
TRAIN = """
import os, pathlib, time
host, mode = os.environ["SM_CURRENT_HOST"], os.environ["SM_HP_MODE"]
text = pathlib.Path(os.environ["SM_CHANNEL_TRAINING"], "text").read_text()
print(host, "read", text)
time.sleep(600 if mode == "hang" else 0)
assert mode != "fail", "a defect"
pathlib.Path(os.environ["SM_MODEL_DIR"], host).write_text(text)
"""
LOCAL = "output_path='file://out', sagemaker_session=sagemaker.LocalSession()"


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def launch(tmp_path, journal):
    (tmp_path / "train.py").write_text(TRAIN)
    for folder in ("data", "out", "tmp"):
        (tmp_path / folder).mkdir()
    (tmp_path / "data/text").write_text("hello")

    def start(variables, *command):
        test = {
            JOURNAL: str(journal.path),
            WORKER: "attempt",
            "TMPDIR": str(tmp_path / "tmp"),
        }
        return subprocess.Popen(
            command,
            cwd=tmp_path,
            env=os.environ | variables | test | {"AWS_DEFAULT_REGION": "us-west-2"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def test_fit_streams_every_hosts_log(cloud, launch, light_sdk):
    code = FIT + "fit('ml.c5.xlarge', 'pass', sagemaker.Session().upload_data('data'))"
    output = launch(cloud.variables, light_sdk, "-c", code).communicate()[0]
    for line in ("algo-1 read hello", "algo-2 read hello", "Training job completed", "Billable seconds"):
        assert line in output, output


def test_local_mode_trains_with_no_docker(any_cloud, launch, light_sdk, journal, tmp_path):
    code = FIT + f"fit('local', 'pass', {LOCAL})\nos.rename('out', 'passed')\nfit('local', 'fail')"
    output = launch(any_cloud.variables, light_sdk, "-c", code).communicate()[0]
    assert "RuntimeError: Failed to run" in output, output
    with tarfile.open(tmp_path / "passed/model.tar.gz") as archive:
        assert [archive.extractfile(member).read() for member in archive] == [b"hello", b"hello"]
    passed, failed = {job.key: job for job in journal.read() if isinstance(job, Job)}.values()
    assert (passed.kind, passed.status, passed.instances) == ("local", "Completed", {"local": 2})
    assert passed.ran["hosts"] in passed.ran["folder"]
    assert (failed.status, failed.reason.split(":")[0]) == ("Failed", "AlgorithmError")
    assert "AssertionError: a defect" in failed.log_tail


def test_local_mode_shares_the_cores_and_dies_with_its_caller(cloud, launch, light_sdk, journal):
    blocker, mark = cloud.start("time.sleep(600)"), uuid.uuid4().hex
    code = FIT + f"fit('local', 'hang', environment={{'MARK': '{mark}'}}, {LOCAL})"
    with launch(cloud.variables, light_sdk, "-uc", code) as caller:
        try:
            assert any("waiting for 2 of this machine's 2 cores" in line for line in caller.stdout)
            cloud.sagemaker.stop_training_job(TrainingJobName=blocker)
            assert any("read hello" in line for line in caller.stdout)
            assert cloud.processes_marked(mark)
        finally:
            caller.kill()
    records = []
    cloud.wait_until(lambda: records.extend(journal.read()) or getattr(records[-1], "ended", False))
    assert (records[-1].status, records[-1].stopped_by) == ("Stopped", "crash")
    assert [bool(record.reason) for record in records if isinstance(record, Waiting)][-2:] == [True, False]
    assert cloud.processes_marked(mark) == []


def test_other_docker_commands_are_backend_errors(cloud, launch, journal):
    docker = launch(cloud.variables, "docker", "run", "image")
    assert "reached relgate's stand-in" in docker.communicate()[0]
    assert docker.returncode == 1
    assert [type(record) for record in journal.read()] == [InfraError]
