"""Watching a running shard from outside, for what it cannot mend itself."""

import contextlib
import os
import signal
import time

from pytest_relgate._protocol.events import PhaseFinished
from pytest_relgate._protocol.history import Attempt, History
from relgate.run import janitor

GRACE = 60  # seconds past a limit, after which the shard's own clock is taken to be stuck too


class Supervisor:
    def __init__(self, history: History, time_limit: float, *, grace: float = GRACE) -> None:
        self._history = history
        self._time_limit = time_limit
        self._grace = grace
        self._started = time.time()
        self._finished: float | None = None
        self._cleaned: set[str] = set()

    def look(self) -> str:
        """Return why the shard's processes must be ended, if they must."""
        history, now = self._history.refresh(), time.time()
        for name, attempt in list(history.attempts.items()):
            if attempt.crashed and name not in self._cleaned:
                self._cleaned.add(name)
                janitor.stop_jobs(history.journal, [attempt], by="crash")
            elif self._is_stuck(attempt, now):
                self._end(attempt)
        if history.finished:
            self._finished = self._finished or now
            return "pytest did not exit after its last test" if now - self._finished > self._grace else ""
        if not history.observed and now - self._started > self._time_limit + self._grace:
            return f"collecting the tests took longer than the time limit of {self._time_limit:g} s"
        return ""

    def _is_stuck(self, attempt: Attempt, now: float) -> bool:
        """A test that hangs in native code can keep its own watchdog from running."""
        began = attempt.began
        if (
            attempt.ended
            or not began.pid
            or any(each.when in ("teardown", "time limit") for each in attempt.phases)
        ):
            return False
        return now - began.at - attempt.waited(now) > began.time_limit + self._grace

    def _end(self, attempt: Attempt) -> None:
        began = attempt.began
        self._history.journal.write(
            PhaseFinished(
                began.attempt, "time limit", "failed", f"Past its time limit of {began.time_limit:g} s."
            )
        )
        with contextlib.suppress(ProcessLookupError):
            os.kill(began.pid, signal.SIGKILL)
