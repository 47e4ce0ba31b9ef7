"""Telling an error of AWS or of this machine from a failure of the candidate."""

import pytest
from boto3.exceptions import S3UploadFailedError
from botocore.exceptions import ClientError, EndpointConnectionError, NoCredentialsError, ParamValidationError

from pytest_relgate._aws import infra_errors
from pytest_relgate._aws.infra_errors import InfraKind, OverBudget
from unit.builders import a_job

TRANSIENT, LASTING = InfraKind.TRANSIENT, InfraKind.LASTING


class UnexpectedStatusException(ValueError):
    """What the SDK raises when a job has failed."""

    __module__ = "sagemaker.exceptions"


class ReadTimeoutError(Exception):
    """A test's error that only has the name of one of botocore's."""


def refusal(code, message=""):
    return ClientError({"Error": {"Code": code, "Message": message}}, "CreateTrainingJob")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (refusal("ThrottlingException"), TRANSIENT),
        (refusal("ExpiredToken"), LASTING),
        (refusal("ResourceLimitExceeded"), LASTING),
        (refusal("ValidationException", "Debugger is in maintenance mode"), LASTING),
        (EndpointConnectionError(endpoint_url="http://localhost"), TRANSIENT),
        (NoCredentialsError(), LASTING),
        (OverBudget(), LASTING),
        (refusal("ValidationException", "ThrottlingException is no valid name"), None),
        (ParamValidationError(report="a bad request"), None),
        (AssertionError("ThrottlingException"), None),
        (ReadTimeoutError(), None),
        (None, None),
    ],
    ids=repr,
)
def test_an_error_is_classified_by_its_code_and_origin(error, kind):
    assert infra_errors.of_error(error, []) is kind


def test_an_error_counts_as_what_it_was_raised_from():
    error = RuntimeError("could not start")
    error.__cause__ = refusal("Throttling")
    assert infra_errors.of_error(error, []) is TRANSIENT


@pytest.mark.parametrize(("error_class", "kind"), [(AssertionError, None), (S3UploadFailedError, TRANSIENT)])
def test_an_error_that_was_being_handled_counts_only_for_the_wrappers_of_boto3(error_class, kind):
    error = error_class()
    error.__context__ = refusal("SlowDown")
    assert infra_errors.of_error(error, []) is kind


@pytest.mark.parametrize(("name", "kind"), [("job-1", TRANSIENT), ("job-10", None), ("unknown", None)])
def test_an_error_of_the_sdk_counts_as_the_job_that_it_names(name, kind):
    jobs = [a_job("job-1", status="Failed", reason="CapacityError: none"), a_job("job-10", status="Failed")]
    error = UnexpectedStatusException(f"Error for Training job {name}: Failed. Reason: CapacityError: none")
    assert infra_errors.of_error(error, jobs) is kind


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"status": "Failed", "reason": "CapacityError: none left"}, TRANSIENT),
        ({"status": "Failed", "reason": "InternalServerError: try again"}, TRANSIENT),
        ({"status": "Failed", "reason": "LocalBackendError: no disk"}, LASTING),
        ({"status": "Failed", "reason": "AlgorithmError: CapacityError: of the script"}, None),
        ({"status": "Refused", "error_code": "OverQuota"}, LASTING),
        ({"status": "Refused", "error_code": "ValidationException"}, None),
        ({"status": "Completed"}, None),
    ],
)
def test_a_job_is_classified_by_its_error_code_or_the_start_of_its_reason(fields, kind):
    assert infra_errors.of_job(a_job(**fields)) is kind


@pytest.mark.parametrize(("limit", "in_use"), [(2, True), (1, False), (0, False)])
def test_a_quota_is_worth_waiting_for_only_if_the_request_can_ever_fit(limit, in_use):
    message = (
        f"The limit is {limit} Instances, with utilization of 1 Instances and a request delta of 2 Instances."
    )
    assert infra_errors.is_quota_in_use(refusal("ResourceLimitExceeded", message)) is in_use


@pytest.mark.parametrize(
    ("code", "possible"),
    [
        ("ReadTimeoutError", True),
        ("InternalFailure", True),
        ("502", True),
        ("Throttling", False),
        ("ValidationException", False),
    ],
)
def test_a_request_may_have_succeeded_unless_it_was_clearly_refused(code, possible):
    assert infra_errors.may_have_succeeded(code) is possible
