"""Sends a training job's output to CloudWatch Logs, and reads its metrics from it."""

import math
import re
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from relgate.backends.local.jobs.training import TrainingJob

_GROUP = RESOURCES[ResourceKind.TRAINING].log_group
_BATCH_SIZE = 5000
_CREATE_GROUP_LOCK = threading.Lock()  # moto can lose a group that two requests create at once.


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
        """Queue the lines for `flush`, and remember the last value of each metric."""
        now = time.time()
        self._unsent[host].extend({"timestamp": int(now * 1000), "message": line} for line in lines if line)
        for name, pattern in self._patterns.items():
            for match in filter(None, map(pattern.search, lines)):
                with suppress(ValueError, TypeError):  # The matched text is not a number.
                    value = float(match[1] if pattern.groups else match[0])
                    if math.isfinite(value):
                        self._metrics[name] = {"MetricName": name, "Value": value, "Timestamp": now}

    def flush(self) -> None:
        """Send the queued lines, and put the metrics into the job's description."""
        for host, events in self._unsent.items():
            for remaining in range(len(events), 0, -_BATCH_SIZE):
                batch = [events.popleft() for _ in range(min(remaining, _BATCH_SIZE))]
                stream = self._stream(host)
                self._client.put_log_events(logGroupName=_GROUP, logStreamName=stream, logEvents=batch)
        if metrics := [self._metrics[name] for name in self._patterns if name in self._metrics]:
            self._job.record(FinalMetricDataList=metrics)

    def _stream(self, host: str) -> str:
        """Return the host's stream. As on SageMaker, it is created when the host first writes something."""
        if host not in self._streams:
            name = self._streams[host] = f"{self._job.name}/{host}-{int(time.time())}"
            with _CREATE_GROUP_LOCK, suppress(self._client.exceptions.ResourceAlreadyExistsException):
                self._client.create_log_group(logGroupName=_GROUP)
            with suppress(self._client.exceptions.ResourceAlreadyExistsException):
                self._client.create_log_stream(logGroupName=_GROUP, logStreamName=name)
        return self._streams[host]
