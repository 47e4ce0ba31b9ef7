"""Giving a job another name when the gate's own parallelism or retries have used its name up.

A job's name is unique in its account and region for good. The test goes on using the name that it chose, and
its requests are translated.
"""

from __future__ import annotations

import re
from typing import Any, Iterable
from urllib.parse import quote, unquote_plus

from pytest_relgate._process.unpatched import random_id, real
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.resources import Json

SERVICES = ("logs", "s3", "sagemaker")  # The requests of these can hold a job's name.

_SUFFIX_LENGTH = 6
_MAX_LENGTH, _MAX_TUNING_LENGTH = 63, 32
_ENDS_WITH_MINUTE = re.compile(r"-\d{6}-\d{4}$")  # SDK 2 names a tuning job like this.
# SageMaker writes into these folders below the job's name.
_OUTPUT_FOLDERS = "(?:debug-|profiler-|tensorboard-)?output"


def is_made_from_the_minute(job: Job) -> bool:
    return job.resource.has_trials and bool(_ENDS_WITH_MINUTE.search(job.name))


def new_name(job: Job) -> str:
    length = _MAX_TUNING_LENGTH if job.resource.has_trials else _MAX_LENGTH
    return f"{job.name[: length - _SUFFIX_LENGTH - 1].rstrip('-')}-{random_id(_SUFFIX_LENGTH)}"


def translate_request(service: str, request: Json, renamed: Iterable[Job]) -> Json:
    """Return the serialized request with the real name of each of the renamed jobs."""
    for job in renamed:
        if service == "s3":
            request = _translate_s3_request(request, job)
        elif job.region == request["context"]["client_region"] and "X-Amz-Target" in request["headers"]:
            given, key = real.from_json(request["body"].decode()), job.resource.name_key
            parameters = _replace(given, job, job.requested_name, job.name)
            if request["headers"]["X-Amz-Target"].endswith(f".Create{job.resource.noun}"):
                parameters[key] = given[key]  # This names a new job.
            request = {**request, "body": real.to_json(parameters).encode()}
    return request


def translate_reply(service: str, request: Json, body: Json, renamed: Iterable[Job]) -> None:
    """Put the names that the test chose back into the parsed reply to its untranslated request."""
    for job in renamed:
        if service == "s3" and "Contents" in body:
            _translate_listing(body, _prefix_of(request), job)
        elif body.get(job.resource.name_key) == job.name:
            body[job.resource.name_key] = job.requested_name


def _translate_s3_request(request: Json, job: Job) -> Json:
    old, new = job.requested_name, job.name
    headers = {
        name: _in_path(value, old, new) if name.lower() == "x-amz-copy-source" else value
        for name, value in request["headers"].items()
    }
    url, prefix = request["url"], _prefix_of(request)
    # A prefix that ends before the output folder must match both names. The test's own files have the old.
    folder = re.fullmatch(rf"(.*/|){re.escape(old)}(/[^/]*)?", prefix)
    if folder and "delimiter" not in request["query_string"] and _in_path(prefix, old, new) == prefix:
        shared = folder[1] + new.rpartition("-")[0]
        url = re.sub(r"(?<=[?&]prefix=)[^&]*", quote(shared, safe=""), url)
    elif request["method"] in ("GET", "HEAD"):
        url = _in_path(url, old, new)
    return {**request, "url": url, "headers": headers}


def _translate_listing(body: Json, prefix: str, job: Job) -> None:
    """Show the job's outputs under its old name, and hide those of the job that really has that name."""
    old, new = job.requested_name, job.name
    own = (item for item in body.pop("Contents") if _in_path(item["Key"], old, new) == item["Key"])
    shown = ({**item, "Key": _in_path(item["Key"], new, old)} for item in own)
    contents = [item for item in shown if unquote_plus(item["Key"]).startswith(prefix)]
    if contents:
        body["Contents"] = sorted(contents, key=lambda item: item["Key"])
    if "KeyCount" in body:
        body["KeyCount"] = len(contents) + len(body.get("CommonPrefixes", []))


def _prefix_of(request: Json) -> str:
    query = request["query_string"]
    return str(query.get("prefix", "")) if isinstance(query, dict) else ""


def _in_path(text: str, old: str, new: str) -> str:
    """Replace the name in an S3 key, or in a URL whose slashes may be escaped."""
    return re.sub(rf"(^|/|=|%2F){re.escape(old)}(?=(/|%2F){_OUTPUT_FOLDERS})", rf"\g<1>{new}", text)


def _replace(value: Any, job: Job, old: str, new: str, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _replace(member, job, old, new, name) for name, member in value.items()}
    if isinstance(value, list):
        return [_replace(member, job, old, new, key) for member in value]
    if key == job.resource.name_key and value == old:
        return new
    if isinstance(value, str) and value.startswith("s3://"):
        return _in_path(value, old, new)
    if key == "logStreamNamePrefix" and value.partition("/")[0] == old:
        return new + value[len(old) :]
    return value
