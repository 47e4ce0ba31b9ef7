"""A shard's journal.jsonl: one JSON line for each event, which several processes append at once."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path
from typing import Any, Iterable

from pytest_relgate._process.unpatched import read_from, real
from pytest_relgate._protocol.events import EVENTS_BY_TAG, Event, Phase, PhaseResult, StopCause
from pytest_relgate._protocol.redaction import redact
from pytest_relgate._protocol.resources import ResourceKind

FORMAT = 2

_ENUMS = {"kind": ResourceKind, "stopped_by": StopCause, "when": Phase, "outcome": PhaseResult}
_FREE_TEXT = {
    "message",
    "text",
    "output",
    "reason",
    "log_tail",
    "script_error",
    "stop_error",
    "cut_short",
    "value",
}
# Lines of format 1 have no `format`, and name their event under `record`.
_FORMAT_1_TAGS = {
    "Observed": "environment",
    "Collected": "test_collected",
    "Dropped": "test_deselected",
    "NotCollected": "collection_problem",
    "Began": "attempt_started",
    "Phase": "phase_finished",
    "Job": "job",
    "Trouble": "infra_error",
    "Waiting": "waiting",
    "UsedRuntime": "runtime_used",
    "Note": "note",
    "Ended": "attempt_ended",
    "Crashed": "attempt_crashed",
    "Finished": "session_finished",
    "Aborted": "shard_aborted",
    "Doubted": "results_invalidated",
}


class DamagedJournal(Exception):
    """A whole line of the journal is not an event that this version knows."""


class Journal:
    """Reads and writes a journal, whatever a test has patched in this process.

    A reader that has no use for some kinds of event names them as `ignored`, and is spared parsing them.
    """

    def __init__(self, path: Path | str, *, ignored: Iterable[type[Event]] = ()) -> None:
        self.path = str(path)
        self._ignored = tuple(map(_start_of_line, ignored))
        self._offset = 0
        self._format_1_failure_seen = False

    def write(self, *events: Event) -> None:
        """Append the events. They survive the death of this process from the moment this returns."""
        lines = b"".join(map(_line_of, events))
        descriptor = real.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            real.flock(descriptor, fcntl.LOCK_EX)
            size = real.fstat(descriptor).st_size
            if size and real.pread(descriptor, 1, size - 1) != b"\n":
                # A writer was killed in the middle of a line, which must not swallow this one.
                real.ftruncate(descriptor, real.pread(descriptor, size, 0).rfind(b"\n") + 1)
            while lines:
                lines = lines[real.write(descriptor, lines) :]
        finally:
            real.flock(descriptor, fcntl.LOCK_UN)  # A forked child may have the file open too.
            real.close(descriptor)

    def read(self) -> list[Event]:
        """Return the events added since the last call. An unfinished last line waits for the next call."""
        lines = self._new_lines().splitlines()
        return [self._parse(line) for line in lines if not line.startswith(self._ignored)]

    def skim_for(self, *kinds: type[Event]) -> bool:
        """Pass over the events that `read` would return, and return whether one may be of these kinds."""
        lines = self._new_lines()
        return any(_start_of_line(kind) in lines for kind in kinds)

    def _new_lines(self) -> bytes:
        try:
            data = read_from(self.path, self._offset)
        except (FileNotFoundError, NotADirectoryError):
            return b""
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        return whole

    def _parse(self, line: bytes) -> Event:
        try:
            fields = real.from_json(line.decode())
            if b"\\ud" in line:
                fields = _escape_surrogates(fields)
            if "record" in fields:
                fields = self._upgrade(fields)
            if fields.pop("format") > FORMAT:
                raise DamagedJournal(f"{self.path} is from a newer relgate. Upgrade relgate.")
            for name in _ENUMS.keys() & fields.keys():
                fields[name] = _ENUMS[name](fields[name])
            return EVENTS_BY_TAG[fields.pop("event")](**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedJournal(f"{self.path} has a damaged line: {line[:80]!r}") from error

    def _upgrade(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Convert a line of format 1."""
        tag = _FORMAT_1_TAGS[fields.pop("record")]
        if fields.get("outcome") == "failed" or tag == "attempt_crashed" or fields.get("skipped") is False:
            self._format_1_failure_seen = True
        if "trouble" in fields:
            fields["infra_error"] = fields.pop("trouble")
        if tag == "session_finished":  # Its status still included the tests' own failures.
            explained = fields["cut_short"] or (fields["exit_status"] == 1 and self._format_1_failure_seen)
            fields["exit_status"] = 0 if explained else fields["exit_status"]
        return {"event": tag, "format": FORMAT, **fields}


def _line_of(event: Event) -> bytes:
    fields = {"event": event.tag, "format": FORMAT, **vars(event)}
    for name in _FREE_TEXT & fields.keys():
        fields[name] = fields[name] and redact(fields[name])
    return f"{real.to_json(fields)}\n".encode()


def _start_of_line(kind: type[Event]) -> bytes:
    return f'{{"event": "{kind.tag}"'.encode()


def _escape_surrogates(value: Any) -> Any:
    """Spell out lone surrogates, which no report can encode."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, list):
        return [_escape_surrogates(item) for item in value]
    if isinstance(value, dict):
        return {_escape_surrogates(key): _escape_surrogates(item) for key, item in value.items()}
    return value
