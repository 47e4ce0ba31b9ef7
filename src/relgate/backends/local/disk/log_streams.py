"""The log streams of jobs and endpoints, whose events are in files in the temporary folder."""

import bisect
import heapq
import itertools
import json
import os
import re
import tempfile
import threading
import time
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from moto.core.utils import utcnow
from moto.logs.exceptions import InvalidParameterException
from moto.logs.models import LogStream, logs_backends
from moto.logs.utils import EventMessageFilter

from pytest_relgate._protocol.resources import Json
from relgate.backends.local.errors import ApiError
from relgate.backends.local.settings import ACCOUNT

# These are CloudWatch's limits for a page.
_MAX_PAGE_EVENTS, _MAX_PAGE_BYTES = 10_000, 1 << 20


class Event(NamedTuple):
    timestamp: int
    event_id: int
    message: str

    @property
    def ingestion_time(self) -> int:
        return self.timestamp

    def reply(self) -> Json:
        return {"timestamp": self.timestamp, "message": self.message, "ingestionTime": self.timestamp}


class _EventFile:
    """Events in order of time, numbered from 0. Each line of the file holds a batch with one timestamp."""

    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(prefix="log-")
        os.close(descriptor)
        self._path = Path(name)
        self._lock = threading.Lock()
        self._length = 0
        # These have an entry for each batch.
        self._first_numbers, self.timestamps, self._offsets = array("q"), array("q"), array("q")

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Event]:
        return self.read(0, len(self))

    def append(self, timestamp: int, messages: list[str]) -> None:
        with self._lock, self._path.open("ab") as file:
            offset = file.tell()
            file.write(json.dumps(messages).encode() + b"\n")
            file.flush()
            self._offsets.append(offset)
            self._first_numbers.append(self._length)
            self.timestamps.append(max([timestamp, *self.timestamps[-1:]]))
            self._length += len(messages)

    def count_before(self, timestamp: int | None, default: int) -> int:
        """Return how many events are older than that, or the default if there is no timestamp."""
        if not timestamp:
            return default
        with self._lock:
            batch = bisect.bisect_left(self.timestamps, timestamp)
            return self._first_numbers[batch] if batch < len(self.timestamps) else self._length

    def read(self, start: int, stop: int) -> Iterator[Event]:
        stop = min(stop, len(self))
        if start >= stop:
            return
        batch = bisect.bisect_right(self._first_numbers, start) - 1
        with self._path.open("rb") as file:
            file.seek(self._offsets[batch])
            while start < stop:
                first, timestamp = self._first_numbers[batch], self.timestamps[batch]
                for message in json.loads(file.readline())[start - first : stop - first]:
                    yield Event(timestamp, start, message)
                    start += 1
                batch += 1


class DiskStream(LogStream):
    """Takes the place of a stream that moto has just created."""

    def __init__(self, region: str, group_name: str, name: str) -> None:
        group = logs_backends[ACCOUNT][region].groups[group_name]
        super().__init__(group, name)
        self.file = _EventFile()
        self.events: Any = self.file
        group.streams[name] = self

    def append(self, messages: list[str], timestamp: int = 0) -> None:
        self.last_ingestion_time = utcnow()
        self.stored_bytes += sum(map(len, messages))
        self.file.append(timestamp or int(time.time() * 1000), messages)

    def put_log_events(self, log_events: list[Json]) -> str:
        for event in log_events:
            self.append([event["message"]], event["timestamp"])
        return f"{len(self.file):056}"

    def _update(self) -> None:
        if timestamps := self.file.timestamps:
            vars(self).update(first_event_timestamp=timestamps[0], last_event_timestamp=timestamps[-1])

    def get_log_events(
        self, start_time: Any, end_time: Any, limit: int, next_token: str | None, start_from_head: Any
    ) -> tuple[list[Json], str, str]:
        """Return a page, and the tokens before and after it. At either end, a token leads to itself."""
        low, high = self.file.count_before(start_time, 0), self.file.count_before(end_time, len(self.file))
        # The empty stream that this one has replaced may have given out a token for the position -1.
        token = re.fullmatch(
            r"([bf])/(-?\d+)", next_token or (f"f/{low}" if start_from_head else f"b/{high}")
        )
        if not token:
            raise InvalidParameterException("The specified nextToken is invalid.")
        position, limit = max(low, min(int(token[2]), high)), limit or _MAX_PAGE_EVENTS
        if token[1] == "f":
            page = list(_first_page(self.file.read(position, high), limit))
        else:
            page = _last_page(self.file.read(max(low, position - limit), position))
            position -= len(page)
        return [event.reply() for event in page], f"b/{position}", f"f/{position + len(page)}"


def _first_page(events: Iterable[Any], limit: int) -> Iterator[Any]:
    size = 0
    for event in itertools.islice(events, limit):
        size += len(event.message)
        if size > _MAX_PAGE_BYTES:
            return
        yield event


def _last_page(events: Iterable[Event]) -> list[Event]:
    page, size = deque[Event](), 0
    for event in events:
        page.append(event)
        size += len(event.message)
        while size > _MAX_PAGE_BYTES:
            size -= len(page.popleft().message)
    return list(page)


class _Match(NamedTuple):
    timestamp: int
    stream: str
    event_id: int
    message: str


def filter_events(region: str, request: Json) -> Json | None:
    """Return the reply to FilterLogEvents, or None if the group is not SageMaker's, and is for moto."""
    group = logs_backends[ACCOUNT][region].groups.get(request.get("logGroupName", ""))
    if not group or not group.name.startswith("/aws/sagemaker/"):
        return None
    streams = dict(group.streams)
    names = [name for name in streams if name.startswith(request.get("logStreamNamePrefix", ""))]
    names = [name for name in names if name in request.get("logStreamNames", names)]
    token = re.fullmatch(r"(\d+)/(\d+)/(.*)", request.get("nextToken", "0/0/"))
    if not token:
        raise ApiError("The specified nextToken is invalid.", code="InvalidParameterException")
    first = _Match(int(token[1]), token[3], int(token[2]), "")
    merged = heapq.merge(*(_matches(name, streams[name], request, first.timestamp) for name in names))
    limit = min(request.get("limit") or _MAX_PAGE_EVENTS, _MAX_PAGE_EVENTS)
    for_page, from_start = itertools.tee(match for match in merged if match >= first)
    page = list(_first_page(for_page, limit))
    events = [
        Event(match.timestamp, match.event_id, match.message).reply()
        | {"logStreamName": match.stream, "eventId": f"{match.stream}/{match.event_id}"}
        for match in page
    ]
    following = next(itertools.islice(from_start, len(page), None), None)
    more = (
        {"nextToken": f"{following.timestamp}/{following.event_id}/{following.stream}"} if following else {}
    )
    return {"events": events, "searchedLogStreams": [], **more}


def _matches(name: str, stream: LogStream, request: Json, since: int) -> Iterator[_Match]:
    since, until = max(since, request.get("startTime", 0)), request.get("endTime")
    pattern = EventMessageFilter(request.get("filterPattern", ""))
    events: Iterable[Any] = stream.events
    if isinstance(stream, DiskStream):
        events = stream.file.read(stream.file.count_before(since, 0), len(stream.file))
    for event in events:
        if until and event.timestamp > until:
            return
        if event.timestamp >= since and pattern.matches(event.message):
            yield _Match(event.timestamp, name, event.event_id, event.message)
