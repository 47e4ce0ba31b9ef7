"""Reads a training job's metrics from its log, for its description and for CloudWatch."""

import math
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.resources import Json
from relgate.backends.local.jobs.training import TrainingJob

_NAMESPACE = "/aws/sagemaker/TrainingJobs"
_PUBLISH_SECONDS = 10


class JobMetrics:
    def __init__(self, job: TrainingJob, get_client: Callable[[], Any]) -> None:
        """`get_client` returns a client of CloudWatch, which most jobs do not need."""
        self._job = job
        self._get_client = get_client
        definitions = job.request["AlgorithmSpecification"].get("MetricDefinitions", [])
        self._patterns = {metric["Name"]: re.compile(metric["Regex"]) for metric in definitions}
        self._last: dict[str, Json] = {}
        self._unpublished: dict[str, Json] = {}
        self._published_at = time.monotonic()
        self._lock = threading.Lock()

    def add(self, lines: list[str]) -> None:
        for name, pattern in self._patterns.items():
            values = []
            for match in filter(None, map(pattern.search, lines)):
                with suppress(ValueError, TypeError):  # The matched text is not a number.
                    values.append(float(match[1] if pattern.groups else match[0]))
            if finite := list(filter(math.isfinite, values)):
                self._add_values(name, finite)
            if values:
                self._note_last(name, values[-1])

    def _note_last(self, name: str, value: float) -> None:
        """A description has only finite values, so it would hide a loss that has ended as NaN."""
        with self._lock:
            before = set(self._job.ran.get("not_finite", []))
            after = before - {name} if math.isfinite(value) else before | {name}
            if after != before:
                self._job.add_evidence({"not_finite": sorted(after)})

    def _add_values(self, name: str, values: list[float]) -> None:
        with self._lock:
            self._last[name] = {"MetricName": name, "Value": values[-1], "Timestamp": time.time()}
            self._job.record(
                FinalMetricDataList=[self._last[name] for name in self._patterns if name in self._last]
            )
            empty = {"SampleCount": 0, "Sum": 0, "Minimum": math.inf, "Maximum": -math.inf}
            before = self._unpublished.get(name, empty)
            self._unpublished[name] = {
                "SampleCount": before["SampleCount"] + len(values),
                "Sum": before["Sum"] + sum(values),
                "Minimum": min(before["Minimum"], *values),
                "Maximum": max(before["Maximum"], *values),
            }

    def publish(self, *, force: bool = False) -> None:
        """Send what has been read since the last time to CloudWatch, if that is due."""
        if not force and time.monotonic() - self._published_at < _PUBLISH_SECONDS:
            return
        with self._lock:
            unpublished, self._unpublished, self._published_at = self._unpublished, {}, time.monotonic()
        dimensions = [{"Name": "TrainingJobName", "Value": self._job.name}]
        data = [
            {
                "MetricName": name,
                "Dimensions": dimensions,
                "Timestamp": time.time(),
                "StatisticValues": statistics,
            }
            for name, statistics in unpublished.items()
        ]
        try:
            if data:
                self._get_client().put_metric_data(Namespace=_NAMESPACE, MetricData=data)
        except Exception as error:
            if not infra_errors.is_denied(error):  # A job goes on if its role may not publish metrics.
                raise
