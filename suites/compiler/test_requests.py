"""Test what the SDK sends for each case, and what it refuses. No job starts, so no GPU is needed."""

import json
import re
from fnmatch import fnmatchcase

import pytest
from botocore.validate import validate_parameters
from sagemaker.instance_group import InstanceGroup
from suites.compiler.cases import CASES, HUGGINGFACE_PYTORCH, HUGGINGFACE_TENSORFLOW, PYTORCH, TENSORFLOW

from pytest_relgate.artifacts import open_archive

pytestmark = [pytest.mark.release, pytest.mark.integration("trcomp")]

CASE_PARAMS = [case.param() for case in CASES]
CHANNEL = "s3://relgate-never-read/training"


@pytest.fixture(autouse=True)
def requests(sagemaker_session, monkeypatch):
    """Record the SDK's CreateTrainingJob requests, and validate them against the API without sending them."""
    client, recorded = sagemaker_session.sagemaker_client, []

    def record_request(**request):
        validate_parameters(
            request, client.meta.service_model.operation_model("CreateTrainingJob").input_shape
        )
        recorded.append(request)

    monkeypatch.setattr(client, "create_training_job", record_request)
    return recorded


@pytest.mark.parametrize(
    ("case", "hosts"),
    [
        *(case.param(1, id=f"{case.name}-1-host") for case in CASES),
        *(case.param(2, id=f"{case.name}-2-hosts") for case in (HUGGINGFACE_PYTORCH, PYTORCH)),
    ],
)
def test_request(make_estimator, requests, schedule, gate_value, gpu_instance_type, region, case, hosts):
    make_estimator(case, hosts=hosts).fit({"training": CHANNEL}, wait=False)

    (request,) = requests
    image = case.image.format(version=gate_value(case.version_value))
    expected = f"*.dkr.ecr.{region}.amazonaws.com*/{image}"
    assert fnmatchcase(request["AlgorithmSpecification"]["TrainingImage"], expected)
    resources = request["ResourceConfig"]
    assert (resources["InstanceType"], resources["InstanceCount"]) == (gpu_instance_type, hosts)
    assert request["StoppingCondition"]["MaxRuntimeInSeconds"] == 40 * 60
    assert request["ProfilerConfig"]["DisableProfiler"] is True
    assert not {"DebugHookConfig", "DebugRuleConfigurations", "ProfilerRuleConfigurations"} & set(request)
    (channel,) = request["InputDataConfig"]
    assert (channel["ChannelName"], channel["DataSource"]["S3DataSource"]["S3Uri"]) == ("training", CHANNEL)

    sent = {name: json.loads(value) for name, value in request["HyperParameters"].items()}
    assert {name: value for name, value in sent.items() if not name.startswith("sagemaker_")} == schedule(
        case
    )
    assert sent["sagemaker_training_compiler_enabled"] is True
    assert sent["sagemaker_training_compiler_debug_mode"] is False
    assert sent.get("sagemaker_pytorch_xla_multi_worker_enabled", False) is (hosts > 1)
    code = open_archive(sent["sagemaker_submit_directory"])
    assert {sent["sagemaker_program"], "job.py"} <= set(code.names)
    assert ("requirements.txt" in code) == (case is PYTORCH)


@pytest.mark.parametrize("case", CASE_PARAMS)
def test_request_with_the_compiler_off(make_estimator, requests, case):
    make_estimator(case, enabled=False).fit(CHANNEL, wait=False)

    (request,) = requests
    assert request["HyperParameters"]["sagemaker_training_compiler_enabled"] == "false"


@pytest.mark.parametrize("case", CASE_PARAMS)
def test_refuses_cpu_type(make_estimator, case):
    with pytest.raises(ValueError, match="Unsupported Instance class c5"):
        make_estimator(case, instance_type="ml.c5.xlarge")


@pytest.mark.parametrize("case", CASE_PARAMS)
def test_refuses_instance_groups(make_estimator, gpu_instance_type, case):
    groups = [InstanceGroup("train_group", gpu_instance_type, 1)]
    with pytest.raises(ValueError, match="Training Compiler currently only supports homogeneous clusters"):
        make_estimator(case, instance_groups=groups, instance_type=None, instance_count=None)


@pytest.mark.parametrize(
    ("case", "versions", "reason"),
    [
        HUGGINGFACE_PYTORCH.param(
            {"transformers_version": "4.26.0", "pytorch_version": "1.13.1", "py_version": "py39"},
            "Received pytorch_version=1.13.1 which is unsupported",
        ),
        PYTORCH.param(
            {"framework_version": "1.11.0", "py_version": "py38"}, "Unsupported pytorch version: 1.11.0"
        ),
        HUGGINGFACE_TENSORFLOW.param(
            {"transformers_version": "4.12.3", "tensorflow_version": "2.5.1", "py_version": "py37"},
            "Unsupported huggingface version: 4.12.3",
        ),
        TENSORFLOW.param({"framework_version": "2.8.0"}, "between 2.9 to 2.11 but received 2.8.0"),
    ],
)
def test_refuses_unsupported_version(make_estimator, requests, case, versions, reason):
    """AWS has an ordinary image of each of these versions, so only the compiler can cause the refusal."""
    make_estimator(case, compiler_config=None, **versions).fit(CHANNEL, wait=False)
    assert len(requests) == 1

    with pytest.raises(ValueError, match=re.escape(reason)):
        make_estimator(case, **versions).fit(CHANNEL, wait=False)
