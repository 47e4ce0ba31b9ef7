"""Listing and searching descriptions of jobs, with the service's way of paging."""

import operator
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.wire import Json

Item = TypeVar("Item")

_BOUNDS = {
    "CreationTimeAfter": ("CreationTime", operator.gt),
    "CreationTimeBefore": ("CreationTime", operator.lt),
    "LastModifiedTimeAfter": ("LastModifiedTime", operator.gt),
    "LastModifiedTimeBefore": ("LastModifiedTime", operator.lt),
}
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "Equals": operator.eq,
    "NotEquals": operator.ne,
    "GreaterThan": operator.gt,
    "GreaterThanOrEqualTo": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEqualTo": operator.le,
}


def page(items: Sequence[Item], request: Json, *, size: int = 10) -> tuple[Sequence[Item], Json]:
    """The page that the request asks for, and the reply's NextToken if there is more."""
    token = request.get("NextToken", "0")
    if not token.isdecimal():
        raise ApiError("The NextToken is not valid.")
    start = int(token)
    end = start + request.get("MaxResults", size)
    return items[start:end], {"NextToken": str(end)} if end < len(items) else {}


def list_jobs(jobs: list[Json], request: Json, *, kind: str) -> tuple[list[Json], Json]:
    """As on SageMaker, a page is cut first and filtered by name and status after, so it may be empty."""
    for bound, (field, holds) in _BOUNDS.items():
        if bound in request:
            jobs = [job for job in jobs if holds(job[field], request[bound])]
    name, status = f"{kind}Name", f"{kind}Status"
    key = {"Name": name, "Status": status}.get(request.get("SortBy", ""), "CreationTime")
    jobs = sorted(jobs, key=operator.itemgetter(key), reverse=request.get("SortOrder") == "Descending")
    found, more = page(jobs, request)
    return [
        job
        for job in found
        if request.get("NameContains", "") in job[name]
        and request.get("StatusEquals", job[status]) == job[status]
    ], more


def search(jobs: list[Json], request: Json) -> tuple[Sequence[Json], Json]:
    key = request.get("SortBy", "LastModifiedTime")
    found = [job for job in jobs if _matches(job, request.get("SearchExpression", {}))]
    found.sort(
        key=lambda job: ((value := _property(job, key)) is not None, value),
        reverse=request.get("SortOrder", "Descending") == "Descending",
    )
    return page(found, request)


def _matches(job: Json, expression: Json) -> bool:
    if expression.get("NestedFilters"):
        raise LocalBackendError(f"The local backend's Search has no NestedFilters. {USE_AWS}")
    results = [_passes(job, condition) for condition in expression.get("Filters", [])]
    results += [_matches(job, inner) for inner in expression.get("SubExpressions", [])]
    return any(results) if results and expression.get("Operator") == "Or" else all(results)


def _passes(job: Json, condition: Json) -> bool:
    value, wanted = _property(job, condition["Name"]), condition.get("Value", "")
    test: str = condition.get("Operator", "Equals")
    if test in ("Exists", "NotExists"):
        return (value is not None) == (test == "Exists")
    if value is None:
        return test == "NotEquals"
    if test == "Contains":
        return wanted in str(value)
    if test == "In":
        return str(value) in wanted.split(",")
    if isinstance(value, bool):
        value = str(value).lower()
    return _OPERATORS[test](value, wanted if isinstance(value, str) else _number(wanted))


def _number(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp() if "T" in text else float(text)
    except ValueError as error:
        raise ApiError(f'The filter value "{text}" is neither a number nor a time.') from error


def _property(job: Json, name: str) -> Any:
    """The value at a dotted name. Tags and metrics, which are lists, go by their keys."""
    head, _, rest = name.partition(".")
    if head == "Tags":
        return next((tag["Value"] for tag in job["Tags"] if tag["Key"] == rest), None)
    if head == "Metrics":
        return next((m["Value"] for m in job.get("FinalMetricDataList", []) if m["MetricName"] == rest), None)
    value = job.get(name, job.get(head))
    if isinstance(value, list):
        raise LocalBackendError(f"The local backend's Search cannot look into the list {head}. {USE_AWS}")
    if isinstance(value, dict):
        return _property(value, rest) if rest else None
    return value
