"""The backend's errors, which tell whether the caller, the job or the backend is at fault."""

import traceback
from enum import StrEnum
from typing import Self

from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR

USE_AWS = "Run this on SageMaker, with --backend aws."
_MAX_FAILURE_REASON = 1024


class ApiError(Exception):
    """A request is refused, as AWS would refuse it."""

    def __init__(self, message: str, *, code: str = "ValidationException", status: int = 400) -> None:
        super().__init__(message)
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


def failure_reason(error: JobFailure | LocalBackendError) -> str:
    """Return the error as a FailureReason. A long one loses its start, because the cause comes last."""
    prefix, message = f"{error.code}: ", str(error)
    room = _MAX_FAILURE_REASON - len(prefix)
    if len(message) > room:
        message = "..." + message[-(room - len("...")) :]
    return prefix + message
