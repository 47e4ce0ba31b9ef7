"""A job's output, on its way to CloudWatch Logs and to its metrics."""

import math
import re
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from relgate.backends.local.training.job import TrainingJob
from relgate.backends.local.wire import Json

GROUP = "/aws/sagemaker/TrainingJobs"
_BATCH = 5000
_CREATING = threading.Lock()  # moto can lose a group that two requests create at once


class JobLog:
    def __init__(self, job: TrainingJob, client: Any) -> None:
        self._job = job
        self._client = client
        definitions = job.request["AlgorithmSpecification"].get("MetricDefinitions", [])
        self._patterns = {metric["Name"]: re.compile(metric["Regex"]) for metric in definitions}
        self._metrics: dict[str, Json] = {}
        self._unsent: dict[str, deque[Json]] = {instance.name: deque() for instance in job.instances}
        self._streams: dict[str, str] = {}
        if job.note:
            note = {"timestamp": int(time.time() * 1000), "message": f"relgate: {job.note}"}
            self._unsent[job.instances[0].name].append(note)

    def add(self, host: str, lines: list[str]) -> None:
        now = time.time()
        self._unsent[host].extend({"timestamp": int(now * 1000), "message": line} for line in lines if line)
        for name, pattern in self._patterns.items():
            for found in filter(None, map(pattern.search, lines)):
                with suppress(ValueError, TypeError):  # what was matched is no number
                    if math.isfinite(value := float(found[min(1, pattern.groups)])):
                        self._metrics[name] = {"MetricName": name, "Value": value, "Timestamp": now}

    def flush(self) -> None:
        for host, events in self._unsent.items():
            for left in range(len(events), 0, -_BATCH):
                batch = [events.popleft() for _ in range(min(left, _BATCH))]
                self._client.put_log_events(
                    logGroupName=GROUP, logStreamName=self._stream(host), logEvents=batch
                )
        if metrics := [self._metrics[name] for name in self._patterns if name in self._metrics]:
            self._job.record(FinalMetricDataList=metrics)

    def _stream(self, host: str) -> str:
        """As on SageMaker, a host has no stream until it has written something."""
        if host not in self._streams:
            name = self._streams[host] = f"{self._job.name}/{host}-{int(time.time())}"
            with _CREATING, suppress(self._client.exceptions.ResourceAlreadyExistsException):
                self._client.create_log_group(logGroupName=GROUP)
            with suppress(self._client.exceptions.ResourceAlreadyExistsException):
                self._client.create_log_stream(logGroupName=GROUP, logStreamName=name)
        return self._streams[host]
