"""Finding out whether pytest fails for a reason that is not a test's result.

The failures that the journal has are taken off pytest's own count. Whatever status is left is then the
doing of a hook or a plugin, and no retry or waiver can be taken to excuse it.
"""

from __future__ import annotations

from typing import Any, Generator

import pytest

from pytest_relgate._process.context import WorkerContext
from pytest_relgate._protocol import events

_HARMLESS = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)  # The plan notices absent tests.
_CUTTING_OPTIONS = {"collectonly": "--collect-only", "setupplan": "--setup-plan", "setuponly": "--setup-only"}


class ExitStatus:
    """The controller and each worker have one, since a hook may fail the session in either."""

    def __init__(self, context: WorkerContext, config: pytest.Config) -> None:
        self._write = context.journal.write
        self._session: pytest.Session
        self._recorded_failures = 0
        for name, flag in _CUTTING_OPTIONS.items():
            if config.getoption(name, False):
                self._write(events.SessionCutShort(f"pytest ran with {flag} (see addopts)"))

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, Any, None]:
        before = self._session.testsfailed
        yield
        is_recorded = isinstance(report, pytest.CollectReport) or getattr(
            report, "relgate_attempt_failed", False
        )
        self._recorded_failures += is_recorded and report.failed and self._session.testsfailed > before

    pytest_collectreport = pytest_runtest_logreport

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        """As the innermost wrapper, this leaves pytest-cov and other hooks a session with no failure."""
        outcome = yield
        session.testsfailed = max(session.testsfailed - self._recorded_failures, 0)
        session.testscollected = session.testscollected or 1  # xdist keeps only the last worker's count.
        stop = str(outcome.excinfo[1]) if outcome.excinfo else str(session.shouldfail or session.shouldstop)
        if stop.startswith("stopping after") and self._recorded_failures:  # This is -x or --maxfail.
            self._write(events.SessionCutShort(f"pytest stopped early: {stop}"))
            outcome.force_result(True)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._write(events.SessionCutShort(f"pytest stopped early: {str(excinfo.value) or 'interrupted'}"))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        cause = str(excinfo.value).strip().rpartition("\n")[2]
        self._write(events.SessionCutShort(f"pytest had an internal error: {cause}"))

    def record(self, outcome: Any, subject: str, advice: str = "") -> int:
        """Record how `pytest_cmdline_main` has ended, and return the status."""
        if outcome.excinfo:
            error = outcome.excinfo[1]
            self._write(
                events.SessionFailed(f"{subject} ended with status 1, from {type(error).__name__}: {error}")
            )
            return 1
        status = int(outcome.get_result() or 0)
        if status in _HARMLESS:
            return 0
        advice = advice if status == pytest.ExitCode.TESTS_FAILED else ""
        self._write(events.SessionFailed(f"{subject} ended with status {status}{advice}"))
        return status
