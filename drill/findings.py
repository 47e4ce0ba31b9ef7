"""Decides from a verdict whether the gate caught a defect."""

import enum
import re
from dataclasses import dataclass

from drill.defects import Defect, name_of
from relgate.verdict.model import Decision, Outcome, Verdict


class Status(enum.StrEnum):
    CAUGHT = "caught"
    MISSED = "MISSED"  # The gate would have let the defect through.
    ERROR = "ERROR"  # The run does not show whether the gate catches the defect.


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str


def judge(defect: Defect, verdict: Verdict, exit_code: int) -> Finding:
    """Count the defect as caught only if its test failed with the expected message and caused a NO-GO."""
    if not defect.form.fails_a_test:
        return _judge_evidence(defect, verdict, exit_code)
    if defect.silent:
        return _judge_metrics(defect, verdict, exit_code)
    result = next((result for result in verdict.results if name_of(result.test) == defect.test), None)
    outcome = result.outcome if result else Outcome.MISSING
    summary = f"{defect.test}: {outcome}. The gate said {verdict.decision}, with exit code {exit_code}."
    if result is None or outcome not in (Outcome.FAILED, Outcome.PASSED, Outcome.FLAKY, Outcome.WAIVED):
        return Finding(Status.ERROR, " ".join([summary, *verdict.reasons]))
    if (outcome, verdict.decision, exit_code) != (Outcome.FAILED, Decision.NO_GO, Decision.NO_GO.exit_code):
        return Finding(Status.MISSED, summary)
    # Search only the message. The traceback quotes the test's source, including assertions that passed.
    message = " ".join(result.detail.message.split())
    if found := re.search(defect.says, message):
        return Finding(Status.CAUGHT, found[0])
    return Finding(Status.ERROR, f"{defect.test} failed, but without saying /{defect.says}/: {message}")


def _judge_evidence(defect: Defect, verdict: Verdict, exit_code: int) -> Finding:
    """No test can notice such a defect, so the gate must say INCOMPLETE, and give the expected reason."""
    reasons = " ".join(verdict.reasons)
    summary = f"The gate said {verdict.decision}, with exit code {exit_code}: {reasons}"
    if not exit_code or not verdict.decision.exit_code:
        return Finding(Status.MISSED, summary)
    found = re.search(defect.says, reasons) if verdict.decision is Decision.INCOMPLETE else None
    return Finding(Status.CAUGHT, found[0]) if found else Finding(Status.ERROR, summary)


def _judge_metrics(defect: Defect, verdict: Verdict, exit_code: int) -> Finding:
    """The test must pass, and the expected metric must make the decision NO-GO all the same."""
    summary = f"The gate said {verdict.decision}, with exit code {exit_code}: {' '.join(verdict.reasons)}"
    if not exit_code or not verdict.decision.exit_code:
        return Finding(Status.MISSED, summary)
    messages = " ".join(found.message for found in verdict.metrics if found.is_regression)
    found = re.search(defect.says, messages) if verdict.decision is Decision.NO_GO else None
    return Finding(Status.CAUGHT, found[0]) if found else Finding(Status.ERROR, summary)
