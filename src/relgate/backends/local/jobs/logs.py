"""Sends a host's output to CloudWatch Logs."""

import threading
import time
from contextlib import suppress
from typing import Any

from relgate.backends.local.disk.log_streams import DiskStream

_CREATE_GROUP_LOCK = threading.Lock()  # moto can lose a group that two requests create at once.


class HostLog:
    """One stream. As on SageMaker, it is created when there is first something to write."""

    def __init__(self, client: Any, group: str, stream: str) -> None:
        self.group, self.stream = group, stream
        self._client = client
        self._lock = threading.Lock()
        self._stored: DiskStream | None = None

    def add(self, lines: list[str]) -> None:
        lines = [line for line in lines if line]
        with self._lock:
            if lines and not self._stored:
                self._stored = self._create(lines.pop(0))
            if lines and self._stored:
                self._stored.append(lines)

    def _create(self, first_line: str) -> DiskStream:
        """The first line goes through the API, which checks the role's permissions. That is slow for many."""
        client, names = self._client, {"logGroupName": self.group, "logStreamName": self.stream}
        with _CREATE_GROUP_LOCK, suppress(client.exceptions.ResourceAlreadyExistsException):
            client.create_log_group(logGroupName=self.group)
        with suppress(client.exceptions.ResourceAlreadyExistsException):
            client.create_log_stream(**names)
        stored = DiskStream(client.meta.region_name, self.group, self.stream)
        client.put_log_events(
            **names, logEvents=[{"timestamp": int(time.time() * 1000), "message": first_line}]
        )
        return stored
