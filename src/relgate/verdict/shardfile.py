"""A shard's stamped JUnit file: one case for each try of a test, and properties that bind it to its plan."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from relgate import files
from relgate.text import (
    xml_safe,
)
from relgate.verdict import junit
from relgate.verdict.model import Outcome, Try, TryKind

FORMAT = 2  # Format 1 had a shard's retries within one launch, and no `session_failure`.
_PREFIX = "relgate."
_SEAL = _PREFIX + "seal"
_IN_ELEMENTS = ("message", "text", "output", "seconds", "shard")
_AS_JUNIT = {Outcome.PASSED: Outcome.PASSED, Outcome.SKIPPED: Outcome.SKIPPED}


class Stamp(Struct, frozen=True, kw_only=True):
    """One launch of a shard. Its first half is known at the launch, the rest once it has ended."""

    format: int = FORMAT
    id: str
    plan_hash: str
    plan: dict[str, str]
    suite: str
    env: str
    regions: list[str]
    narrowed: str = ""  # the options that made a release less than whole
    earlier: list[str] = []  # launches whose reports the verdict cannot do without
    invocation: str = ""  # the command that launched it, within which a retry can redeem a failure

    python: str = ""
    packages: dict[str, str] = {}
    wheels: list[str] = []
    endpoint: str = ""
    finished: bool = False
    whole_suite: bool = (
        False  # whether every test that applies in its regions ran, and pytest came to its end
    )
    session_failure: str = ""  # why pytest failed, apart from its tests' results
    failure_is_final: bool = False  # whether neither a partial run nor an infrastructure error can be why
    warnings: list[str] = []  # pytest's, from outside any test

    @property
    def launched(self) -> str:
        """The time in its id, by which launches sort."""
        return self.id.rpartition(".")[2]


class ShardReport(Struct, frozen=True):
    stamp: Stamp
    tries: list[Try]


def write(path: Path, report: ShardReport) -> None:
    import junitparser

    suite = junitparser.TestSuite(report.stamp.id)
    stamp = _to_properties(report.stamp)
    cases = [(each, _to_properties(each, less=_IN_ELEMENTS)) for each in report.tries]
    seal = _seal(stamp, ((_junit_outcome(each), properties) for each, properties in cases))
    recorded = dict.fromkeys(pair for each in report.tries for pair in each.suite_properties)
    for name, value in [*_users_own(recorded), *stamp.items(), (_SEAL, seal)]:
        suite.add_property(xml_safe(name), xml_safe(value))
    suite.add_testcases(
        [
            to_case(
                each.test,
                each.seconds,
                _junit_outcome(each),
                each.message,
                each.text,
                each.output,
                [*_users_own(each.properties), *properties.items()],
                error=each.outcome is not Outcome.FAILED,
            )
            for each, properties in cases
        ]
    )
    files.write(
        path, b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites>' + suite.tostring() + b"</testsuites>\n"
    )


def read(path: Path) -> ShardReport:
    report = junit.Report(path)
    cases = list(report)
    stamp = _ours(report.properties)
    seal = stamp.pop(_SEAL, None)
    if seal is None:
        raise junit.Unreadable(f"{files.shown(path)} has no stamp of a plan")
    if stamp.get(_PREFIX + "format", "").isdigit() and int(stamp[_PREFIX + "format"]) > FORMAT:
        raise junit.Unreadable(f"{files.shown(path)} is from a newer relgate")
    if report.failures or seal != _seal(stamp, ((case.outcome, _ours(case.properties)) for case in cases)):
        raise junit.Unreadable(f"{files.shown(path)} was altered after it was written")
    try:
        stamped: Stamp = _from_properties(stamp, Stamp)
        return ShardReport(stamped, [_to_try(case, stamped) for case in cases])
    except msgspec.MsgspecError as error:
        raise junit.Unreadable(f"{files.shown(path)} has a stamp that cannot be read: {error}") from error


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
    """A junitparser case that is passed, skipped or failed; with `error`, an <error> and not a <failure>."""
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
        kind = (
            junitparser.Skipped
            if outcome is Outcome.SKIPPED
            else junitparser.Error
            if error
            else junitparser.Failure
        )
        result = kind(xml_safe(message))
        result.text = xml_safe(text)
        case.append(result)
    if output:
        case.append(junitparser.SystemOut(xml_safe(output)))
    return case


def _ours(properties: dict[str, str] | None) -> dict[str, str]:
    return {name: value for name, value in (properties or {}).items() if name.startswith(_PREFIX)}


def _users_own(properties: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Leave out those that would be taken for ours. The verdict has them all the same."""
    return [(name, value) for name, value in properties if not xml_safe(name).startswith(_PREFIX)]


def _junit_outcome(each: Try) -> Outcome:
    return Outcome.SKIPPED if each.kind == "left out" else _AS_JUNIT.get(each.outcome, Outcome.FAILED)


def _to_try(case: junit.Case, stamp: Stamp) -> Try:
    parts = {name: getattr(case, name) for name in _IN_ELEMENTS if name != "shard"}
    found: Try = _from_properties(case.properties or {}, Try, **parts, shard=stamp.id)
    return found


def _to_properties(record: Struct, *, less: Iterable[str] = ()) -> dict[str, str]:
    """Text as it is, and everything else as JSON."""
    return {
        _PREFIX + name: xml_safe(value) if isinstance(value, str) else json.dumps(value)
        for name, value in msgspec.to_builtins(record).items()
        if name not in less
    }


def _from_properties(properties: dict[str, str], kind: type[Struct], **more: Any) -> Any:
    fields = {}
    for field in msgspec.structs.fields(kind):
        if (value := properties.get(_PREFIX + field.name)) is not None:
            fields[field.name] = value if field.type in (str, Outcome, TryKind) else json.loads(value)
    return msgspec.convert(fields | more, kind)


def _seal(stamp: dict[str, str], cases: Iterable[tuple[Outcome, dict[str, str]]]) -> str:
    """Shows damage that leaves the XML well-formed. It is a checksum, not a signature."""
    return hashlib.sha256(json.dumps([stamp, list(cases)], sort_keys=True).encode()).hexdigest()
