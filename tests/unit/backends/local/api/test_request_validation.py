"""Which requests are refused, and whether SageMaker would refuse them too."""

import pytest

from relgate.backends.local.api import training_checks, validation
from relgate.backends.local.errors import ApiError
from unit.backends.local.samples import FakeStorage, channel, training_request

INVALID, UNSUPPORTED = "ValidationException", "LocalBackendError"
DATA = channel("data", "s3://bucket/data")
GROUP = {"InstanceGroupName": "a", "InstanceType": "ml.c5.xlarge", "InstanceCount": 1}
BAD_METRIC = {
    "TrainingImage": "a",
    "TrainingInputMode": "File",
    "MetricDefinitions": [{"Name": "a", "Regex": "("}],
}


def check(**fields):
    request = training_request(**fields)
    validation.check_shape("CreateTrainingJob", request)
    training_checks.check_training_request(request, "us-west-2", FakeStorage({"s3://bucket/data/a": b""}))


def test_an_unsupported_field_that_asks_for_nothing_is_accepted():
    check(InputDataConfig=[DATA], DebugRuleConfigurations=[], InfraCheckConfig={"EnableInfraCheck": False})


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"TrainingJobName": 1, "RoleArn": 2}, INVALID, "2 validation errors detected"),
        ({"InputDataConfig": [DATA, DATA]}, INVALID, "Duplicate channel names"),
        ({"InputDataConfig": [channel("..", "s3://bucket/data")]}, INVALID, "valid for a folder"),
        ({"InputDataConfig": [channel("data", "s3://bucket/other")]}, INVALID, "No S3 objects found"),
        ({"ResourceConfig": {"InstanceGroups": [GROUP, GROUP]}}, INVALID, "Duplicate instance group names"),
        ({"ResourceConfig": {"InstanceGroups": [GROUP | {"InstanceCount": 0}]}}, INVALID, "at least 1"),
        ({"StoppingCondition": {"MaxWaitTimeInSeconds": 9}}, INVALID, "only with EnableManagedSpotTraining"),
        ({"AlgorithmSpecification": BAD_METRIC}, INVALID, "The regex of the metric a"),
        ({"ResourceConfig": {"InstanceGroups": [GROUP | {"InstanceCount": 33}]}}, UNSUPPORTED, "32 hosts"),
        (
            {"CheckpointConfig": {"S3Uri": "s3://bucket/a", "LocalPath": "/usr/a"}},
            UNSUPPORTED,
            "not a folder of",
        ),
        ({"Invented": 1}, UNSUPPORTED, "does not know the field invented"),
    ],
)
def test_a_bad_training_request_is_refused(fields, code, words):
    with pytest.raises(ApiError, match=words) as caught:
        check(**fields)
    assert caught.value.code == code
