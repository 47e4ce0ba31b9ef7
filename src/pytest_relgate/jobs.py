"""Read what SageMaker recorded about the last job of an estimator or a ModelTrainer, or about a TrainingJob.

The SDK's local mode records neither of these.
"""

from __future__ import annotations

from typing import Any, Iterator

from pytest_relgate._aws import sdk
from pytest_relgate._protocol.resources import RESOURCES, ResourceKind

__all__ = ["final_metric", "logs_of"]

_LOG_GROUP = RESOURCES[ResourceKind.TRAINING].log_group


def logs_of(estimator: Any) -> dict[str, str]:
    """Return each host's log by the host's name, such as "algo-1". A job with no log is a failure."""
    adapter = sdk.adapter_of(estimator)
    job, logs = adapter.last_job_name(estimator), adapter.boto_session_of(estimator).client("logs")
    by_host: dict[str, str] = {}
    # Streams are named <job>/<host>-<start time>, and a host that was restarted has several.
    for stream in sorted(_streams(logs, job)):
        host = stream.partition("/")[2].rpartition("-")[0]
        by_host[host] = by_host.get(host, "") + "".join(f"{line}\n" for line in _lines(logs, stream))
    if not by_host:
        raise AssertionError(f"The job {job} has no log in {_LOG_GROUP}")
    return by_host


def final_metric(estimator: Any, name: str) -> float:
    """Return the last value that the job logged for `name`, which is one of its metric definitions."""
    adapter = sdk.adapter_of(estimator)
    job, description = adapter.last_job_name(estimator), adapter.describe_last_job(estimator)
    metrics = {item["MetricName"]: item["Value"] for item in description.get("FinalMetricDataList", [])}
    if name not in metrics:
        raise AssertionError(
            f"The job {job} gave no metric {name!r}. It gave: {', '.join(metrics) or 'none'}"
        )
    return float(metrics[name])


def _streams(logs: Any, job: str) -> list[str]:
    paginator = logs.get_paginator("describe_log_streams")
    pages = paginator.paginate(logGroupName=_LOG_GROUP, logStreamNamePrefix=f"{job}/")
    try:
        return [stream["logStreamName"] for page in pages for stream in page["logStreams"]]
    except logs.exceptions.ResourceNotFoundException:
        return []  # The group appears with the account's first log line.


def _lines(logs: Any, stream: str) -> Iterator[str]:
    request = {"logGroupName": _LOG_GROUP, "logStreamName": stream, "startFromHead": True}
    while True:
        page = logs.get_log_events(**request)
        yield from (event["message"] for event in page["events"])
        # A page in the middle may be empty; only a repeated token marks the end.
        if page["nextForwardToken"] == request.get("nextToken"):
            return
        request["nextToken"] = page["nextForwardToken"]
