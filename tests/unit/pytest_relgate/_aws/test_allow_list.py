"""Which operations a test may call, checked against botocore's model of SageMaker's API."""

import botocore.session
import pytest

from pytest_relgate._aws import allow_list
from pytest_relgate._aws.infra_errors import UnlistedOperation


@pytest.fixture(scope="module")
def api():
    return botocore.session.Session().get_service_model("sagemaker")


def is_refused(service, operation, parameters=None, allow=()):
    try:
        allow_list.check(service, operation, parameters or {}, allow)
    except (UnlistedOperation, allow_list.NotAllowed):
        return True
    return False


def mentions(shape, name, seen):
    if shape is None or shape.name in seen:
        return False
    seen.add(shape.name)
    if shape.type_name == "structure":
        return name in shape.members or any(mentions(member, name, seen) for member in shape.members.values())
    return shape.type_name == "list" and mentions(shape.member, name, seen)


def test_of_the_operations_that_name_an_instance_type_only_these_are_allowed_unasked(api):
    allowed = {
        name
        for name in api.operation_names
        if mentions(api.operation_model(name).input_shape, "InstanceType", set())
        and not name.startswith(("Describe", "List", "Search"))
        and not is_refused("sagemaker", name)
    }
    tracked = {"CreateTrainingJob", "CreateHyperParameterTuningJob"}
    refused_with_a_billed_field = {
        "CreateAlgorithm",
        "CreateModelPackage",
        "StopInferenceExperiment",
        "UpdateTrainingJob",
    }
    assert allowed == {*tracked, *refused_with_a_billed_field, "CreateEndpointConfig"}


@pytest.mark.parametrize(
    ("service", "operation", "parameters", "refused"),
    [
        ("sagemaker", "CreateInferenceComponent", {}, True),
        ("sagemaker", "StartPipelineExecution", {}, True),
        ("sagemaker", "CreateSomethingOfNextYear", {}, True),
        ("sagemaker", "UpdateEndpoint", {}, True),
        ("sagemaker", "CreateModelPackage", {}, False),
        ("sagemaker", "CreateModelPackage", {"ValidationSpecification": {"ValidationRole": "arn"}}, True),
        ("sagemaker", "UpdateTrainingJob", {"ResourceConfig": {"KeepAlivePeriodInSeconds": 0}}, False),
        ("sagemaker", "UpdateTrainingJob", {"ResourceConfig": {"KeepAlivePeriodInSeconds": 60}}, True),
        ("sagemaker", "DeleteEndpoint", {}, False),
        ("ec2", "RunInstances", {}, True),
        ("ec2", "DescribeSubnets", {}, False),
        ("ssm", "StartAutomationExecution", {}, True),
        ("ssm", "GetParameter", {}, False),
        ("sagemaker", "StopInferenceExperiment", {}, False),
        ("sagemaker", "StopInferenceExperiment", {"DesiredModelVariants": [{"ModelName": "large"}]}, True),
        ("bedrock", "CreateModelCustomizationJob", {}, True),
        ("s3", "PutObject", {}, False),
    ],
)
def test_what_may_be_billed_is_refused(service, operation, parameters, refused):
    assert is_refused(service, operation, parameters) is refused


@pytest.mark.parametrize(
    ("allow", "refused"), [("ec2:RunInstances", False), ("ec2:*", False), ("ecs:*", True)]
)
def test_gate_toml_can_allow_an_operation_or_a_service(allow, refused):
    assert is_refused("ec2", "RunInstances", allow=[allow]) is refused


def test_allowing_an_operation_by_name_does_not_switch_tracking_off():
    assert is_refused("sagemaker", "CreateEndpoint", allow=["sagemaker:*"])
