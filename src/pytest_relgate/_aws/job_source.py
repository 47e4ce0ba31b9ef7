"""Pointing a training request at a copy of its source that records what the job imports.

The gate cannot change the image that a job runs, so this is how it learns whether the job got the candidate.
"""

from __future__ import annotations

import dataclasses

from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.unpatched import real
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.resources import Json

_SOURCE = "sagemaker_submit_directory"
_CHANNELS = "/opt/ml/input/data/"
# SDK 3 sends its drivers in this channel, and has Bash run this script of it.
_DRIVERS, _START_SCRIPT = "sm_drivers", "sm_train.sh"
BESIDE_DRIVERS = f"{_CHANNELS}{_DRIVERS}/relgate"  # The recorder's folder in such a job.


def add_recorder(request: Json, job: Job, context: WorkerContext) -> Job:
    """Change the request, and return the job with whether its imports will be known."""
    definitions = job.resource.training_definitions(request)
    errors = [_add_to(definition, job.region, context) for definition in definitions]
    if all(errors):
        return dataclasses.replace(job, why_unobserved=next(iter(errors), ""))
    return dataclasses.replace(job, records_imports=True)


def _add_to(definition: Json, region: str, context: WorkerContext) -> str:
    """Return why the recorder could not be added, or ""."""
    holder, key = _place_of_source(definition)
    value, script = str(holder.get(key, "")), _start_script_of_sdk(definition)
    source = script or _unquoted(value)
    if not source.startswith("s3://"):
        return "it has no source archive in S3"
    added = context.add_recorder(region, source, is_archive=not script)
    if added.error:
        return f"the import recorder could not be added to its source ({added.error})"
    if script:
        arguments = definition["AlgorithmSpecification"]["ContainerArguments"]
        arguments[-1] = f"export PYTHONPATH={BESIDE_DRIVERS}${{PYTHONPATH:+:$PYTHONPATH}} && {arguments[-1]}"
    else:
        holder[key] = added.source if value == source else real.to_json(added.source)
    if added.environment:
        definition["Environment"] = {**added.environment, **definition.get("Environment", {})}
    return ""


def _start_script_of_sdk(definition: Json) -> str:
    """Return the S3 URI of the script with which SDK 3 starts the job, or "" for any other job."""
    arguments = definition.get("AlgorithmSpecification", {}).get("ContainerArguments", [])
    runs_script = arguments[-2:-1] == ["-c"] and f"{_DRIVERS}/{_START_SCRIPT}" in arguments[-1]
    for channel in definition.get("InputDataConfig", []) if runs_script else ():
        if channel.get("ChannelName") == _DRIVERS:
            folder = channel.get("DataSource", {}).get("S3DataSource", {}).get("S3Uri", "")
            return f"{folder.rstrip('/')}/{_START_SCRIPT}"
    return ""


def _place_of_source(definition: Json) -> tuple[Json, str]:
    """Return the part of the request that has the archive's URI, and its key there."""
    hyperparameters = definition.get("HyperParameters") or definition.get("StaticHyperParameters") or {}
    path = _unquoted(str(hyperparameters.get(_SOURCE, "")))
    for channel in definition.get("InputDataConfig", []):  # With network isolation, a channel brings it.
        if path.startswith(f"{_CHANNELS}{channel.get('ChannelName')}/"):
            return channel.get("DataSource", {}).get("S3DataSource", {}), "S3Uri"
    return hyperparameters, _SOURCE


def _unquoted(value: str) -> str:
    """The SDK encodes hyperparameters as JSON, and other callers often do not."""
    try:
        return str(real.from_json(value))
    except ValueError:
        return value
