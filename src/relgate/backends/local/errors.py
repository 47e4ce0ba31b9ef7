"""The backend's errors, which tell whether the caller, the job or the backend is at fault."""

import traceback
from enum import StrEnum
from typing import Self

from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR

USE_AWS = "Run this on SageMaker, with --backend aws."
_MAX_FAILURE_REASON = 1024


def no_such_bucket(name: str = "") -> str:
    """Return the message for a bucket that may well exist on AWS."""
    bucket = f'the bucket "{name}"' if name else "that bucket"
    return f"The local S3 lacks {bucket}. Create it in the test, or fill it with [local.s3] in gate.toml."


class ApiError(Exception):
    """A request is refused, as AWS would refuse it."""

    def __init__(
        self, message: str, *, code: str = "ValidationException", status: int = 400, **fields: object
    ) -> None:
        super().__init__(message)
        self.fields = fields  # The reply has these besides the code and the message.
        self.headers: dict[str, str] = {}
        self.code = code
        self.status = status


class LocalBackendError(ApiError):
    """The local backend cannot serve a request or a job. The message ends with the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code=LOCAL_BACKEND_ERROR)

    @classmethod
    def of_crash(cls, error: Exception) -> Self:
        """Print the traceback of a bug in the backend, and return an error that does not blame the job."""
        traceback.print_exception(error)
        return cls(f"The backend failed with {error!r}. Please report this, with its traceback.")


class FailureCode(StrEnum):
    """The first word of the FailureReason of a job that is itself at fault."""

    CLIENT = "ClientError"
    ALGORITHM = "AlgorithmError"


class JobFailure(Exception):
    """The job failed, and would have failed on SageMaker too."""

    def __init__(
        self, message: str, *, code: FailureCode = FailureCode.CLIENT, host: str = "", script_error: str = ""
    ) -> None:
        super().__init__(message)
        self.code = code
        self.host = host
        self.script_error = script_error


class JobCancelled(Exception):
    """The job ends at once, because it was stopped before its hosts started or the backend is gone."""


def fit_reason(written: str, cause: str, ending: str) -> str:
    """Return as much of a failed script's message as a FailureReason holds.

    That is the start of what it has `written` to its failure file, and the end of the `cause` in its log.
    """
    room = _MAX_FAILURE_REASON - len(f"{FailureCode.ALGORITHM}: ")
    if not cause:
        return (written + ending)[:room]
    start = f"{written[: room // 3]}\n" if written else ""
    return start + _end_of(cause + ending, room - len(start))


def _end_of(text: str, length: int) -> str:
    return text if len(text) <= length else "..." + text[-(length - len("...")) :]


def failure_reason(error: JobFailure | LocalBackendError) -> str:
    """Return the error as a FailureReason. A long one loses its start, because the cause comes last."""
    prefix = f"{error.code}: "
    return prefix + _end_of(str(error), _MAX_FAILURE_REASON - len(prefix))
