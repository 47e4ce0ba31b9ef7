"""Listing and searching descriptions of jobs."""

import pytest

from relgate.backends.local.api import listing
from relgate.backends.local.errors import ApiError

JOBS = [
    {"JobName": "b", "JobStatus": "Failed", "CreationTime": 1, "Tags": [{"Key": "run", "Value": "1"}]},
    {"JobName": "a", "JobStatus": "Completed", "CreationTime": 2, "Tags": [], "Config": {"Spot": True}},
]


@pytest.mark.parametrize(
    ("request_", "names", "next_token"),
    [
        ({}, "ba", {}),
        ({"SortBy": "Name"}, "ab", {}),
        ({"CreationTimeAfter": 1}, "a", {}),
        ({"MaxResults": 1, "StatusEquals": "Completed"}, "", {"NextToken": "1"}),
        ({"NextToken": "1"}, "a", {}),
    ],
)
def test_list_sorts_then_pages_then_filters(request_, names, next_token):
    page, token = listing.list_jobs(JOBS, request_, noun="Job")
    assert ([job["JobName"] for job in page], token) == (list(names), next_token)


def search(name, operator, value):
    filters = [{"Name": name, "Operator": operator, "Value": value}]
    page, _ = listing.search(JOBS, {"SearchExpression": {"Filters": filters}, "SortBy": "JobName"})
    return "".join(job["JobName"] for job in page)


@pytest.mark.parametrize(
    ("name", "operator", "value", "names"),
    [
        ("Tags.run", "Equals", "1", "b"),
        ("Tags.run", "NotEquals", "1", "a"),
        ("Config.Spot", "Equals", "true", "a"),
        ("Config.Spot", "NotExists", "", "b"),
        ("JobStatus", "In", "Failed,Completed", "ba"),
        ("CreationTime", "GreaterThan", "1970-01-01T00:00:01Z", "a"),
    ],
)
def test_search_applies_its_filters(name, operator, value, names):
    assert search(name, operator, value) == names


def test_a_time_cannot_be_compared_with_text():
    with pytest.raises(ApiError, match="neither a number nor a time"):
        search("CreationTime", "Equals", "soon")
