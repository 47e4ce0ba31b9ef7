"""Whether a verdict shows that the gate caught a defect."""

import enum
import re
from dataclasses import dataclass

from drill.defects import Defect, name_of
from relgate.verdict.model import Decision, Outcome, Verdict


class Status(enum.StrEnum):
    CAUGHT = "caught"
    MISSED = "MISSED"  # the gate would have let the defect through
    ERROR = "ERROR"  # the trial proves nothing either way


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str


def judge(defect: Defect, verdict: Verdict, exit_code: int) -> Finding:
    result = next((each for each in verdict.results if name_of(each.test) == defect.test), None)
    outcome = result.outcome if result else Outcome.MISSING
    said = f"{defect.test}: {outcome}. The gate said {verdict.decision}, with exit code {exit_code}."
    if result is None or outcome not in (Outcome.FAILED, Outcome.PASSED, Outcome.FLAKY, Outcome.WAIVED):
        return Finding(Status.ERROR, " ".join([said, *verdict.reasons]))
    if (outcome, verdict.decision, exit_code) != (Outcome.FAILED, Decision.NO_GO, Decision.NO_GO.exit_code):
        return Finding(Status.MISSED, said)
    # Not the traceback: it quotes the test's source, with the words of assertions that held.
    message = " ".join(result.detail.message.split())
    if found := re.search(defect.says, message):
        return Finding(Status.CAUGHT, found[0])
    return Finding(Status.ERROR, f"{defect.test} failed, but without saying /{defect.says}/: {message}")
