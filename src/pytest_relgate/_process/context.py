"""The shard that this process belongs to: its settings, its journal and the running attempt."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from pathlib import Path
from typing import Iterator

from pytest_relgate._protocol.events import AttemptStarted, Waiting
from pytest_relgate._protocol.history import Attempt, History
from pytest_relgate._protocol.journal import ATTEMPT_VARIABLE, Journal
from pytest_relgate._protocol.runtime import Runtime
from pytest_relgate._protocol.shard_config import ShardConfig


class ShardContext:
    def __init__(self, settings: ShardConfig) -> None:
        self.settings = settings
        self.journal = Journal(Path(settings.journal))
        self._history = History(self.journal)
        self._reading = threading.RLock()

    @property
    def attempt_id(self) -> str:
        """Kept in the environment, so that a test's child processes know it too."""
        return os.environ.get(ATTEMPT_VARIABLE, "")

    def history(self) -> History:
        with self._reading:
            return self._history.refresh()

    def attempt(self) -> Attempt:
        """The running attempt, up to date with the journal."""
        return self.history().attempts.get(self.attempt_id) or Attempt(
            AttemptStarted(self.attempt_id, "", "")
        )

    @contextlib.contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        """Show the wait, and keep it off the test's clock."""
        self.journal.write(Waiting(self.attempt_id, reason))
        try:
            yield
        finally:
            self.journal.write(Waiting(self.attempt_id, ""))

    @functools.cached_property
    def runtime(self) -> Runtime:
        if self.settings.runtime.installed:
            return self.settings.runtime.installed
        with self.waiting("the runtime to be installed"):
            return self.settings.runtime.get()
