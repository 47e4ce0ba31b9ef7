"""The verdict for other programs: verdict.json, the merged junit.xml and attestation.json."""

import itertools
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import junitparser
import msgspec
from msgspec.structs import replace

from relgate import files
from relgate.evidence import shard_report
from relgate.text import xml_safe
from relgate.verdict.model import PASSES, Decision, Detail, MetricStatus, Outcome, Result, Verdict

JUNIT = "junit.xml"
_JUNIT_START = b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="relgate">\n'
_BATCH = 2000  # So many results are encoded at a time, which bounds the memory.
_place = attrgetter("suite", "env", "region")


def is_merged_junit(path: Path) -> bool:
    """Return whether relgate wrote this file, and so may replace it."""
    with path.open("rb") as file:
        return file.read(len(_JUNIT_START)) == _JUNIT_START


def write_junit(verdict: Verdict, path: Path) -> None:
    """Write every result into one file, which any JUnit tool reads as red unless the decision is green."""
    with files.replacing(path) as file:
        file.write(_JUNIT_START)
        for suite in _suites(verdict):
            file.write(suite.tostring() + b"\n")
        file.write(b"</testsuites>\n")


def _suites(verdict: Verdict) -> Iterator[Any]:
    results = verdict.results
    if verdict.plan_hash:
        results = sorted(results, key=_place)
    has_regression = any(found.is_regression for found in verdict.metrics)
    if has_regression or (verdict.decision.exit_code and not any(result.blocks for result in results)):
        outcome = Outcome.FAILED if verdict.decision is Decision.NO_GO else Outcome.MISSING
        results = [
            *results,
            Result(
                suite="relgate",
                test="verdict",
                outcome=outcome,
                detail=Detail(message=" ".join(verdict.reasons)),
            ),
        ]
    for (*place, file), group in itertools.groupby(results, key=attrgetter("suite", "env", "region", "file")):
        properties = {
            name: value for name, value in zip(("suite", "env", "region"), place, strict=True) if value
        }
        while batch := list(itertools.islice(group, _BATCH)):
            suite = _suite(".".join(properties.values()), batch, properties if verdict.plan_hash else {})
            if file:
                suite.add_property("file", file)
            yield suite


def _suite(name: str, results: list[Result], properties: dict[str, str]) -> Any:
    suite = junitparser.TestSuite(xml_safe(name))
    recorded = dict.fromkeys(
        pair for result in results for tried in result.detail.tries for pair in tried.suite_properties
    )
    for key, value in [*recorded, *properties.items()]:
        suite.add_property(xml_safe(key), xml_safe(value))
    suite.extend(_case(result, properties) for result in results)
    # junitparser's own counting walks every case several times.
    wrong = [result for result in results if result.outcome not in PASSES]
    suite.tests, suite.time = len(results), round(sum(result.seconds for result in results), 3)
    suite.failures = sum(result.blocks and result.outcome is Outcome.FAILED for result in wrong)
    suite.skipped = sum(not result.blocks for result in wrong)
    suite.errors = len(wrong) - suite.failures - suite.skipped
    return suite


def _case(result: Result, properties: dict[str, str]) -> Any:
    detail, failed = result.detail, result.outcome is Outcome.FAILED
    if properties:
        properties = properties | {
            "python": result.python,
            "outcome": result.outcome.value,
            "relgate.test": result.test,
        }
    outcome = (
        Outcome.PASSED if result.outcome in PASSES else Outcome.FAILED if result.blocks else Outcome.SKIPPED
    )
    message = detail.message if failed or outcome is Outcome.PASSED else f"{result.outcome}: {detail.message}"
    warnings = dict.fromkeys(text for tried in detail.tries for text in tried.warnings)
    output = "\n".join(filter(None, (detail.output, *(job.log_tail for job in result.jobs), *warnings)))
    recorded = next((tried.properties for tried in reversed(detail.tries) if tried.properties), [])
    metrics = [
        (f"metric.{name}", "nan" if value is None else repr(value)) for name, value in detail.metrics.items()
    ]
    case = shard_report.to_case(
        result.test,
        result.seconds,
        outcome,
        message,
        detail.text,
        output,
        [*recorded, *metrics, *properties.items()],
        error=not failed,
    )
    if properties:
        _name_for_viewers(case, result)
    if result.outcome is Outcome.FLAKY:
        flake = _FlakyFailure(xml_safe(detail.message))
        flake.text = xml_safe(detail.text)
        case.append(flake)
    return case


