"""Writes each phase of a test to the journal as it really went, whatever other plugins report."""

from __future__ import annotations

import unittest
from typing import Any

import pytest

from pytest_relgate._aws import infra_errors
from pytest_relgate._hooks.time_limit import TimeLimitExceeded
from pytest_relgate._process.context import ShardContext
from pytest_relgate._protocol import events

_MOST_TEXT = 50_000
_SKIPS = (pytest.skip.Exception, pytest.xfail.Exception, unittest.SkipTest)


def record_phase(shard: ShardContext, report: pytest.TestReport, error: BaseException | None) -> None:
    if isinstance(error, TimeLimitExceeded):
        return  # the watchdog has recorded it
    outcome = _outcome(report, error)
    message = summary_of(report) if outcome != "passed" else ""
    if outcome != "failed":
        shard.journal.write(events.PhaseFinished(shard.attempt_id, str(report.when), outcome, message))
        return
    if error is not None and not report.failed:
        message = f"{type(error).__name__}: {error}"
    output = "\n".join(f"--- {title} ---\n{_tail(text)}" for title, text in report.sections)
    record_failure(shard, str(report.when), error, message, report.longreprtext, output)


def record_failure(
    shard: ShardContext, when: str, error: BaseException | None, message: str, text: str, output: str = ""
) -> None:
    transient = infra_errors.of_error(error, list(shard.attempt().jobs.values()))
    if transient is not None:
        shard.journal.write(events.InfraError(shard.attempt_id, message, transient))
    phase = events.PhaseFinished(
        shard.attempt_id, when, "failed", message[:4000], _tail(text), output, transient is not None
    )
    shard.journal.write(phase)


def summary_of(report: Any) -> str:
    """The reason of a skip, or the message of an error."""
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


def _outcome(report: pytest.TestReport, error: BaseException | None) -> str:
    if report.outcome not in ("passed", "skipped"):
        return "failed"
    expected = report.when == "call" and report.skipped and hasattr(report, "wasxfail")
    if error is not None and not isinstance(error, _SKIPS) and not expected:
        return "failed"
    return "skipped" if error is not None else report.outcome


def _tail(text: str) -> str:
    return (
        text
        if len(text) <= _MOST_TEXT
        else f"[{len(text) - _MOST_TEXT} characters cut]\n{text[-_MOST_TEXT:]}"
    )
