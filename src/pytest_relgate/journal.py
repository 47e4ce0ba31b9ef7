"""A shard's journal: one JSON line per record, appended to by several processes at once."""

from __future__ import annotations

import dataclasses
import fcntl
import json
import os
from pathlib import Path
from typing import get_args

from pytest_relgate.records import Record
from pytest_relgate.redaction import redact

JOURNAL_VARIABLE = "RELGATE_JOURNAL"
ATTEMPT_VARIABLE = "RELGATE_ATTEMPT"

_FREE_TEXT = {"message", "text", "output", "reason", "log_tail", "cut_short"}
_KINDS = {kind.__name__: kind for kind in get_args(Record)}


class DamagedJournal(Exception):
    """A whole line of the journal is no record."""


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def write(self, record: Record) -> None:
        """Append the record. It survives the death of this process from the moment this returns."""
        fields = dataclasses.asdict(record)
        for name in _FREE_TEXT & fields.keys():
            fields[name] = redact(fields[name])
        line = json.dumps({"record": type(record).__name__, **fields})
        with self.path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                # A writer was killed in mid-line; its fragment must not swallow this record.
                file.truncate(os.pread(file.fileno(), size, 0).rfind(b"\n") + 1)
            file.write(line.encode() + b"\n")

    def read(self) -> list[Record]:
        """Return the records added since the last call. An unfinished last line waits for the next."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:
            return []
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        return [self._parse(line) for line in whole.splitlines()]

    def _parse(self, line: bytes) -> Record:
        try:
            fields = json.loads(line)
            record: Record = _KINDS[fields.pop("record")](**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedJournal(f"{self.path} has a damaged line: {line[:80]!r}") from error
        return record


def current() -> tuple[Journal, str] | None:
    """The journal and attempt of the running test, also in its child processes; None outside a test."""
    path, attempt = os.environ.get(JOURNAL_VARIABLE), os.environ.get(ATTEMPT_VARIABLE)
    return (Journal(Path(path)), attempt) if path and attempt else None