def _name_for_viewers(case: Any, result: Result) -> None:
    """Jenkins splits a class's name at its dots, and GitLab shows only one of two cases of the same name."""
    path, _, classes = (case.classname or "").partition("::")
    if path.endswith(".py"):
        case._elem.set("file", path)  # junitparser has no attribute for it.
        path = path.removesuffix(".py").replace(".", "_").replace("/", ".")
    case.classname = ".".join(filter(None, (*_place(result), path, *classes.split("::"))))


class _FlakyFailure(junitparser.Failure):
    """Maven Surefire's element for a failure whose retry passed. JUnit viewers leave the case green."""

    _tag = "flakyFailure"


def write_json(verdict: Verdict, path: Path) -> None:
    """Write the head indented, for people to read, and then one result on each line."""
    encoder = msgspec.json.Encoder()
    head = msgspec.json.format(encoder.encode(replace(verdict, results=[])), indent=2)
    with files.replacing(path) as file:
        file.write(head[: head.rindex(b"]")])
        for start in range(0, len(verdict.results), _BATCH):
            lines = encoder.encode_lines(verdict.results[start : start + _BATCH])
            file.write((b",\n" if start else b"\n") + lines.rstrip().replace(b"\n", b",\n"))
        file.write(b"\n]}\n")


def write_attestation(verdict: Verdict, plan_file: Path, path: Path) -> None:
    """Write the verdict as an in-toto statement, for a signing tool of the team's choice."""
    tests: dict[str, list[str]] = {"passedTests": [], "warnedTests": [], "failedTests": [], "notRun": []}
    for result in verdict.results:
        if result.outcome is not Outcome.NOT_APPLICABLE:
            tests[_list_for(result)].append(f"{result.test} ({result.place})")
    is_clean = not any((tests["warnedTests"], tests["failedTests"], tests["notRun"], verdict.not_covered))
    is_clean &= all(found.status is MetricStatus.WITHIN for found in verdict.metrics)
    is_verifiable = verdict.decision is Decision.GO and verdict.real_aws and verdict.candidate.is_committed
    about = {
        "decision": verdict.decision,
        "backend": verdict.backend,
        "realAws": verdict.real_aws,
        "scope": verdict.scope,
        "run": verdict.run_id,
        "planHash": verdict.plan_hash,
        "notRunTests": tests.pop("notRun"),  # The predicate has no list for these.
        "waivers": [
            msgspec.to_builtins(waiver) | {"committed": waiver not in verdict.uncommitted_waivers}
            for waiver in verdict.waivers
        ],
    }
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": _subjects(verdict),
        "predicateType": "https://in-toto.io/attestation/test-result/v0.1",
        "predicate": {
            "result": "FAILED"
            if verdict.decision.exit_code
            else "PASSED"
            if is_clean and is_verifiable
            else "WARNED",
            "configuration": [
                {"name": "plan", "digest": {"sha256": files.sha256(plan_file)}, "annotations": about},
                *_baseline(verdict),
            ],
            **tests,
        },
    }
    files.write(path, msgspec.json.format(msgspec.json.encode(statement)) + b"\n")


def _baseline(verdict: Verdict) -> Iterator[dict[str, Any]]:
    if baseline := verdict.baseline:
        about = {"run": baseline.run_id, "planHash": baseline.plan_hash, "commit": baseline.commit}
        yield {"name": "baseline", "digest": {"sha256": baseline.sha256}, "annotations": about}


def _list_for(result: Result) -> str:
    """In in-toto's terms, a test with a warning has passed. One that failed has failed, though excused."""
    if result.outcome in PASSES:
        warned = result.outcome is Outcome.FLAKY or any(tried.warnings for tried in result.detail.tries)
        return "warnedTests" if warned else "passedTests"
    return (
        "failedTests"
        if result.blocks or Outcome.FAILED in (result.outcome, result.detail.excused)
        else "notRun"
    )


def _subjects(verdict: Verdict) -> list[dict[str, Any]]:
    """Return what was tested. The commit counts only if there were no uncommitted changes."""
    candidate = verdict.candidate
    source = {"sha256": candidate.source} | (
        {"gitCommit": candidate.commit} if candidate.is_committed else {}
    )
    return [
        {"name": "source", "digest": source},
        *({"name": wheel.file, "digest": {"sha256": wheel.sha256}} for wheel in candidate.wheels),
        *(
            {"name": image.name, "digest": {"sha256": image.digest.removeprefix("sha256:")}}
            for image in candidate.images
        ),
    ]
