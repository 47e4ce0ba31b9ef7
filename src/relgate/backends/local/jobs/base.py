"""What every kind of resource has: a name, an ARN, tags, a state, and a clock for the time spent queued."""

import threading
import time
from abc import ABC, abstractmethod
from pathlib import Path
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


class SageMakerResource(ABC):
    """Something that a Create request has made. Its own thread writes its state, and requests read it."""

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
        self._lock = threading.RLock()
        self._state: Json = {f"{self.noun}Arn": self.arn, "CreationTime": time.time()}

    @abstractmethod
    def describe(self) -> Json:
        """Return the reply of the Describe operation."""

    @property
    def is_gone(self) -> bool:
        """Return whether its deletion, which may take a while, has finished."""
        return False

    def evidence(self) -> Json:
        """Return what really ran it, or nothing if that is not known yet."""
        return {}

    def record(self, **fields: object) -> None:
        """Add fields to the description."""
        with self._lock:
            self._state.update(fields)

    def tag_list(self) -> list[Json]:
        return [{"Key": key, "Value": value} for key, value in self.tags.items()]

    def _echo(self) -> Json:
        """Return the request's fields as a description has them, with the state."""
        with self._lock:
            return {field: value for field, value in self.request.items() if field != "Tags"} | self._state


class SageMakerJob(SageMakerResource):
    """A resource that has a status, and runs until it ends or is stopped."""

    def __init__(self, request: Json, *, region: str, env: str) -> None:
        super().__init__(request, region=region, env=env)
        self.stopping = threading.Event()
        self.ended = threading.Event()
        self._set_status(JobStatus.IN_PROGRESS)

    @property
    def status(self) -> str:
        return str(self._state[f"{self.noun}Status"])

    def stop(self) -> None:
        """Ask the job to stop. Raise ApiError if it has ended."""
        with self._lock:
            self._check_not_ended()
            self._set_status(JobStatus.STOPPING)
            self.stopping.set()

    def _set_status(self, status: str) -> None:
        self.record(**{f"{self.noun}Status": status}, LastModifiedTime=time.time())

    def _check_not_ended(self) -> None:
        if self.ended.is_set():
            raise ApiError(f"The request was rejected because the {self.label} is in status {self.status}.")


class HostedJob(SageMakerJob):
    """A job that runs on hosts of its own, which a tuning job does not."""

    def __init__(self, request: Json, *, region: str, env: str, folder: Path) -> None:
        """`folder` gets the job's logs."""
        super().__init__(request, region=region, env=env)
        self.folder = folder
        self.ran: Json = {}
        self.started = threading.Event()  # It is set once the hosts run.

    def evidence(self) -> Json:
        return self.ran

    def add_evidence(self, found: Json) -> None:
        """The imports of all hosts add up, so that one host's cannot hide another's."""
        with self._lock:
            known = self.ran.get("imports", [])
            imports = known + [entry for entry in found.get("imports", []) if entry not in known]
            self.ran = self.ran | found | ({"imports": imports} if imports else {})

    def set_pending(self, message: str, *, queued: bool = True) -> None:
        """Note that the job has no hosts. With `queued`, it is this machine that it waits for."""
        self.queued.mark(self.name, waiting=queued)

    def set_provisioned(self) -> None:
        """Note that the job has got its instances, and is billed from now on."""
        self.queued.mark(self.name, waiting=False)
        self.record(**{self._time_field("Start"): time.time()})

    def end(self, failure: str = "") -> None:
        """End as Failed if there is a failure, as Stopped if a stop was accepted, else as Completed."""
        with self._lock:
            self.queued.mark(self.name, waiting=False)
            self.record(**{self._time_field("End"): time.time()})
            if failure:
                self.record(FailureReason=failure)
                self._set_status(JobStatus.FAILED)
            else:
                self._set_status(JobStatus.STOPPED if self.stopping.is_set() else JobStatus.COMPLETED)
            self.ended.set()

    def _time_field(self, event: str) -> str:
        return f"{self.noun.removesuffix('Job')}{event}Time"


def host_names(count: int) -> list[str]:
    return [f"algo-{number}" for number in range(1, count + 1)]


def read_tags(request: Json) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in request.get("Tags", [])}


def pick(description: Json, *fields: str) -> Json:
    """Return those of the fields that the description has."""
    return {field: description[field] for field in fields if field in description}
