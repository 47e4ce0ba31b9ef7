"""The faults that the local backend can be told to have, and how they are written."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from relgate import files, regions, tomlfile
from relgate.errors import GateError, suggest

Count = Annotated[int, Meta(ge=0)]

_COMMON = ("region", "type", "times", "after")
_KEYS = {
    "no-capacity": (*_COMMON, "seconds"),
    "quota-zero": _COMMON,
    "quota-in-use": _COMMON,
    "type-not-offered": _COMMON,
    "throttling": (*_COMMON, "operation"),
    "internal-error": (*_COMMON, "seconds", "http", "operation"),
    "pending": (*_COMMON, "seconds"),
    "stopped-from-outside": (*_COMMON, "seconds"),
    "lost-reply": _COMMON,
    "expired-credentials": (*_COMMON, "operation"),
    "debugger-closed": _COMMON,
    "quota": ("region", "type", "limit"),
}
_OPERATIONS = [
    *(
        operation
        for noun in ("TrainingJob", "HyperParameterTuningJob")
        for operation in (f"Create{noun}", f"Describe{noun}", f"Stop{noun}", f"Delete{noun}", f"List{noun}s")
    ),
    "ListTrainingJobsForHyperParameterTuningJob",
    "AddTags",
    "DeleteTags",
    "ListTags",
    "Search",
]


class Fault(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Of the calls or jobs that it matches, it lets `after` pass and then strikes `times`, or all."""

    kind: str
    region: str = ""
    type: str = ""
    times: Annotated[int, Meta(ge=1)] | None = None
    after: Count = 0
    operation: str = ""
    seconds: Annotated[float, Meta(ge=0)] | None = None
    http: int | None = None
    limit: Count | None = None


class _File(Struct, frozen=True):
    faults: list[Fault]


def read(specs: Sequence[str], file: Path | None) -> list[Fault]:
    """The faults of `KIND[,key=value]...` texts, then those of a TOML file's [[faults]] tables."""
    found = [_parse(spec) for spec in specs]
    if file:
        for number, fault in enumerate(tomlfile.load(file, _File).faults, 1):
            place = f"{files.shown(file)}: faults number {number}"
            _check_keys(fault.kind, list(msgspec.to_builtins(fault).keys() - {"kind"}), place)
            found.append(_checked(fault, place))
    return found


def _parse(spec: str) -> Fault:
    place = f'--fault "{spec}"'
    kind, *settings = (word.strip() for word in spec.split(","))
    pairs = [[word.strip() for word in setting.partition("=")[::2]] for setting in settings]
    _check_keys(kind, [key for key, _ in pairs], place)
    fields = {"kind": kind}
    for key, value in pairs:
        if not value or key in fields:
            raise GateError(f"{place}: give {key} one value, as in {key}=VALUE. Repeat --fault for another.")
        fields[key] = value
    try:
        return _checked(msgspec.convert(fields, Fault, strict=False), place)
    except msgspec.ValidationError as error:
        key = str(error).rpartition("$.")[2].rstrip("`")
        wanted = {"times": "a whole number from 1", "seconds": "a number from 0"}.get(key, "a whole number")
        raise GateError(f'{place}: {key} cannot be "{fields[key]}". Give {wanted}.') from error


def _check_keys(kind: str, keys: list[str], place: str) -> None:
    if kind not in _KEYS:
        raise GateError(f'{place}: there is no fault "{kind}". {suggest(kind, _KEYS)}')
    for key in keys:
        if key not in _KEYS[kind]:
            raise GateError(f'{place}: {kind} has no setting "{key}". {suggest(key, _KEYS[kind])}')


def _checked(fault: Fault, place: str) -> Fault:
    regions.check(filter(None, [fault.region]), place)
    if fault.type and fault.type not in (types := _instance_types()):
        raise GateError(f'{place}: there is no instance type "{fault.type}". {suggest(fault.type, types)}')
    if fault.operation and fault.operation not in _OPERATIONS:
        hint = suggest(fault.operation, _OPERATIONS)
        raise GateError(f'{place}: there is no operation "{fault.operation}". {hint}')
    if fault.type and fault.operation and not fault.operation.startswith("Create"):
        raise GateError(f"{place}: {fault.operation} names no instance type. Leave out type.")
    if fault.kind == "quota" and (not fault.type or fault.limit is None):
        raise GateError(f"{place}: a quota needs both, as in quota,type=ml.c5.xlarge,limit=2.")
    if fault.http not in (None, 500) or (
        fault.kind == "internal-error" and fault.operation and not fault.http
    ):
        raise GateError(f"{place}: to have calls fail, and not jobs, write http=500.")
    if fault.seconds is not None and (fault.http or not math.isfinite(fault.seconds)):
        raise GateError(f"{place}: seconds must be finite, and is only for jobs. Leave it out.")
    return fault


def _instance_types() -> list[str]:
    from relgate.backends.local.sagemaker.shapes import instance_types  # botocore is slow to import

    return instance_types()
