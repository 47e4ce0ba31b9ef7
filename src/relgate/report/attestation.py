"""attestation.json: the verdict as an in-toto statement, for a signing tool of the team's choice."""

from pathlib import Path
from typing import Any

import msgspec

from relgate import files
from relgate.verdict.model import Decision, Outcome, Result, Verdict


def write(verdict: Verdict, path: Path) -> None:
    tests: dict[str, list[str]] = {"passedTests": [], "warnedTests": [], "failedTests": []}
    for result in verdict.results:
        if result.outcome is not Outcome.NOT_APPLICABLE:
            tests[_list_for(result)].append(f"{result.test} ({result.place})")
    about = {
        "decision": verdict.decision,
        "backend": verdict.backend,
        "realAws": verdict.real_aws,
        "scope": verdict.scope,
        "run": verdict.run_id,
    }
    warned = tests["warnedTests"] or verdict.not_covered
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": _subjects(verdict),
        "predicateType": "https://in-toto.io/attestation/test-result/v0.1",
        "predicate": {
            "result": "FAILED"
            if verdict.decision.exit_code
            else "WARNED"
            if warned or verdict.decision is Decision.PASS
            else "PASSED",
            "configuration": [
                {"name": "plan", "digest": {"sha256": verdict.plan_hash}, "annotations": about}
            ],
            **tests,
        },
    }
    files.write(path, msgspec.json.format(msgspec.json.encode(statement)) + b"\n")


def _list_for(result: Result) -> str:
    if result.outcome is Outcome.PASSED:
        return "passedTests"
    return "failedTests" if result.blocks else "warnedTests"


def _subjects(verdict: Verdict) -> list[dict[str, Any]]:
    """The commit is a subject only if it is all that was tested."""
    candidate = verdict.candidate
    source = {"sha256": candidate.source} | (
        {"gitCommit": candidate.commit} if candidate.commit and not candidate.uncommitted else {}
    )
    return [
        {"name": "source", "digest": source},
        *({"name": wheel.file, "digest": {"sha256": wheel.sha256}} for wheel in candidate.wheels),
        *(
            {"name": image.name, "digest": {"sha256": image.digest.removeprefix("sha256:")}}
            for image in candidate.images
        ),
    ]
