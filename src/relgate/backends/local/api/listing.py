"""Filters, sorts and paginates descriptions of jobs, for the List and Search operations."""

import operator
from collections.abc import Callable
from datetime import datetime
from typing import Any

from pytest_relgate._protocol.resources import Json
from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.jobs.base import pick

# This is a page of results, and the reply's NextToken field if there are more.
Page = tuple[list[Json], Json]

_TIME_FILTERS = {
    "CreationTimeAfter": ("CreationTime", operator.gt),
    "CreationTimeBefore": ("CreationTime", operator.lt),
    "LastModifiedTimeAfter": ("LastModifiedTime", operator.gt),
    "LastModifiedTimeBefore": ("LastModifiedTime", operator.lt),
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "Equals": operator.eq,
    "NotEquals": operator.ne,
    "GreaterThan": operator.gt,
    "GreaterThanOrEqualTo": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEqualTo": operator.le,
}


def paginate(items: list[Json], request: Json, *, size: int = 10) -> Page:
    """Return the page that the request asks for."""
    token = request.get("NextToken", "0")
    if not token.isdecimal():
        raise ApiError("The NextToken is not valid.")
    start = int(token)
    end = start + request.get("MaxResults", size)
    return items[start:end], {"NextToken": str(end)} if end < len(items) else {}


def list_jobs(jobs: list[Json], request: Json, *, noun: str) -> Page:
    """Return a page for List. As on SageMaker, name and status filter the page, so it may be empty."""
    for parameter, (field, compare) in _TIME_FILTERS.items():
        if parameter in request:
            jobs = [job for job in jobs if compare(job[field], request[parameter])]
    name, status = f"{noun}Name", f"{noun}Status"
    sort_field = {"Name": name, "Status": status}.get(request.get("SortBy", ""), "CreationTime")
    jobs = sorted(jobs, key=operator.itemgetter(sort_field), reverse=request.get("SortOrder") == "Descending")
    page, next_token = paginate(jobs, request)
    page = [job for job in page if request.get("NameContains", "") in job[name]]
    if "StatusEquals" in request:
        page = [job for job in page if job[status] == request["StatusEquals"]]
    return page, next_token


def summarize(job: Json, noun: str, *fields: str) -> Json:
    """Return the fields that List shows for every kind of job, and the given ones."""
    return pick(
        job, f"{noun}Name", f"{noun}Arn", f"{noun}Status", "CreationTime", "LastModifiedTime", *fields
    )


def search(jobs: list[Json], request: Json) -> Page:
    """Return a page for Search."""

    def sort_key(job: Json) -> tuple[bool, Any]:
        value = _property(job, request.get("SortBy", "LastModifiedTime"))
        return value is not None, value

    matches = [job for job in jobs if _matches_expression(job, request.get("SearchExpression", {}))]
    matches.sort(key=sort_key, reverse=request.get("SortOrder", "Descending") == "Descending")
    return paginate(matches, request)


def _matches_expression(job: Json, expression: Json) -> bool:
    if expression.get("NestedFilters"):
        raise LocalBackendError(f"The local backend's Search has no NestedFilters. {USE_AWS}")
    results = [_matches_filter(job, condition) for condition in expression.get("Filters", [])]
    results += [_matches_expression(job, inner) for inner in expression.get("SubExpressions", [])]
    return any(results) if results and expression.get("Operator") == "Or" else all(results)


def _matches_filter(job: Json, condition: Json) -> bool:
    """Return whether the job passes one of Search's filters, whose value is always given as text."""
    actual, expected = _property(job, condition["Name"]), condition.get("Value", "")
    comparison: str = condition.get("Operator", "Equals")
    if comparison in ("Exists", "NotExists"):
        return (actual is not None) == (comparison == "Exists")
    if actual is None:
        return comparison == "NotEquals"
    if comparison == "Contains":
        return expected in str(actual)
    if comparison == "In":
        return str(actual) in expected.split(",")
    if isinstance(actual, bool):
        actual = str(actual).lower()
    return _COMPARISONS[comparison](actual, expected if isinstance(actual, str) else _parse_number(expected))


def _parse_number(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp() if "T" in text else float(text)
    except ValueError as error:
        raise ApiError(f'The filter value "{text}" is neither a number nor a time.') from error


def _property(job: Json, name: str) -> Any:
    """Return the value at a dotted name, or None. Tags and metrics are found by their names."""
    head, _, rest = name.partition(".")
    if head == "Tags":
        return {tag["Key"]: tag["Value"] for tag in job["Tags"]}.get(rest)
    if head == "Metrics":
        return {metric["MetricName"]: metric["Value"] for metric in job.get("FinalMetricDataList", [])}.get(
            rest
        )
    value = job.get(name, job.get(head))
    if isinstance(value, list):
        raise LocalBackendError(
            f"The local backend's Search cannot filter or sort by the list {head}. {USE_AWS}"
        )
    if isinstance(value, dict):
        return _property(value, rest) if rest else None
    return value
