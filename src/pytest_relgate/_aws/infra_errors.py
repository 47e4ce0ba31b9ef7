"""Telling an error of AWS, of the account or of this machine from a failure of the candidate.

An HTTP status, an error code or the start of a job's FailureReason decides, since a script's own error can
hold any word. A unit test checks the tables here against botocore's service models and exceptions.
"""

from __future__ import annotations

import enum
import re
import traceback
from typing import Any

from pytest_relgate._aws import sdk
from pytest_relgate._protocol.events import Job, JobStatus
from pytest_relgate._protocol.runtime import LACKS_HEADER, LOCAL_BACKEND_ERROR, RuntimeUnavailable

# An error that botocore raises itself has no code, and is known by the name of its class.
_NEVER_SENT = {"ConnectTimeoutError", "EndpointConnectionError"}
_NETWORK_CODES = {
    *_NEVER_SENT,
    *("ChecksumError", "ConnectionClosedError", "ConnectionError", "FlexibleChecksumError"),
    *("HTTPClientError", "IncompleteReadError", "ProxyConnectionError", "ReadTimeoutError"),
    *("ReplyLost", "RequestTimeout", "RequestTimeoutException", "ResponseParserError"),
    *("ResponseStreamingError", "SSLError"),
}
_SERVER_CODES = {
    *("IDPCommunicationError", "InternalDependencyException", "InternalError", "InternalFailure"),
    *("InternalServerError", "InternalServerException", "InternalStreamFailure"),
    *("InternalStreamingException", "PriorRequestNotComplete", "ServerException", "ServiceException"),
    *("ServiceFailure", "ServiceUnavailable", "ServiceUnavailableException"),
}
_THROTTLING_CODES = {
    *("BandwidthLimitExceeded", "EC2ThrottledException", "LimitExceededException"),
    *("ProvisionedThroughputExceededException", "RequestLimitExceeded", "RequestThrottled"),
    *("RequestThrottledException", "SlowDown", "ThrottledException", "Throttling", "ThrottlingException"),
    *("TooManyRequestsException", "TransactionInProgressException"),
}
# A new pytest reads the credentials again, and a tool may have renewed them by then.
_EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "RequestExpired", "TokenRefreshRequired"}
_CREDENTIAL_CODES = {
    *_EXPIRED_CODES,
    *("AuthFailure", "IDPRejectedClaim", "InvalidAccessKeyId", "InvalidClientTokenId"),
    *("InvalidIdentityToken", "InvalidSignatureException", "InvalidToken", "MissingAuthenticationToken"),
    *("MissingAuthenticationTokenException", "RegionDisabledException", "RequestTimeTooSkewed"),
    *("SignatureDoesNotMatch", "UnrecognizedClientException"),
    # botocore raises these itself.
    *("ConfigParseError", "CredentialRetrievalError", "InfiniteLoopConfigError", "InvalidConfigError"),
    *("LoginAuthorizationCodeError", "LoginError", "LoginInsufficientPermissions"),
    *("LoginInvalidCachedTokenError", "LoginRefreshRequired", "LoginTokenLoadError"),
    *("MetadataRetrievalError", "MissingDependencyException", "NoAuthTokenError", "NoCredentialsError"),
    *("PartialCredentialsError", "ProfileNotFound", "RefreshNonRecoverableWhenCredentialsExpiredError"),
    *("RefreshWithMFAUnsupportedError", "SSOError", "SSOTokenLoadError", "TokenRetrievalError"),
    "UnauthorizedSSOTokenError",
}
# The reply to a HEAD request has no body, so its code is its status.
_DENIED_CODES = {
    *("401", "403", "AccessDenied", "AccessDeniedException", "AllAccessDisabled", "AuthorizationError"),
    *("DependencyAccessDeniedException", "KMS.AccessDeniedException", "NotAuthorized", "OptInRequired"),
    *("SubscriptionRequiredException", "UnauthorizedException", "UnauthorizedOperation"),
}
_QUOTA_CODE = "ResourceLimitExceeded"  # A quota that is in use has been waited for before the request fails.
_LIMIT_CODES = {
    *(_QUOTA_CODE, "LimitExceeded", "QuotaExceededException", "ServiceQuotaExceededException"),
    *("TooManyBuckets", "OverBudget", "OverQuota", LOCAL_BACKEND_ERROR),
}
# SageMaker reports these as a ValidationException, or after "ClientError:" in a FailureReason.
_ACCOUNT_PROBLEM = re.compile(
    r"could not assume role|unable to assume|access ?denied|not authorized to perform|no permission"
    r"|does not have (the )?(\w+ )?permission|permissions are incorrect|\(403\)|403 Forbidden"
    r"|Debugger is in maintenance mode",
    re.IGNORECASE,
)
# This is how AWS and boto3 word a call that the job's own code was denied.
_DENIED_IN_SCRIPT = re.compile(
    r"An error occurred \((AccessDenied\w*|403)\) when calling the \w+ operation"
    r"|arn:aws\S* is not authorized to perform: [\w-]+:\w+"
)
_CHAINED_EXCEPTION = re.compile(r"Traceback \(most recent call last\)|During handling of the above exception")
_OF_TEST = "relgate_of_test"
_TRANSIENT_REASONS = (
    "CapacityError:",
    "InternalServerError:",
    "Request to service failed",
    "Unable to provision requested ML compute capacity",
)
_BOTO_PACKAGES = ("boto3", "botocore", "s3transfer")
_STILL_EXPIRED = "Credentials were refreshed, but the refreshed credentials are still expired"


