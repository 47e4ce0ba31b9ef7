"""Who is at fault: the caller, the job, or the local backend."""

from pytest_relgate._protocol.runtime import LOCAL_TROUBLE

USE_AWS = "Run this on SageMaker, with --backend aws."


class ServiceError(Exception):
    """A request that is refused as AWS would refuse it."""

    def __init__(self, message: str, *, code: str = "ValidationException", status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class LocalTrouble(ServiceError):
    """The local backend cannot serve a request or a job. The message ends with the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code=LOCAL_TROUBLE)


class JobFailure(Exception):
    """The job would have failed on SageMaker too. `kind` is the first word of its FailureReason."""

    def __init__(self, message: str, *, kind: str = "ClientError", host: str = "") -> None:
        super().__init__(message)
        self.kind = kind
        self.host = host


class Abandoned(Exception):
    """The job was stopped before its hosts started."""


def failure_reason(error: JobFailure | LocalTrouble, limit: int = 1024) -> str:
    """The error as a FailureReason. What does not fit is cut from the front: causes come last."""
    prefix = f"{error.kind if isinstance(error, JobFailure) else LOCAL_TROUBLE}: "
    text, room = str(error), limit - len(prefix)
    return prefix + (text if len(text) <= room else "..." + text[3 - room :])
