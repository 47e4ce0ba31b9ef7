"""The record of a training job, which its thread writes and requests read."""

import math
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from relgate.backends.local.errors import ApiError
from relgate.backends.local.settings import ACCOUNT
from relgate.backends.local.wire import Json

HOMOGENEOUS = "homogeneousCluster"
_DEFAULT_MAX_RUNTIME = 86400


@dataclass(frozen=True)
class Instance:
    name: str
    type: str
    group: str

    @property
    def gpu(self) -> bool:
        return self.type.startswith(("ml.p", "ml.g"))


def instances_of(resources: Json) -> list[Instance]:
    """The hosts of a ResourceConfig, numbered through its groups in order."""
    groups = resources.get("InstanceGroups") or [
        {"InstanceCount": 1, **resources, "InstanceGroupName": HOMOGENEOUS}
    ]
    members = [group for group in groups for _ in range(group["InstanceCount"])]
    return [
        Instance(f"algo-{number}", group["InstanceType"], group["InstanceGroupName"])
        for number, group in enumerate(members, 1)
    ]


class QueueClock:
    """Counts the time in which at least one job waits for this machine."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[str] = set()
        self._counted = 0.0
        self._read = time.monotonic()

    @property
    def seconds(self) -> float:
        with self._lock:
            return self._advance()

    def mark(self, job: str, *, waiting: bool) -> None:
        with self._lock:
            self._advance()
            (self._waiting.add if waiting else self._waiting.discard)(job)

    def _advance(self) -> float:
        before, self._read = self._read, time.monotonic()
        self._counted += self._read - before if self._waiting else 0
        return self._counted


class Parent(Protocol):
    """The tuning job of a trial."""

    arn: str
    note: str
    queued: QueueClock


class TrainingJob:
    def __init__(
        self, request: Json, *, region: str, env: str, folder: Path, parent: Parent | None = None
    ) -> None:
        self.request = request
        self.region = region
        self.env = env
        self.folder = folder
        self.name: str = request["TrainingJobName"]
        self.arn = f"arn:aws:sagemaker:{region}:{ACCOUNT}:training-job/{self.name}"
        self.instances = instances_of(request["ResourceConfig"])
        self.max_runtime: int = request.get("StoppingCondition", {}).get(
            "MaxRuntimeInSeconds", _DEFAULT_MAX_RUNTIME
        )
        self.tags: dict[str, str] = {tag["Key"]: tag["Value"] for tag in request.get("Tags", [])}
        self.ran: Json = {}
        self.note = parent.note if parent else ""  # where the backend did not do as SageMaker would
        self.queued = QueueClock()
        self._clocks = [self.queued, parent.queued] if parent else [self.queued]
        self.stop_reason = ""  # the secondary status in which it is to end
        self.ended = threading.Event()
        self._lock = threading.RLock()
        self._transitions: list[Json] = []
        self._state: Json = {"TrainingJobStatus": "InProgress", "CreationTime": time.time()}
        if parent:
            self.record(TuningJobArn=parent.arn)
        self.move("Starting", "Starting the training job")

    def output_uri(self, base: str, folder: str) -> str:
        return f"{base.rstrip('/')}/{self.name}/{folder}"

    @property
    def model_uri(self) -> str:
        config = self.request["OutputDataConfig"]
        name = "model" if config.get("CompressionType") == "NONE" else "model.tar.gz"
        return self.output_uri(config["S3OutputPath"], f"output/{name}")

    def move(self, secondary: str, message: str, *, queued: bool = True) -> None:
        """Enter a secondary status, or change its message. A job that is stopping stays so.

        Time spent Pending is a wait for this machine, unless `queued` is false.
        """
        with self._lock:
            if self._state["TrainingJobStatus"] == "InProgress":
                self._transition(secondary, message, queued=queued and secondary == "Pending")

    def record(self, **fields: object) -> None:
        with self._lock:
            self._state.update(fields)

    def stop(self, reason: str = "Stopped") -> None:
        with self._lock:
            if self.ended.is_set():
                status = self._state["TrainingJobStatus"]
                raise ApiError(f"The request was rejected because the training job is in status {status}.")
            if not self.stop_reason:
                self.stop_reason = reason
                self._transition("Stopping", "Stopping the training job")
                self._state["TrainingJobStatus"] = "Stopping"

    def end(self, failure: str = "") -> None:
        """End as Failed if there is a failure, as Stopped if a stop was accepted, else as Completed."""
        with self._lock:
            status = "Failed" if failure else "Stopped" if self.stop_reason else "Completed"
            self._transition(
                self.stop_reason if status == "Stopped" else status, f"Training job {status.lower()}"
            )
            now = self._transitions[-1]["EndTime"] = self._state["LastModifiedTime"]
            self._state["TrainingJobStatus"] = status
            if failure:
                self._state["FailureReason"] = failure
            else:
                self._state["ModelArtifacts"] = {"S3ModelArtifacts": self.model_uri}
            if started := self._state.get("TrainingStartTime"):
                seconds = math.ceil(now - started)
                self.record(TrainingEndTime=now, TrainingTimeInSeconds=seconds, BillableTimeInSeconds=seconds)
            self.ended.set()

    def describe(self) -> Json:
        with self._lock:
            return {
                "EnableNetworkIsolation": False,
                "EnableInterContainerTrafficEncryption": False,
                "EnableManagedSpotTraining": False,
                **{name: value for name, value in self.request.items() if name != "Tags"},
                "StoppingCondition": {
                    **self.request.get("StoppingCondition", {}),
                    "MaxRuntimeInSeconds": self.max_runtime,
                },
                "TrainingJobArn": self.arn,
                "SecondaryStatusTransitions": [dict(transition) for transition in self._transitions],
                **self._state,
            }

    def _transition(self, secondary: str, message: str, *, queued: bool = False) -> None:
        for clock in self._clocks:
            clock.mark(self.name, waiting=queued)
        now = time.time()
        if self._state.get("SecondaryStatus") != secondary:
            if self._transitions:
                self._transitions[-1]["EndTime"] = now
            self._transitions.append({"Status": secondary, "StartTime": now})
        if self._transitions[-1].get("StatusMessage") != message:
            self._transitions[-1]["StatusMessage"] = message
            self._state.update(SecondaryStatus=secondary, LastModifiedTime=now)
