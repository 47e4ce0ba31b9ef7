"""Reads and validates the faults that users ask for. `api.fault_injection` makes them happen."""

import functools
import math
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from pytest_relgate._protocol import quotas
from relgate import files, regions, tomlfile
from relgate.errors import GateError, check_choice


class FaultKind(StrEnum):
    NO_CAPACITY = "no-capacity"
    QUOTA_ZERO = "quota-zero"
    QUOTA_IN_USE = "quota-in-use"
    TYPE_NOT_OFFERED = "type-not-offered"
    THROTTLING = "throttling"
    INTERNAL_ERROR = "internal-error"
    PENDING = "pending"
    STOPPED_FROM_OUTSIDE = "stopped-from-outside"
    SPOT_INTERRUPTION = "spot-interruption"
    LOST_REPLY = "lost-reply"
    EXPIRED_CREDENTIALS = "expired-credentials"
    DEBUGGER_CLOSED = "debugger-closed"
    QUOTA = "quota"


_COMMON_SETTINGS = ("region", "type", "times", "after")
_SETTINGS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(FaultKind, _COMMON_SETTINGS),
    FaultKind.NO_CAPACITY: (*_COMMON_SETTINGS, "seconds"),
    FaultKind.THROTTLING: (*_COMMON_SETTINGS, "operation"),
    FaultKind.INTERNAL_ERROR: (*_COMMON_SETTINGS, "seconds", "http", "operation"),
    FaultKind.PENDING: (*_COMMON_SETTINGS, "seconds"),
    FaultKind.STOPPED_FROM_OUTSIDE: (*_COMMON_SETTINGS, "seconds"),
    FaultKind.SPOT_INTERRUPTION: (*_COMMON_SETTINGS, "seconds"),
    FaultKind.EXPIRED_CREDENTIALS: (*_COMMON_SETTINGS, "operation"),
    FaultKind.QUOTA: ("region", "type", "limit"),
}
_VERBS = ("Create{}", "Describe{}", "Delete{}", "List{}s")
_JOBS = ("TrainingJob", "HyperParameterTuningJob", "ProcessingJob", "TransformJob")
_OPERATIONS = [
    *(verb.format(noun) for noun in _JOBS for verb in (*_VERBS, "Stop{}")),
    *(verb.format(noun) for noun in ("Model", "EndpointConfig", "Endpoint") for verb in _VERBS),
    *("UpdateEndpoint", "InvokeEndpoint"),
    *("ListTrainingJobsForHyperParameterTuningJob", "AddTags", "DeleteTags", "ListTags", "Search"),
]


class Fault(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A fault lets `after` matching calls or jobs pass, and then affects the next `times`, or all."""

    kind: str  # This is a FaultKind. It is read as text, so that a misspelt one gets a suggestion.
    region: str = ""
    type: str = ""
    times: Annotated[int, Meta(ge=1)] | None = None
    after: Annotated[int, Meta(ge=0)] = 0
    operation: str = ""
    seconds: Annotated[float, Meta(ge=0)] | None = None
    http: int | None = None
    limit: Annotated[int, Meta(ge=0)] | None = None


class _FaultsFile(Struct, frozen=True):
    faults: list[Fault]


def read(specs: Sequence[str], file: Path | None) -> list[Fault]:
    """Return the faults of `KIND[,key=value]...` options, then those of a TOML file's [[faults]] tables."""
    faults = [_parse(spec) for spec in specs]
    if file:
        for number, fault in enumerate(tomlfile.load(file, _FaultsFile).faults, 1):
            place = f"{files.shown(file)}: faults number {number}"
            _check_names(fault.kind, msgspec.to_builtins(fault).keys() - {"kind"}, place)
            _check_values(fault, place)
            faults.append(fault)
    return faults


def _parse(spec: str) -> Fault:
    """Parse the value of one --fault option."""
    place = f'--fault "{spec}"'
    kind, *settings = (word.strip() for word in spec.split(","))
    _check_names(kind, [setting.partition("=")[0].strip() for setting in settings], place)
    fields = {"kind": kind}
    for setting in settings:
        key, _, value = map(str.strip, setting.partition("="))
        if not value or key in fields:
            raise GateError(f"{place}: give {key} one value, as in {key}=VALUE. Repeat --fault for another.")
        fields[key] = value
    try:
        fault = msgspec.convert(fields, Fault, strict=False)
    except msgspec.ValidationError as error:
        key = str(error).rpartition("$.")[2].rstrip("`")  # msgspec's message ends with "at `$.key`".
        expected = {"times": "a whole number from 1", "seconds": "a number from 0"}.get(key, "a whole number")
        raise GateError(f'{place}: {key} cannot be "{fields[key]}". Give {expected}.') from error
    _check_values(fault, place)
    return fault


def _check_names(kind: str, keys: Iterable[str], place: str) -> None:
    """Refuse an unknown kind of fault, and a setting that the kind does not have."""
    check_choice(kind, _SETTINGS, f'{place}: there is no fault "{kind}".')
    for key in keys:
        check_choice(key, _SETTINGS[kind], f'{place}: {kind} has no setting "{key}".')


def _check_values(fault: Fault, place: str) -> None:
    """Refuse values that name nothing, and settings that contradict each other."""
    if fault.region:
        regions.check([fault.region], place)
    is_quota = fault.kind == FaultKind.QUOTA
    if name := fault.type.removeprefix(quotas.SPOT) if is_quota else fault.type:
        known = [*_instance_types(), *([quotas.TOTAL] if is_quota else [])]
        check_choice(name, known, f'{place}: there is no instance type "{name}".')
    if fault.operation:
        check_choice(fault.operation, _OPERATIONS, f'{place}: there is no operation "{fault.operation}".')
    if fault.type and fault.operation and not fault.operation.startswith("Create"):
        raise GateError(f"{place}: {fault.operation} names no instance type. Leave out type.")
    if fault.kind == FaultKind.QUOTA and (not fault.type or fault.limit is None):
        raise GateError(f"{place}: a quota needs both type and limit, as in quota,type=ml.c5.xlarge,limit=2.")
    if fault.kind == FaultKind.SPOT_INTERRUPTION and fault.seconds is None:
        raise GateError(f"{place}: say after how much training it comes, as in spot-interruption,seconds=10.")
    lacks_http = fault.kind == FaultKind.INTERNAL_ERROR and fault.operation and not fault.http
    if lacks_http or fault.http not in (None, 500):
        raise GateError(f"{place}: to have calls fail, and not jobs, write http=500.")
    if fault.seconds is not None and (fault.http or not math.isfinite(fault.seconds)):
        raise GateError(f"{place}: seconds must be finite, and is only for jobs. Leave it out.")


@functools.cache
def _instance_types() -> list[str]:
    import botocore.session  # It is slow to import, and most faults do not need it.

    return list(
        botocore.session.Session().get_service_model("sagemaker").shape_for("TrainingInstanceType").enum
    )
