"""Telling an error of AWS or of this machine from a failure of the candidate.

Only error codes and the start of a job's FailureReason count: a script's own error can hold any word.
"""

from __future__ import annotations

import enum
import re

from pytest_relgate._aws import sdk
from pytest_relgate._protocol.events import Job, JobStatus
from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR, RuntimeUnavailable

_QUOTA_CODE = "ResourceLimitExceeded"
_TRANSIENT_CODES = {
    "InternalError",
    "InternalFailure",
    "InternalServerError",
    "RequestLimitExceeded",
    "ServiceUnavailable",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}
CREDENTIAL_CODES = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "UnrecognizedClientException",
}
_LASTING_CODES = {
    *CREDENTIAL_CODES,
    LOCAL_BACKEND_ERROR,
    _QUOTA_CODE,  # A quota that is in use has been waited for before the request fails.
    # An error that has no code is known by the name of its class.
    "CredentialRetrievalError",
    "NoCredentialsError",
    "TokenRetrievalError",
    "OverQuota",
    "OverBudget",
}
_DEBUGGER_CLOSED = "Debugger is in maintenance mode"  # Its error code is not documented.
_TRANSIENT_REASONS = ("CapacityError:", "InternalServerError:")
_TRANSIENT_ERRORS = {
    "ConnectionClosedError",
    "ConnectTimeoutError",
    "EndpointConnectionError",
    "ReadTimeoutError",
}


class OverQuota(Exception):
    """The job can never fit the quota."""


class OverBudget(Exception):
    """The run's budget lets no new job start."""


class InfraKind(enum.Enum):
    """Whether an infrastructure error is temporary, so that trying again can help."""

    TRANSIENT = enum.auto()
    LASTING = enum.auto()


def error_code(error: BaseException) -> str:
    """Return the service's code for a botocore ClientError, and otherwise ""."""
    response = getattr(error, "response", None)
    if isinstance(response, dict) and hasattr(error, "operation_name"):
        return str(response.get("Error", {}).get("Code", ""))
    return ""


def of_code(code: str, message: str = "") -> InfraKind | None:
    """Classify a refused request. Return None if the request itself is at fault."""
    if code in _TRANSIENT_CODES or code in _TRANSIENT_ERRORS:
        return InfraKind.TRANSIENT
    if code in _LASTING_CODES or _DEBUGGER_CLOSED in message:
        return InfraKind.LASTING
    return None


def is_quota_in_use(error: BaseException) -> bool:
    """Return whether the request would fit the account's quota once other jobs have ended."""
    numbers = re.search(r"is (\d+) Instances.* delta of (\d+) Instances", str(error))
    return error_code(error) == _QUOTA_CODE and numbers is not None and int(numbers[2]) <= int(numbers[1])


def may_have_succeeded(code: str) -> bool:
    """Return whether a request that failed with this code may have been carried out all the same."""
    return code in _TRANSIENT_ERRORS or code.startswith(("Internal", "ServiceUnavailable", "5"))


def of_job(job: Job) -> InfraKind | None:
    """Classify how a job ended. Return None unless that was an infrastructure error."""
    if job.refused:
        return of_code(job.error_code, job.reason)
    if job.status == JobStatus.FAILED and job.reason.startswith(_TRANSIENT_REASONS):
        return InfraKind.TRANSIENT
    if job.status == JobStatus.FAILED and job.reason.startswith(f"{LOCAL_BACKEND_ERROR}:"):
        return InfraKind.LASTING
    return None


def of_error(error: BaseException | None, jobs: list[Job]) -> InfraKind | None:
    """Classify an exception, or what it was raised from. Return None unless it is an infrastructure error."""
    if error is None:
        return None
    if isinstance(error, (RuntimeUnavailable, OverQuota, OverBudget)):
        return InfraKind.LASTING
    if job := sdk.failed_job(error, jobs):
        return of_job(job)
    kind = type(error)
    if kind.__module__ == "boto3.exceptions":  # boto3 wraps a failed upload without naming its cause.
        return of_error(error.__context__, jobs)
    code = error_code(error) or (kind.__name__ if kind.__module__ == "botocore.exceptions" else "")
    return of_code(code, str(error)) if code else of_error(error.__cause__, jobs)
