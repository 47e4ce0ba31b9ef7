"""What every kind of job has: a name, an ARN, tags, a status, and a clock for the time spent queued."""

import threading
import time
from abc import ABC, abstractmethod
from typing import ClassVar

from pytest_relgate._protocol.events import JobStatus
from pytest_relgate._protocol.resources import Json
from relgate.backends.local.errors import ApiError
from relgate.backends.local.settings import ACCOUNT


class QueueClock:
    """Measures the time during which at least one job waits for this machine."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[str] = set()
        self._total = 0.0
        self._updated_at = time.monotonic()

    @property
    def seconds(self) -> float:
        with self._lock:
            self._update()
            return self._total

    def mark(self, job: str, *, waiting: bool) -> None:
        with self._lock:
            self._update()
            self._waiting = self._waiting | {job} if waiting else self._waiting - {job}

    def _update(self) -> None:
        now = time.monotonic()
        if self._waiting:
            self._total += now - self._updated_at
        self._updated_at = now


class SageMakerJob(ABC):
    """The state of a job. The job's thread writes it, and requests read it."""

    noun: ClassVar[str]  # The API uses this in the names of operations and fields, as in StopTrainingJob.
    label: ClassVar[str]  # Messages use this.
    arn_type: ClassVar[str]

    def __init__(self, request: Json, *, region: str, env: str) -> None:
        self.request = request
        self.region = region
        self.env = env
        self.name: str = request[f"{self.noun}Name"]
        self.arn = f"arn:aws:sagemaker:{region}:{ACCOUNT}:{self.arn_type}/{self.name}"
        self.tags = read_tags(request)
        self.note = ""  # This tells where the backend did not do what SageMaker would.
        self.queued = QueueClock()
        self.stopping = threading.Event()
        self.ended = threading.Event()
        self._lock = threading.RLock()
        self._state: Json = {f"{self.noun}Status": JobStatus.IN_PROGRESS, "CreationTime": time.time()}

    @abstractmethod
    def describe(self) -> Json:
        """Return the reply of the Describe operation."""

    @abstractmethod
    def evidence(self) -> Json:
        """Return what really ran the job, or nothing if that is not known yet."""

    @abstractmethod
    def stop(self) -> None:
        """Ask the job to stop. Raise ApiError if it has ended."""

    def record(self, **fields: object) -> None:
        """Add fields to the job's description."""
        with self._lock:
            self._state.update(fields)

    def tag_list(self) -> list[Json]:
        return [{"Key": key, "Value": value} for key, value in self.tags.items()]

    def _check_not_ended(self) -> None:
        if self.ended.is_set():
            status = self._state[f"{self.noun}Status"]
            raise ApiError(f"The request was rejected because the {self.label} is in status {status}.")


def read_tags(request: Json) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in request.get("Tags", [])}


def pick(description: Json, *fields: str) -> Json:
    """Return those of the fields that the description has."""
    return {field: description[field] for field in fields if field in description}
