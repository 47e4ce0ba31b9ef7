"""Interrupting a test when the driver says that it is past its time limit.

The driver keeps the clock, and sends SIGUSR2. That leaves SIGALRM to the suites, many of which time
themselves with it.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
from typing import Any, Generator, Iterator

import pytest

from pytest_relgate._process.unpatched import now
from pytest_relgate._protocol.events import AttemptStarted

_BEGUN_SECONDS = 1


class TimeLimitExceeded(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Like pytest's own failures it is not an Exception, so that a test's retry loop cannot swallow it."""

    def __init__(self, attempt: str) -> None:
        super().__init__("Past its time limit.")
        self.attempt = attempt


class TimeoutGuard:
    def __init__(self) -> None:
        self.attempt: AttemptStarted | None = None
        self.expired_timeout: float | None = None  # The limit of pytest-timeout, once that has fired.
        self._in_test_code = False

    def install(self) -> None:
        with contextlib.suppress(ValueError):  # Outside the main thread the signal ends the worker.
            signal.signal(signal.SIGUSR2, self._interrupt)
        # The stacks go to the shard's log even if the test hangs in native code.
        faulthandler.register(signal.SIGUSR2, os.dup(2), chain=True)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        self._in_test_code = True
        try:
            yield
        finally:
            self._in_test_code = False

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        with self.interruptible():
            yield

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    @pytest.hookimpl(hookwrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> Generator[None, Any, None]:
        """Notice when pytest-timeout fires, since a test or a library may swallow its exception."""
        before = signal.getsignal(signal.SIGALRM)
        yield
        handler = signal.getsignal(signal.SIGALRM)
        if handler is before or not callable(handler):
            return

        def on_alarm(number: int, frame: Any) -> None:
            __tracebackhide__ = True
            try:
                handler(number, frame)
            except BaseException:
                self.expired_timeout = settings.timeout
                raise

        signal.signal(signal.SIGALRM, on_alarm)

    def _interrupt(self, *_: object) -> None:
        __tracebackhide__ = True
        attempt = self.attempt
        # A signal for a test that ended just in time must not reach the next one, which has barely begun.
        has_begun = attempt and now() - attempt.at > min(attempt.time_limit / 2, _BEGUN_SECONDS)
        if self._in_test_code and attempt and has_begun:
            raise TimeLimitExceeded(attempt.attempt)
