"""A launch's junit.xml: one case for each try of a test, with properties that bind it to its plan."""

import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from relgate import files
from relgate.evidence import junit
from relgate.text import xml_safe
from relgate.verdict.model import SHARD_REPORT_FORMAT, Launch, Outcome, ShardReport, Try, TryKind

S = TypeVar("S", bound=Struct)

_PREFIX = "relgate."
_CHECKSUM = _PREFIX + "seal"
_IN_ELEMENTS = ("message", "text", "output", "seconds")  # JUnit has its own place for these fields of a try.


def write(path: Path, report: ShardReport) -> None:
    import junitparser

    suite = junitparser.TestSuite(report.launch.id)
    of_launch = _to_properties(report.launch)
    cases, summaries = [], []
    for tried in report.tries:
        outcome, of_try = _junit_outcome(tried), _to_properties(tried, exclude=_left_out_of(tried))
        summaries.append((outcome, of_try))
        properties = [*_without_reserved(tried.properties), *of_try.items()]
        details = tried.message, tried.text, tried.output
        is_error = tried.outcome is not Outcome.FAILED
        cases.append(to_case(tried.test, tried.seconds, outcome, *details, properties, error=is_error))
    recorded = dict.fromkeys(pair for tried in report.tries for pair in tried.suite_properties)
    checksum = _checksum(of_launch, summaries)
    for name, value in [*_without_reserved(recorded), *of_launch.items(), (_CHECKSUM, checksum)]:
        suite.add_property(xml_safe(name), xml_safe(value))
    suite.add_testcases(cases)
    declaration = b'<?xml version="1.0" encoding="utf-8"?>\n'
    files.write(path, declaration + b"<testsuites>" + suite.tostring() + b"</testsuites>\n")


def read(path: Path) -> ShardReport:
    """Return the report, or raise `junit.Unreadable` if it is damaged or was altered."""
    reader = junit.Reader(path)
    cases = list(reader)
    of_launch, shown = _reserved(reader.properties), files.shown(path)
    checksum, version = of_launch.pop(_CHECKSUM, None), of_launch.get(_PREFIX + "format", "")
    if checksum is None:
        raise junit.Unreadable(f"{shown} was not written by relgate, since it names no plan")
    if version.isdigit() and int(version) > SHARD_REPORT_FORMAT:
        raise junit.Unreadable(f"{shown} is from a newer relgate")
    summaries = [(case.outcome, _reserved(case.properties)) for case in cases]
    if reader.failures or checksum != _checksum(of_launch, summaries):
        raise junit.Unreadable(f"{shown} was altered after it was written")
    try:
        launch = _from_properties(of_launch, Launch)
        tries = []
        for case in cases:
            elements = {name: getattr(case, name) for name in _IN_ELEMENTS}
            tries.append(_from_properties(case.properties or {}, Try, **elements, shard=launch.id))
    except msgspec.MsgspecError as error:
        raise junit.Unreadable(f"{shown} has relgate properties that cannot be read: {error}") from error
    return ShardReport(launch, tries)


def to_case(
    test: str,
    seconds: float,
    outcome: Outcome,
    message: str,
    text: str,
    output: str,
    properties: Sequence[tuple[str, str]],
    *,
    error: bool,
) -> Any:
    """Return a junitparser case. With `error`, a failed one gets an <error> and not a <failure>."""
    import junitparser

    test = xml_safe(test)
    group, _, _ = test.partition("[")[0].rpartition("::")
    case = junitparser.TestCase(test[len(group) + 2 :] if group else test, group or None, round(seconds, 3))
    if properties:
        holder = junitparser.Properties()
        for name, value in properties:
            holder.add_property(junitparser.Property(xml_safe(name), xml_safe(value)))
        case.append(holder)
    if outcome is not Outcome.PASSED:
        failure = junitparser.Error if error else junitparser.Failure
        result = (junitparser.Skipped if outcome is Outcome.SKIPPED else failure)(xml_safe(message))
        result.text = xml_safe(text)
        case.append(result)
    if output:
        case.append(junitparser.SystemOut(xml_safe(output)))
    return case


def _reserved(properties: dict[str, str] | None) -> dict[str, str]:
    return {name: value for name, value in (properties or {}).items() if name.startswith(_PREFIX)}


def _without_reserved(properties: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Leave out a test's properties that would be taken for ours. The verdict has them all the same."""
    return [(name, value) for name, value in properties if not xml_safe(name).startswith(_PREFIX)]


def _junit_outcome(tried: Try) -> Outcome:
    if tried.kind is TryKind.LEFT_OUT:
        return Outcome.SKIPPED
    return tried.outcome if tried.outcome in (Outcome.PASSED, Outcome.SKIPPED) else Outcome.FAILED


def _left_out_of(tried: Try) -> set[str]:
    """Return the fields that need no property. Most of a try's fields have their default."""
    values = zip(_fields_of(Try), msgspec.structs.astuple(tried), strict=True)
    at_default = (field.name for field, value in values if value == field.default or value in ([], {}))
    return {*_IN_ELEMENTS, "shard", *at_default}


@functools.cache
def _fields_of(record_type: type[Struct]) -> tuple[msgspec.structs.FieldInfo, ...]:
    return msgspec.structs.fields(record_type)


def _to_properties(record: Struct, *, exclude: Iterable[str] = ()) -> dict[str, str]:
    """Store text as it is, and everything else as JSON."""
    return {
        _PREFIX + name: xml_safe(value) if isinstance(value, str) else json.dumps(value)
        for name, value in msgspec.to_builtins(record).items()
        if name not in exclude
    }


def _from_properties(properties: dict[str, str], record_type: type[S], **fields: Any) -> S:
    for field in _fields_of(record_type):
        if (value := properties.get(_PREFIX + field.encode_name)) is not None:
            is_text = field.type in (str, Outcome, TryKind)
            fields.setdefault(field.encode_name, value if is_text else json.loads(value))
    return msgspec.convert(fields, record_type)


def _checksum(of_launch: dict[str, str], cases: list[tuple[Outcome, dict[str, str]]]) -> str:
    """Return a hash that shows damage which leaves the XML well-formed. It is not a signature."""
    return hashlib.sha256(json.dumps([of_launch, cases], sort_keys=True).encode()).hexdigest()
