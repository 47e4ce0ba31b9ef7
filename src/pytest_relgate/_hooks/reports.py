"""Turning pytest's reports, errors and warnings into the journal's events."""

from __future__ import annotations

import unittest
import warnings
from typing import Any

import pytest

from pytest_relgate._aws import infra_errors, sdk
from pytest_relgate._aws.infra_errors import InfraKind
from pytest_relgate._hooks.time_limit import TimeLimitExceeded
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._protocol import events
from pytest_relgate._protocol.events import Phase, PhaseResult
from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR

SKIPS = (pytest.skip.Exception, pytest.xfail.Exception, unittest.SkipTest)

_MAX_TEXT = 50_000
_MAX_MESSAGE = 4000
# pytest passes these tests, but warns that an assertion may have gone unchecked.
_CANNOT_FAIL_CATEGORIES = {
    "PytestCollectionWarning",
    "PytestReturnNotNoneWarning",
    "PytestUnhandledCoroutineWarning",
    "PytestUnhandledThreadExceptionWarning",
    "PytestUnraisableExceptionWarning",
}
_CANNOT_FAIL_PHRASES = ("was never awaited", "is not None from a test case", "assertion is always true")


def result_of(report: pytest.TestReport, error: BaseException | None) -> PhaseResult:
    """Return the phase's result. It is pytest's, unless an error would then count for nothing."""
    if report.outcome not in ("passed", "skipped"):
        return PhaseResult.FAILED
    if error is None or isinstance(error, SKIPS):
        return PhaseResult.SKIPPED if error else PhaseResult(report.outcome)
    xfail_outside_call = hasattr(report, "wasxfail") and report.when != "call"
    return PhaseResult.FAILED if report.passed or xfail_outside_call else PhaseResult.SKIPPED


def record_failure(
    context: WorkerContext,
    when: Phase,
    error: BaseException | None,
    message: str,
    text: str,
    output: str = "",
) -> None:
    """Record that a phase of the running attempt failed, and whether that was an infrastructure error."""
    attempt, result = context.attempt_id, PhaseResult.FAILED
    jobs = list(context.worker().jobs.values())
    infra, job = infra_errors.of_error(error, jobs), sdk.failed_job(error, jobs)
    if error is not None and sdk.refuses_role(error, is_local=context.config.loopback_only):
        infra = InfraKind.LASTING
    # The driver has recorded why. A fixture that it interrupted raises the same error for later tests.
    if isinstance(error, TimeLimitExceeded):
        cause = context.history().attempt(error.attempt).time_limit_failure
        if cause:
            message, infra = cause.message, InfraKind.LASTING if cause.infra_error else None
            result = PhaseResult.INTERRUPTED if error.attempt == attempt else result
    if infra and (remedy := infra_errors.remedy_of_backend(error)):
        message = f"{LOCAL_BACKEND_ERROR}: {remedy} {message}"
    if infra:
        about_credentials = infra_errors.is_about_credentials(infra_errors.root_code(error))
        context.journal.write(
            events.InfraError(attempt, message, infra is InfraKind.TRANSIENT, about_credentials)
        )
    message, text = message[:_MAX_MESSAGE], _tail(text)
    context.journal.write(
        events.PhaseFinished(
            attempt, when, result, message, text, output, bool(infra), job.name if job else ""
        )
    )


def summary_of(report: Any) -> str:
    """Return the reason of a skip, or the message of an error."""
    if hasattr(report, "wasxfail") and report.skipped:
        return f"expected to fail: {report.wasxfail}".rstrip(": ")
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).replace("Skipped: ", "", 1)
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return str(crash.message)
    lines = report.longreprtext.strip().splitlines()
    errors = [line[1:].strip() for line in lines if line.startswith("E ")]
    return str((errors or lines or [""])[-1])


def output_of(report: pytest.TestReport) -> str:
    return "\n".join(f"--- {title} ---\n{_tail(text)}" for title, text in report.sections)


def cannot_fail_warning(warning: warnings.WarningMessage) -> str:
    """Return the warning's text if it says that a test may be unable to fail, and otherwise ""."""
    category, text = warning.category.__name__, str(warning.message).strip()
    if category in _CANNOT_FAIL_CATEGORIES or any(phrase in text for phrase in _CANNOT_FAIL_PHRASES):
        first, *rest = text.splitlines() or [""]
        last = f" {rest[-1].strip()}" if "Traceback (most recent call last)" in text and rest else ""
        return f"{category}: {first}{last}"[:_MAX_MESSAGE]
    return ""


def _tail(text: str) -> str:
    if len(text) <= _MAX_TEXT:
        return text
    return f"[{len(text) - _MAX_TEXT} characters cut]\n{text[-_MAX_TEXT:]}"
