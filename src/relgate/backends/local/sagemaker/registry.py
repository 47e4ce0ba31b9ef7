"""The jobs of one kind, by region and name, and the operations that every kind has."""

import json
import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from pytest_relgate._protocol.runtime import QUEUED_HEADER, RAN_HEADER
from relgate.backends.local.errors import ApiError
from relgate.backends.local.sagemaker.call import Call, Handler
from relgate.backends.local.training.job import QueueClock
from relgate.backends.local.wire import Json


class Job(Protocol):
    name: str
    arn: str
    note: str
    queued: QueueClock
    ended: threading.Event

    @property
    def ran(self) -> Json: ...

    def describe(self) -> Json: ...

    def stop(self) -> None: ...


J = TypeVar("J", bound=Job)


class Registry(Generic[J]):
    def __init__(self, kind: str, *, called: str, fold: Callable[[str], str] = str) -> None:
        """`kind` is the API's noun and `called` that of its messages. Names that `fold` alike are one."""
        self._kind = kind
        self._called = called
        self._fold = fold
        self._jobs: dict[tuple[str, str], J] = {}
        self._lock = threading.RLock()

    def handlers(self) -> dict[str, Handler]:
        return {
            f"Describe{self._kind}": self._describe,
            f"Stop{self._kind}": self._stop,
            f"Delete{self._kind}": self._delete,
        }

    def in_region(self, region: str) -> list[J]:
        with self._lock:
            return [job for (where, _), job in self._jobs.items() if where == region]

    def add(self, call: Call, create: Callable[[], J]) -> J:
        """Create the job if its name is free. No other job of the kind is created meanwhile."""
        with self._lock:
            if existing := self._jobs.get(self._key(call)):
                raise ApiError(
                    f"{self._called.capitalize()} names must be unique within an AWS account and region, "
                    f"and a {self._called} with this name already exists ({existing.arn})",
                    code="ResourceInUse",
                )
            job = self._jobs[self._key(call)] = create()
        return job

    def find(self, call: Call) -> J:
        with self._lock:
            if job := self._jobs.get(self._key(call)):
                return job
        raise ApiError("Requested resource not found.")

    def _key(self, call: Call) -> tuple[str, str]:
        return call.region, self._fold(call.request[f"{self._kind}Name"])

    def _describe(self, call: Call) -> Json:
        job = self.find(call)
        description = job.describe()
        call.reply_headers[QUEUED_HEADER] = f"{job.queued.seconds:.3f}"
        if job.ran:
            call.reply_headers[RAN_HEADER] = json.dumps(job.ran | ({"note": job.note} if job.note else {}))
        return description

    def _stop(self, call: Call) -> Json:
        self.find(call).stop()
        return {}

    def _delete(self, call: Call) -> Json:
        with self._lock:
            job = self.find(call)
            if not job.ended.is_set():
                raise ApiError(f"The {self._called} {job.name} has not ended.", code="ResourceInUse")
            del self._jobs[self._key(call)]
        return {}