class OverQuota(Exception):
    """The job can never fit the quota, or has waited too long for it."""


class OverBudget(Exception):
    """The run's budget lets no new job start."""


class ReplyLost(Exception):
    """A request may have started a job, but it could not be learnt whether it did."""


class UnlistedOperation(Exception):
    """A test called an operation that may be billed, and that is not on the allow-list."""


class NameHeld(Exception):
    """Another worker has the name that a test needs, and waiting for it might never end."""


class OnlyPlaceholder(Exception):
    """The local backend's reply is made up, so no test may rely on it."""


class InfraKind(enum.Enum):
    """Whether an infrastructure error is temporary, so that trying again can help."""

    TRANSIENT = enum.auto()
    LASTING = enum.auto()


def error_code(error: BaseException) -> str:
    """Return the service's code, or the class of an error that botocore raised itself, or else ""."""
    response, kind = getattr(error, "response", None), type(error)
    if isinstance(response, dict) and hasattr(error, "operation_name"):
        return str(response.get("Error", {}).get("Code", ""))
    if kind is RuntimeError and str(error).startswith(_STILL_EXPIRED):
        return "ExpiredToken"
    return kind.__name__ if kind.__module__.startswith(("botocore.", __name__)) else ""


def root_code(error: BaseException | None) -> str:
    """Return the code of the error, or of the one that it wraps or was raised from."""
    if error is None:
        return ""
    return root_code(_wrapped_by_boto(error)) or error_code(error) or root_code(error.__cause__)


def http_status(error: BaseException) -> int:
    """Return the HTTP status of a botocore ClientError, and otherwise 0."""
    return int(_metadata(error).get("HTTPStatusCode") or 0)


def _metadata(error: BaseException) -> dict[str, Any]:
    response = getattr(error, "response", None)
    return dict(response.get("ResponseMetadata", {})) if isinstance(response, dict) else {}


def is_about_credentials(code: str) -> bool:
    return code in _CREDENTIAL_CODES


def is_denied(error: BaseException) -> bool:
    """Return whether the caller lacks a permission."""
    return error_code(error) in _DENIED_CODES


def is_quota_in_use(code: str, message: str) -> bool:
    """Return whether a refused request would fit the account's quota once other jobs have ended."""
    numbers = re.search(r"is (\d+) Instances.* delta of (\d+) Instances", message)
    return code == _QUOTA_CODE and numbers is not None and int(numbers[2]) <= int(numbers[1])


def was_never_sent(error: BaseException) -> bool:
    """Return whether no connection was made, so that the service cannot have got the request."""
    return error_code(error) in _NEVER_SENT


def of_code(code: str, message: str = "", status: int = 0) -> InfraKind | None:
    """Classify a request that failed. Return None if the request itself is at fault."""
    status = status or (int(code) if code.isdecimal() else 0)
    if code in _NETWORK_CODES | _SERVER_CODES | _THROTTLING_CODES | _EXPIRED_CODES:
        return InfraKind.TRANSIENT
    if code in _CREDENTIAL_CODES | _DENIED_CODES | _LIMIT_CODES:
        return InfraKind.LASTING
    if status >= 500 or status in (408, 429):
        return InfraKind.TRANSIENT
    # A message about an invalid value quotes that value, and a model's error quotes its server.
    is_from_service = code in ("", "ValidationException") and "failed to satisfy constraint" not in message
    if (is_from_service and _ACCOUNT_PROBLEM.search(message)) or "Debugger is in maintenance mode" in message:
        return InfraKind.LASTING
    return None


