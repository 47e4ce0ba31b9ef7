"""A test's time limit. It leaves SIGALRM to the suites, many of which time themselves with it."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from typing import Any, Generator, Iterator

import pytest

from pytest_relgate._aws.interception import BotocoreInterceptor
from pytest_relgate._process.context import ShardContext
from pytest_relgate._protocol import events

_GRACE = 20  # seconds that a test gets to unwind before its worker is ended


class TimeLimitExceeded(BaseException):
    """Not an Exception, so that a test's own retry loop cannot swallow it."""


class Watchdog:
    def __init__(self, shard: ShardContext, watch: BotocoreInterceptor) -> None:
        self._watch = watch
        self._shard = shard
        self._in_test_code = False
        self._thread = threading.get_ident()

    @contextlib.contextmanager
    def watching(self, *, afresh: bool = False) -> Iterator[None]:
        """Hold the block to the attempt's limit, counted from the attempt's start or, afresh, from now."""
        done = threading.Event()
        since = time.time() if afresh else None
        guard = threading.Thread(target=self._guard, args=(done, since), name="relgate-watchdog", daemon=True)
        guard.start()
        try:
            yield
        finally:
            done.set()
            guard.join()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        signal.signal(signal.SIGUSR2, self._interrupt)
        self._in_test_code = True
        yield
        self._in_test_code = False

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def _interrupt(self, *_: object) -> None:
        if self._in_test_code:
            raise TimeLimitExceeded

    def _guard(self, done: threading.Event, since: float | None) -> None:
        while (left := self._time_left(since)) > 0:
            if done.wait(max(left, 0.2)):
                return
            self._watch.refresh_jobs()  # they may have been queued, which the clock does not count
        self._expire()
        if self._in_test_code:
            signal.pthread_kill(self._thread, signal.SIGUSR2)
        self._watch.stop_jobs(by="time limit")
        if not done.wait(_GRACE):
            os._exit(1)

    def _time_left(self, since: float | None) -> float:
        attempt, now = self._shard.attempt(), time.time()
        spent = now - since if since else now - attempt.began.at - attempt.waited(now)
        return attempt.began.time_limit - spent

    def _expire(self) -> None:
        stack = "".join(traceback.format_stack(sys._current_frames()[self._thread], limit=12))
        pending = self._watch.pending_job()
        limit = f"time limit of {self._shard.attempt().began.time_limit:g} s"
        message = (
            f"The job {pending.name} was still pending at the {limit}." if pending else f"Past its {limit}."
        )
        phase = events.PhaseFinished(
            self._shard.attempt_id, "time limit", "failed", message, stack, trouble=bool(pending)
        )
        self._shard.journal.write(phase)
