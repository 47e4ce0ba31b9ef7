"""The record of a tuning job, which its thread writes and requests read."""

import threading
import time
from collections import Counter
from dataclasses import dataclass

from relgate.backends.local.errors import ApiError
from relgate.backends.local.settings import ACCOUNT
from relgate.backends.local.training.job import QueueClock, TrainingJob
from relgate.backends.local.tuning.search import Definition, Search
from relgate.backends.local.tuning.space import Point
from relgate.backends.local.wire import Json

OBJECTIVE = "FinalHyperParameterTuningJobObjectiveMetric"

_SUMMARY = (
    "TrainingJobName",
    "TrainingJobArn",
    "CreationTime",
    "TrainingStartTime",
    "TrainingEndTime",
    "TrainingJobStatus",
    "FailureReason",
)
_RETRYABLE = ("InternalServerError:", "CapacityError:")


@dataclass(frozen=True)
class Trial:
    job: TrainingJob
    definition: Definition
    point: Point

    def summary(self) -> Json:
        described, objective = self.job.describe(), self.definition.objective
        summary = {key: described[key] for key in _SUMMARY if key in described}
        summary["TunedHyperParameters"] = self.point
        if name := self.definition.fields.get("DefinitionName"):
            summary["TrainingJobDefinitionName"] = name
        if summary["TrainingJobStatus"] in ("InProgress", "Stopping"):
            return summary | {"ObjectiveStatus": "Pending"}
        metrics = {each["MetricName"]: each["Value"] for each in described.get("FinalMetricDataList", [])}
        if summary["TrainingJobStatus"] == "Failed" or objective["MetricName"] not in metrics:
            return summary | {"ObjectiveStatus": "Failed"}
        final = objective | {"Value": metrics[objective["MetricName"]]}
        return summary | {"ObjectiveStatus": "Succeeded", OBJECTIVE: final}


class TuningJob:
    def __init__(self, request: Json, search: Search, *, region: str, env: str) -> None:
        self.request = request
        self.search = search
        self.region = region
        self.env = env
        self.name: str = request["HyperParameterTuningJobName"]
        self.arn = f"arn:aws:sagemaker:{region}:{ACCOUNT}:hyper-parameter-tuning-job/{self.name}"
        self.tags: dict[str, str] = {tag["Key"]: tag["Value"] for tag in request.get("Tags", [])}
        self.note = search.note
        self.trials: list[Trial] = []
        self.queued = QueueClock()
        self.stopping = threading.Event()
        self.ended = threading.Event()
        self._lock = threading.Lock()
        self._state: Json = {"CreationTime": time.time()}
        self._enter("InProgress")

    @property
    def ran(self) -> Json:
        return next((trial.job.ran for trial in self.trials if trial.job.ran), {})

    @property
    def runtime(self) -> float:
        """Its age in seconds, less the time in which a trial waited for this machine."""
        now: float = self._state.get("HyperParameterTuningEndTime", time.time())
        return max(0.0, now - float(self._state["CreationTime"]) - self.queued.seconds)

    def summaries(self) -> list[Json]:
        return [trial.summary() | {"TuningJobName": self.name} for trial in self.trials.copy()]

    def stop(self) -> None:
        with self._lock:
            if self.ended.is_set():
                status = self._state["HyperParameterTuningJobStatus"]
                raise ApiError(f"The request was rejected because the tuning job is in status {status}.")
            self._enter("Stopping")
            self.stopping.set()

    def end(self, failure: str) -> None:
        """End as Stopped if a stop was accepted, else as Failed if there is a failure, else as Completed."""
        with self._lock:
            status = "Stopped" if self.stopping.is_set() else "Failed" if failure else "Completed"
            reason = {"FailureReason": failure} if status == "Failed" else {}
            self._enter(status, HyperParameterTuningEndTime=time.time(), **reason)
            self.ended.set()

    def describe(self) -> Json:
        state = self._state  # read first, so that an ended job never shows a running trial
        summaries, winner = self.summaries(), {}
        if found := best(summaries):
            winner = {"BestTrainingJob": found}
        defined = [each.fields | {"StaticHyperParameters": each.static} for each in self.search.definitions]
        single = "TrainingJobDefinition" in self.request
        return {
            "HyperParameterTuningJobName": self.name,
            "HyperParameterTuningJobArn": self.arn,
            "HyperParameterTuningJobConfig": self.request["HyperParameterTuningJobConfig"],
            **({"TrainingJobDefinition": defined[0]} if single else {"TrainingJobDefinitions": defined}),
            **_counters(summaries),
            "ConsumedResources": {"RuntimeInSeconds": round(self.runtime)},
            **winner,
            **state,
        }

    def _enter(self, status: str, **fields: object) -> None:
        changes = {"HyperParameterTuningJobStatus": status, "LastModifiedTime": time.time(), **fields}
        self._state = self._state | changes


def score(objective: Json, value: float) -> float:
    """More is better."""
    return value if objective["Type"] == "Maximize" else -value


def best(summaries: list[Json]) -> Json | None:
    """The trial with the best objective; of equals, the first."""
    scored = [summary for summary in summaries if OBJECTIVE in summary]
    return max(scored, key=lambda each: score(each[OBJECTIVE], each[OBJECTIVE]["Value"]), default=None)


def _counters(summaries: list[Json]) -> Json:
    statuses = Counter(map(_counted_as, summaries))
    objectives = Counter(summary["ObjectiveStatus"] for summary in summaries)
    names = ("Completed", "InProgress", "RetryableError", "NonRetryableError", "Stopped")
    return {
        "TrainingJobStatusCounters": {name: statuses[name] for name in names},
        "ObjectiveStatusCounters": {name: objectives[name] for name in ("Succeeded", "Pending", "Failed")},
    }


def _counted_as(summary: Json) -> str:
    status: str = summary["TrainingJobStatus"]
    if status == "Failed":
        return "RetryableError" if summary["FailureReason"].startswith(_RETRYABLE) else "NonRetryableError"
    return "InProgress" if status == "Stopping" else status
