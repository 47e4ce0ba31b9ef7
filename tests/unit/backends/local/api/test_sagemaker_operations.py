"""The SageMaker operations, with a runner that starts nothing."""

import json
from types import SimpleNamespace

import pytest

from relgate.backends.local.api.operations import JobStarter, choose_env
from relgate.backends.local.api.sagemaker import SageMakerApi
from relgate.backends.local.errors import ApiError
from relgate.backends.local.settings import ServerSettings
from unit.backends.local.samples import FakeStorage, training_request

TRAITS = {
    "torch": ["py39", "pytorch"],
    "tf": ["py39", "tensorflow"],
    "hf": ["py38", "pytorch", "tensorflow", "huggingface"],
}


@pytest.mark.parametrize(
    ("image", "shard", "env"),
    [
        ("pytorch-training:1.13.1-cpu-py39", "compiler.hf.us-west-2", "hf"),
        ("pytorch-training:1.13.1-cpu-py39", "", "torch"),
        ("tensorflow-training:2.11-cpu-py39", "suite.unknown", "tf"),
        ("huggingface-pytorch-training:1.13-gpu-py39", "", "hf"),
        ("own:py38", "", "hf"),
        ("own", "", "torch"),
    ],
)
def test_a_job_gets_the_env_that_fits(image, shard, env):
    assert choose_env({"Tags": [{"Key": "relgate:shard", "Value": shard}]}, image, TRAITS) == env


@pytest.fixture
def call(tmp_path, monkeypatch):
    """`call(operation, **request)` returns the body of the reply."""
    settings = ServerSettings(
        folder=tmp_path,
        scratch=tmp_path,
        port=0,
        cores=1,
        grace_seconds=0,
        host_kind=None,
        runtimes={},
        images={},
        keys={},
        secret="",
        traits={},
        faults=[],
    )
    runner = SimpleNamespace(settings=settings, storage=lambda region: FakeStorage())
    monkeypatch.setattr(JobStarter, "start", lambda *_: None)
    api = SageMakerApi(runner)

    def handle(operation, **request):
        return api.handle(operation, json.dumps(request).encode(), region="us-west-2", env="light").body

    return handle


def test_a_running_job_keeps_its_name(call):
    call("CreateTrainingJob", **training_request())
    with pytest.raises(ApiError, match="Training job names must be unique"):
        call("CreateTrainingJob", **training_request())
    with pytest.raises(ApiError, match="has not ended"):
        call("DeleteTrainingJob", TrainingJobName="job")


def test_tags_go_to_the_job_whose_arn_fits_best(call):
    first, second = (call("CreateTrainingJob", **training_request(name))["TrainingJobArn"] for name in "Aa")
    tags = [{"Key": "run", "Value": "1"}]
    call("AddTags", ResourceArn=second, Tags=tags)
    assert [call("ListTags", ResourceArn=arn)["Tags"] for arn in (first, second)] == [[], tags]
    call("DeleteTags", ResourceArn=second, TagKeys=["run"])
    assert call("ListTags", ResourceArn=second) == {"Tags": []}


def test_an_arn_in_lower_case_finds_its_job(call):
    arn = call("CreateTrainingJob", **training_request("Job"))["TrainingJobArn"]
    assert call("ListTags", ResourceArn=arn.lower()) == {"Tags": []}
