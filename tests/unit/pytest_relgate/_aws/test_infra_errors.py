"""Telling an error of AWS or of this machine from a failure of the candidate."""

import inspect
import re

import botocore.exceptions as errors
import botocore.session
import pytest
from boto3.exceptions import RetriesExceededError, S3UploadFailedError
from botocore.exceptions import ClientError, EndpointConnectionError, NoCredentialsError, ParamValidationError
from botocore.retries import standard

from pytest_relgate._aws import infra_errors
from pytest_relgate._aws.infra_errors import InfraKind, OverBudget
from unit.builders import a_job

TRANSIENT, LASTING = InfraKind.TRANSIENT, InfraKind.LASTING


class UnexpectedStatusException(ValueError):
    """What the SDK raises when a job has failed."""

    __module__ = "sagemaker.exceptions"


class ReadTimeoutError(Exception):
    """A test's error that only has the name of one of botocore's."""


def refusal(code, message="", status=0):
    reply = {"Error": {"Code": code, "Message": message}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return ClientError(reply, "CreateTrainingJob")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (refusal("ThrottlingException"), TRANSIENT),
        (refusal("ExpiredToken"), TRANSIENT),
        (refusal("AccessDeniedException"), LASTING),
        (refusal("403"), LASTING),
        (refusal("503"), TRANSIENT),
        (refusal("NewKindOfError", status=502), TRANSIENT),
        (refusal("NewKindOfError", status=429), TRANSIENT),
        (refusal("ValidationException", "Could not assume role arn:aws:iam::1:role/x"), LASTING),
        (refusal("ValidationException", "Value 'access denied' failed to satisfy constraint"), None),
        (refusal("ModelError", "Received server error (500): access denied", status=424), None),
        (refusal("404"), None),
        (RetriesExceededError(errors.ReadTimeoutError(endpoint_url="")), TRANSIENT),
        (errors.WaiterError("w", "", {"Error": {"Code": "AccessDenied"}}), LASTING),
        (errors.WaiterError("w", "", {"TrainingJobStatus": "Failed"}), None),
        (ConnectionResetError(), None),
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
        ({"status": "Refused", "error_code": "NewKindOfError", "http_status": 503}, TRANSIENT),
        ({"status": "Requested", "error_code": "SSLError"}, TRANSIENT),
        ({"status": "Stopped", "secondary_status": "MaxWaitTimeExceeded"}, TRANSIENT),
        ({"status": "Deleted", "reason": "Unable to provision requested ML compute capacity due"}, TRANSIENT),
        ({"status": "Failed", "reason": "ClientError: Data download failed: AccessDenied (403)"}, LASTING),
        ({"status": "Failed", "reason": "ClientError: Data download failed: NoSuchKey"}, None),
        ({"status": "Failed", "reason": "AlgorithmError: PermissionError: access denied"}, None),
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
    assert infra_errors.is_quota_in_use("ResourceLimitExceeded", message) is in_use


@pytest.mark.parametrize(
    "service", ["ecr", "iam", "logs", "s3", "sagemaker", "sagemaker-runtime", "service-quotas", "sts"]
)
def test_every_error_that_a_model_lays_on_the_service_or_the_account_is_infrastructure(service):
    misread = []
    for shape in botocore.session.Session().get_service_model(service).error_shapes:
        status = shape.metadata.get("error", {}).get("httpStatusCode", 0)
        is_temporary = shape._shape_model.get("fault") or shape.metadata.get("retryable") or status >= 500
        is_of_account = re.search(
            "Denied|Throttl|^ExpiredToken|Quota.*Exceeded|^(Resource)?LimitExc", shape.name
        )
        kind = infra_errors.of_code(shape.error_code, status=status)
        if (is_temporary and kind is not TRANSIENT) or (is_of_account and kind is None):
            misread.append(shape.error_code)
    assert misread == []


def test_every_error_that_botocore_retries_is_temporary():
    codes = standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES
    codes = codes + standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES
    assert [code for code in codes if infra_errors.of_code(code) is not TRANSIENT] == []


@pytest.mark.parametrize(
    ("bases", "kind"),
    [
        ((errors.ConnectionError, errors.HTTPClientError, errors.IncompleteReadError), TRANSIENT),
        ((errors.SSOError, errors.LoginError, errors.CredentialRetrievalError), LASTING),
    ],
)
def test_every_error_of_botocore_about_the_network_or_a_login_is_infrastructure(bases, kind):
    classes = [
        member for _, member in inspect.getmembers(errors, inspect.isclass) if issubclass(member, bases)
    ]
    assert {infra_errors.of_error(member.__new__(member), []) for member in classes} == {kind}
