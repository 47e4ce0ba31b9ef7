"""junit.xml: every result in one file, which any JUnit tool reads as red unless the decision is green."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import junitparser

from relgate import files
from relgate.text import (
    xml_safe,
)
from relgate.verdict import loose, shardfile
from relgate.verdict.model import PASSES, Decision, Detail, Outcome, Result, Verdict

_BATCH = 2000  # cases in one <testsuite>, which is all that is held in memory


def write(verdict: Verdict, path: Path) -> None:
    with files.replacing(path) as file:
        file.write(loose.MERGED_START)
        for suite in _suites(verdict):
            file.write(suite.tostring() + b"\n")
        file.write(b"</testsuites>\n")


def _suites(verdict: Verdict) -> Iterator[Any]:
    results = verdict.results
    if verdict.plan_hash:
        results = sorted(results, key=_place)
    if verdict.decision.exit_code and not any(result.blocks for result in results):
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
    for place, group in itertools.groupby(results, key=_place):
        properties = {
            name: value for name, value in zip(("suite", "env", "region"), place, strict=True) if value
        }
        while batch := list(itertools.islice(group, _BATCH)):
            yield _suite(".".join(properties.values()), batch, properties if verdict.plan_hash else {})


def _suite(name: str, results: list[Result], properties: dict[str, str]) -> Any:
    suite = junitparser.TestSuite(xml_safe(name))
    recorded = dict.fromkeys(
        pair for result in results for each in result.detail.tries for pair in each.suite_properties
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
        properties = properties | {"python": result.python, "outcome": result.outcome.value}
    outcome = (
        Outcome.PASSED if result.outcome in PASSES else Outcome.FAILED if result.blocks else Outcome.SKIPPED
    )
    message = detail.message if failed or outcome is Outcome.PASSED else f"{result.outcome}: {detail.message}"
    warnings = dict.fromkeys(text for each in detail.tries for text in each.warnings)
    output = "\n".join(filter(None, (detail.output, *(job.log_tail for job in result.jobs), *warnings)))
    recorded = next((each.properties for each in reversed(detail.tries) if each.properties), [])
    case = shardfile.to_case(
        result.test,
        result.seconds,
        outcome,
        message,
        detail.text,
        output,
        [*recorded, *properties.items()],
        error=not failed,
    )
    if result.outcome is Outcome.FLAKY:
        flake = _FlakyFailure(xml_safe(detail.message))
        flake.text = xml_safe(detail.text)
        case.append(flake)
    return case


class _FlakyFailure(junitparser.Failure):
    """Maven Surefire's element for a failure that a retry redeemed. JUnit viewers leave the case green."""

    _tag = "flakyFailure"


def _place(result: Result) -> tuple[str, str, str]:
    return result.suite, result.env, result.region
