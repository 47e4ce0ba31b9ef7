"""Checks a request against botocore's model of the service, which clients check only in part."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import botocore.session

from relgate.backends.local.errors import ApiError, LocalBackendError

_TYPES: dict[str, type | tuple[type, ...]] = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "long": int,
    "float": (int, float),
    "double": (int, float),
    "timestamp": (int, float),
}
# The model's patterns are Java's.
_CLASSES = {r"\p{L}": r"\w", r"\p{N}": r"\d", r"\p{Z}": " \u00a0\u2000-\u200a\u3000"}


@functools.cache
def _model() -> Any:
    return botocore.session.Session().get_service_model("sagemaker")


def instance_types() -> list[str]:
    return list(_model().shape_for("TrainingInstanceType").enum)


def check_shape(operation: str, request: object) -> None:
    """Raise the service's ValidationException, with every violation, if the request has any."""
    if found := list(_violations(_model().operation_model(operation).input_shape, request, "")):
        count = f"{len(found)} validation error{'s' if len(found) > 1 else ''}"
        raise ApiError(f"{count} detected: {'; '.join(found)}")


def _violations(shape: Any, value: Any, path: str) -> Iterator[str]:
    if not issubclass(type(value), _TYPES.get(shape.type_name, object)):
        yield _violation(value, path, f"be of type {shape.type_name}")
        return
    yield from (_violation(value, path, rule) for rule in _broken_rules(shape, value))
    if shape.type_name == "structure":
        for name in shape.required_members:
            if name not in value:
                yield _violation(None, _member(path, name), "not be null")
        for name, member in value.items():
            if name not in shape.members:
                raise LocalBackendError(
                    f"The local backend does not know the field {_member(path, name)}. "
                    "Upgrade relgate's botocore."
                )
            yield from _violations(shape.members[name], member, _member(path, name))
    elif shape.type_name == "list":
        for number, member in enumerate(value, 1):
            yield from _violations(shape.member, member, f"{path}.{number}.member")
    elif shape.type_name == "map":
        for key, member in value.items():
            yield from _violations(shape.key, key, path)
            yield from _violations(shape.value, member, f"{path}.{key}")


def _broken_rules(shape: Any, value: Any) -> Iterator[str]:
    rules = shape.metadata
    measure, size = ("length", len(value)) if isinstance(value, str | list | dict) else ("value", value)
    if "min" in rules and size < rules["min"]:
        yield f"have {measure} greater than or equal to {rules['min']}"
    if "max" in rules and size > rules["max"]:
        yield f"have {measure} less than or equal to {rules['max']}"
    if "enum" in rules and value not in rules["enum"]:
        yield f"satisfy enum value set: [{', '.join(rules['enum'])}]"
    if "pattern" in rules and not _compiled(rules["pattern"]).fullmatch(value):
        yield f"satisfy regular expression pattern: {rules['pattern']}"


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """The pattern, or one that accepts everything if Python cannot express it."""
    for java, python in _CLASSES.items():
        pattern = pattern.replace(java, python)
    try:
        return re.compile(pattern)
    except re.error:
        return re.compile("(?s).*")


def _member(path: str, name: str) -> str:
    return f"{path}.{name[:1].lower()}{name[1:]}".lstrip(".")


def _violation(value: object, path: str, rule: str) -> str:
    shown = "null" if value is None else f"'{str(value)[:200]}'"
    return f"Value {shown} at '{path}' failed to satisfy constraint: Member must {rule}"
