"""Checks requests as SageMaker would, and refuses those that ask for something the local backend lacks."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import botocore.session

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.resources import Json
from relgate.backends import ecr
from relgate.backends.local.errors import ApiError, JobFailure, LocalBackendError
from relgate.backends.local.jobs.storage import S3Storage

MAX_HOSTS = 32
_SHAPE_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(["structure", "map"], dict),
    **dict.fromkeys(["integer", "long"], int),
    **dict.fromkeys(["float", "double", "timestamp"], (int, float)),
    "list": list,
    "string": str,
    "boolean": bool,
}
# The model's patterns are written for Java, whose Unicode classes Python lacks.
_JAVA_CLASSES = {r"\p{L}": r"\w", r"\p{N}": r"\d", r"\p{Z}": " \u00a0\u2000-\u200a\u3000"}


def check_shape(operation: str, request: object) -> None:
    """Check a request against botocore's model, which clients check only in part. Report every violation."""
    if violations := list(_violations(_service_model().operation_model(operation).input_shape, request, "")):
        count = f"{len(violations)} validation error{'s' if len(violations) > 1 else ''}"
        raise ApiError(f"{count} detected: {'; '.join(violations)}")


@functools.cache
def _service_model() -> Any:
    return botocore.session.Session().get_service_model("sagemaker")


def _violations(shape: Any, value: Any, path: str) -> Iterator[str]:
    """Yield SageMaker's message for each way in which the value, or anything in it, breaks its shape."""
    if not issubclass(type(value), _SHAPE_TYPES.get(shape.type_name, object)):
        yield _violation(value, path, f"be of type {shape.type_name}")
        return
    for constraint in _broken_constraints(shape.metadata, value):
        yield _violation(value, path, constraint)
    if shape.type_name == "structure":
        for name in shape.required_members:
            if name not in value:
                yield _violation(None, _member_path(path, name), "not be null")
        for name, member in value.items():
            if name not in shape.members:
                raise LocalBackendError(
                    f"The local backend does not know the field {_member_path(path, name)}. "
                    "Upgrade relgate's botocore."
                )
            yield from _violations(shape.members[name], member, _member_path(path, name))
    elif shape.type_name == "list":
        for number, member in enumerate(value, 1):
            yield from _violations(shape.member, member, f"{path}.{number}.member")
    elif shape.type_name == "map":
        for key, member in value.items():
            yield from _violations(shape.key, key, path)
            yield from _violations(shape.value, member, f"{path}.{key}")


def _broken_constraints(constraints: Json, value: Any) -> Iterator[str]:
    measure, size = ("length", len(value)) if isinstance(value, str | list | dict) else ("value", value)
    if "min" in constraints and size < constraints["min"]:
        yield f"have {measure} greater than or equal to {constraints['min']}"
    if "max" in constraints and size > constraints["max"]:
        yield f"have {measure} less than or equal to {constraints['max']}"
    if "enum" in constraints and value not in constraints["enum"]:
        yield f"satisfy enum value set: [{', '.join(constraints['enum'])}]"
    if "pattern" in constraints and not _compile(constraints["pattern"]).fullmatch(value):
        yield f"satisfy regular expression pattern: {constraints['pattern']}"


@functools.cache
def _compile(pattern: str) -> re.Pattern[str]:
    """Compile a Java pattern. If Python cannot express it, return one that accepts everything."""
    for java, python in _JAVA_CLASSES.items():
        pattern = pattern.replace(java, python)
    try:
        return re.compile(pattern)
    except re.error:
        return re.compile("(?s).*")


def _member_path(path: str, name: str) -> str:
    return f"{path}.{name[:1].lower()}{name[1:]}".lstrip(".")


def _violation(value: object, path: str, constraint: str) -> str:
    shown = "null" if value is None else f"'{str(value)[:200]}'"
    return f"Value {shown} at '{path}' failed to satisfy constraint: Member must {constraint}"


def check_tags(request: Json) -> None:
    check_unique("tag keys", (tag["Key"] for tag in request.get("Tags", [])))


def check_unique(what: str, names: Iterable[str]) -> None:
    if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
        raise ApiError(f"Duplicate {what} are not allowed: {', '.join(repeated)}")


def refuse_unsupported(job_name: str, features: Iterable[str]) -> None:
    """Raise LocalBackendError for the first of the features, if there is any."""
    for feature in features:
        raise LocalBackendError(
            f"{job_name}: the local backend does not support {feature}. Leave it out, or use --backend aws."
        )


def unsupported_fields(structure: str, fields: Json, supported: str) -> Iterator[str]:
    """Yield the fields that are set, and are not among the words of `supported`."""
    for name, value in fields.items():
        is_set = any(value.values()) if isinstance(value, dict) else value
        if is_set and name not in supported.split():
            yield f"{structure}.{name}".lstrip(".")


def check_image_region(uri: str, region: str, subject: str) -> None:
    if (image := ecr.IMAGE_URI.match(uri)) and image["region"] != region:
        raise ApiError(
            f"Invalid DNS suffix '{image['suffix']}' for region '{image['region']}' in {subject}. "
            f"Please provide an image in the job's region, {region}."
        )


def has_objects(storage: S3Storage, uri: str, subject: str) -> bool:
    """Return whether there is anything under the URI. Raise LocalBackendError if the bucket is not here."""
    try:
        return any(storage.list(uri))
    except JobFailure as error:
        if error.__cause__ and infra_errors.is_denied(error.__cause__):
            raise ApiError(f"Access denied for {subject}. {error.__cause__}") from error
        return False


def check_has_objects(storage: S3Storage, uri: str, subject: str) -> None:
    if not has_objects(storage, uri, subject):
        raise ApiError(
            f'No S3 objects found under S3 URL "{uri}" given in input data source. '
            "If the test does not upload them, fill the local S3 with [local.s3] in gate.toml."
        )
