"""The state of a training job, and the configuration of its hosts."""

import json

import pytest

from relgate.backends.local.errors import ApiError
from relgate.backends.local.jobs.training import SecondaryStatus, prepare_host
from unit.backends.local.samples import channel, training_job


def test_the_first_stop_decides_how_a_job_ends():
    job = training_job()
    job.stop(SecondaryStatus.MAX_RUNTIME_EXCEEDED)
    job.stop()
    job.set_status(SecondaryStatus.UPLOADING, "Uploading")
    job.end()
    statuses = [transition["Status"] for transition in job.describe()["SecondaryStatusTransitions"]]
    assert statuses == ["Starting", "Stopping", "MaxRuntimeExceeded"]
    with pytest.raises(ApiError, match="training job is in status Stopped"):
        job.stop()


@pytest.mark.parametrize(("compression", "name"), [("GZIP", "model.tar.gz"), ("NONE", "model")])
def test_a_completed_job_names_its_model(compression, name):
    job = training_job(OutputDataConfig={"S3OutputPath": "s3://bucket/", "CompressionType": compression})
    job.end()
    assert job.describe()["ModelArtifacts"] == {"S3ModelArtifacts": f"s3://bucket/job/output/{name}"}


def test_a_host_is_configured_for_its_group(tmp_path):
    groups = [
        {"InstanceGroupName": "cpu", "InstanceType": "ml.c5.xlarge", "InstanceCount": 2},
        {"InstanceGroupName": "gpu", "InstanceType": "ml.g5.xlarge", "InstanceCount": 1},
    ]
    job = training_job(
        ResourceConfig={"InstanceGroups": groups},
        InputDataConfig=[channel("all", "s3://a"), channel("cpu", "s3://a", InstanceGroupNames=["cpu"])],
        TensorBoardOutputConfig={"S3OutputPath": "s3://board", "LocalPath": "/tmp/board"},
    )
    host = prepare_host(job, job.instances[2], tmp_path)
    config = {path.stem: json.loads(path.read_text()) for path in (host.ml / "input/config").iterdir()}
    assert (host.name, host.gpu, list(host.mounts)) == ("algo-3", True, ["/tmp/board"])
    assert list(config["inputdataconfig"]) == ["all"]
    assert config["resourceconfig"]["instance_groups"][0]["hosts"] == ["algo-1", "algo-2"]
    assert config["tensorboardoutputconfig"]["S3OutputPath"] == "s3://board/job/tensorboard-output"
