"""Giving a job another name when the gate's own parallelism or retries have used its name up.

A job's name is unique in its account and region for good. The test goes on using the name that it chose, and
its requests are translated.
"""

from __future__ import annotations

import re
from typing import Any, Iterable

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
            if request["method"] in ("GET", "HEAD"):
                request = {**request, "url": _in_path(request["url"], job.requested_name, job.name)}
        elif job.region == request["context"]["client_region"] and "X-Amz-Target" in request["headers"]:
            given, key = real.from_json(request["body"].decode()), job.resource.name_key
            parameters = _replace(given, job, job.requested_name, job.name)
            if request["headers"]["X-Amz-Target"].endswith(f".Create{job.resource.noun}"):
                parameters[key] = given[key]  # This names a new job.
            request = {**request, "body": real.to_json(parameters).encode()}
    return request


def translate_reply(service: str, body: Json, renamed: Iterable[Job]) -> None:
    """Put the names that the test chose back into a parsed reply."""
    for job in renamed:
        if service == "s3":
            for item in body.get("Contents", []):
                item["Key"] = _in_path(item["Key"], job.name, job.requested_name)
        elif body.get(job.resource.name_key) == job.name:
            body[job.resource.name_key] = job.requested_name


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
    if key == "logStreamNamePrefix" and value.partition("/")[0] == old:
        return new + value[len(old) :]
    return value