def of_job(job: Job) -> InfraKind | None:
    """Classify how a job ended. Return None unless that was an infrastructure error."""
    if job.status in (JobStatus.REFUSED, JobStatus.REQUESTED):
        return of_code(job.error_code, job.reason, job.http_status) if job.error_code else None
    if job.secondary_status == "MaxWaitTimeExceeded":  # No spot capacity came in time.
        return InfraKind.TRANSIENT
    if not job.failed:
        return None
    if job.reason.startswith(_TRANSIENT_REASONS):
        return InfraKind.TRANSIENT
    if job.reason.startswith(f"{LOCAL_BACKEND_ERROR}:"):
        return InfraKind.LASTING
    if job.reason.startswith("ClientError:") and _ACCOUNT_PROBLEM.search(job.reason):
        return InfraKind.LASTING
    return InfraKind.LASTING if denial_in_script(job) else None


def denial_in_script(job: Job) -> str:
    """Return AWS's denial if that ended the job's script. One that the script has handled does not count."""
    last_error = job.script_error or _CHAINED_EXCEPTION.split(job.reason)[-1]
    denial = _DENIED_IN_SCRIPT.search(last_error)
    return last_error[denial.start() :].partition("\n")[0] if denial else ""


def mark_as_of_test(error_or_body: BaseException | dict[str, Any]) -> None:
    """Note that an error or a reply came from a test's own server or mock, and so is never infrastructure."""
    if isinstance(error_or_body, BaseException):
        setattr(error_or_body, _OF_TEST, True)
    elif "Error" in error_or_body:
        error_or_body.setdefault("ResponseMetadata", {})[_OF_TEST] = True


def of_error(error: BaseException | None, jobs: list[Job]) -> InfraKind | None:
    """Classify an exception, or what it was raised from. Return None unless it is an infrastructure error."""
    if error is None or _OF_TEST in vars(error) or _OF_TEST in _metadata(error):
        return None
    if isinstance(error, (RuntimeUnavailable, UnlistedOperation, OnlyPlaceholder)) or _lacks_docker(error):
        return InfraKind.LASTING
    if isinstance(error, NameHeld):
        return InfraKind.TRANSIENT
    if job := sdk.failed_job(error, jobs):
        return of_job(job)
    if wrapped := _wrapped_by_boto(error):
        return of_error(wrapped, jobs)
    if remedy_of_backend(error):
        return InfraKind.LASTING
    if code := error_code(error):
        return of_code(code, str(error), http_status(error))
    return InfraKind.TRANSIENT if _is_broken_download(error) else of_error(error.__cause__, jobs)


def remedy_of_backend(error: BaseException | None) -> str:
    """Return what the local backend has said about an error that comes only from something that it lacks."""
    if error is None:
        return ""
    said = _metadata(error).get("HTTPHeaders", {}).get(LACKS_HEADER)
    return str(said or remedy_of_backend(_wrapped_by_boto(error) or error.__cause__))


def _lacks_docker(error: BaseException) -> bool:
    """SDK 3's ModelBuilder calls a Docker engine directly for its local mode."""
    return type(error).__module__ == "docker.errors" and "while fetching server API version" in str(error)


def _wrapped_by_boto(error: BaseException) -> BaseException | None:
    """Return the error behind a failed transfer or waiter, which boto3 does not name as the cause."""
    kind = type(error)
    if kind.__module__ in ("boto3.exceptions", "s3transfer.exceptions"):
        return getattr(error, "last_exception", None) or error.__context__
    if kind.__name__ == "WaiterError" and kind.__module__ == "botocore.exceptions":
        from botocore.exceptions import ClientError

        reply = getattr(error, "last_response", None) or {}
        return ClientError(reply, "") if "Error" in reply else None
    return None


def _is_broken_download(error: BaseException) -> bool:
    """botocore lets some errors of the connection through while it reads a reply's body."""
    is_from_network = type(error).__module__.startswith(("urllib3.", "ssl", "http.client")) or isinstance(
        error, (ConnectionError, TimeoutError)
    )
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return is_from_network and any(name.partition(".")[0] in _BOTO_PACKAGES for name in modules)
