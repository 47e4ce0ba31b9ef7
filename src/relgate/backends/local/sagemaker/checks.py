"""What the service checks of a training request beyond its shape, and what the local backend lacks."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from relgate.backends.local.errors import ApiError, JobFailure, LocalBackendError
from relgate.backends.local.training.inputs import LOCAL_PATHS, local_path
from relgate.backends.local.training.storage import Storage
from relgate.backends.local.wire import Json

MOST_HOSTS = 32
_MOST_SECONDS = 28 * 86400
_ECR_IMAGE = re.compile(r"\d{12}\.dkr\.ecr(?:-fips)?\.([a-z0-9-]+)\.([a-z0-9.-]+)/")
_FOLDERS_OF_HOSTS = ("/opt/", "/tmp/", "/var/tmp/")

# The fields that are served, or that change nothing which a job could observe here.
_KNOWN = {
    "": "TrainingJobName HyperParameters AlgorithmSpecification RoleArn InputDataConfig OutputDataConfig "
    "ResourceConfig VpcConfig StoppingCondition Tags EnableNetworkIsolation EnableManagedSpotTraining "
    "EnableInterContainerTrafficEncryption CheckpointConfig DebugHookConfig TensorBoardOutputConfig "
    "ProfilerConfig Environment RetryStrategy",
    "AlgorithmSpecification": "TrainingImage TrainingInputMode MetricDefinitions ContainerEntrypoint "
    "ContainerArguments EnableSageMakerMetricsTimeSeries",
    "ResourceConfig": "InstanceType InstanceCount InstanceGroups VolumeSizeInGB VolumeKmsKeyId",
    "ProfilerConfig": "S3OutputPath DisableProfiler ProfilingIntervalInMilliseconds",
    "Channel": "ChannelName DataSource ContentType CompressionType RecordWrapperType InputMode",
    "DataSource": "S3DataSource",
    "S3DataSource": "S3DataType S3Uri S3DataDistributionType InstanceGroupNames",
}


def check_training_request(request: Json, region: str, storage: Storage) -> None:
    if lacking := next(_unsupported(request), None):
        raise LocalBackendError(
            f"{request['TrainingJobName']}: the local backend does not support {lacking}. "
            "Leave it out, or use --backend aws."
        )
    _check_algorithm(request["AlgorithmSpecification"], region)
    groups = _check_resources(request.get("ResourceConfig", {}))
    _check_stopping(request)
    check_unique("tag keys", (tag["Key"] for tag in request.get("Tags", [])))
    check_unique("channel names", (channel["ChannelName"] for channel in request.get("InputDataConfig", [])))
    for channel in request.get("InputDataConfig", []):
        _check_channel(channel, groups, storage)


def check_unique(what: str, names: Iterable[str]) -> None:
    listed = list(names)
    if repeated := sorted({name for name in listed if listed.count(name) > 1}):
        raise ApiError(f"Duplicate {what} are not allowed: {', '.join(repeated)}")


def _unsupported(request: Json) -> Iterator[str]:
    yield from _unknown("", request)
    for field in ("AlgorithmSpecification", "ResourceConfig", "ProfilerConfig"):
        yield from _unknown(field, request.get(field, {}))
    for channel in request.get("InputDataConfig", []):
        source = channel["DataSource"].get("S3DataSource", {})
        yield from _unknown("Channel", channel)
        yield from _unknown("DataSource", channel["DataSource"])
        yield from _unknown("S3DataSource", source)
        if (
            channel.get("InputMode", request.get("AlgorithmSpecification", {}).get("TrainingInputMode"))
            == "Pipe"
        ):
            yield "Pipe mode"
        if source.get("S3DataType") not in ("S3Prefix", "ManifestFile", None):
            yield f"the S3DataType {source['S3DataType']}"
    for field in LOCAL_PATHS.keys() & request.keys():
        path = local_path(request, field)
        if ".." in PurePosixPath(path).parts or not path.startswith(_FOLDERS_OF_HOSTS):
            yield f"the {field}.LocalPath {path}, which is not under /opt or /tmp"
    resources = request.get("ResourceConfig", {})
    if (
        sum(group.get("InstanceCount", 1) for group in resources.get("InstanceGroups") or [resources])
        > MOST_HOSTS
    ):
        yield f"more than {MOST_HOSTS} hosts in a job"
    if "AlgorithmSpecification" not in request:
        yield "a job with no AlgorithmSpecification"


def _unknown(structure: str, fields: Json) -> Iterator[str]:
    for name, value in fields.items():
        asks_for_something = any(value.values()) if isinstance(value, dict) else value
        if asks_for_something and name not in _KNOWN[structure].split():
            yield f"{structure}.{name}".lstrip(".")


def _check_algorithm(algorithm: Json, region: str) -> None:
    if not algorithm.get("TrainingImage"):
        raise ApiError("You must specify either a TrainingImage or an AlgorithmName.")
    if (image := _ECR_IMAGE.match(algorithm["TrainingImage"])) and image[1] != region:
        raise ApiError(
            f"Invalid DNS suffix '{image[2]}' for region '{image[1]}' in training image. "
            f"Please provide an image in the job's region, {region}."
        )
    for metric in algorithm.get("MetricDefinitions", []):
        try:
            re.compile(metric["Regex"])
        except re.error as error:
            raise ApiError(f"The regex of the metric {metric['Name']} is not valid: {error}") from error


def _check_resources(resources: Json) -> list[str]:
    """Returns the names of the instance groups."""
    groups = resources.get("InstanceGroups", [])
    if bool(groups) == ("InstanceType" in resources) or (groups and resources.get("InstanceCount")):
        raise ApiError("ResourceConfig must have either InstanceType and InstanceCount, or InstanceGroups.")
    if any(group.get("InstanceCount", 1) < 1 for group in groups or [resources]):
        raise ApiError("InstanceCount must be at least 1.")
    names = [group["InstanceGroupName"] for group in groups]
    check_unique("instance group names", names)
    return names


def _check_stopping(request: Json) -> None:
    condition = request.get("StoppingCondition", {})
    runtime, wait = condition.get("MaxRuntimeInSeconds", 86400), condition.get("MaxWaitTimeInSeconds")
    if runtime > _MOST_SECONDS:
        raise ApiError(f"MaxRuntimeInSeconds must be at most {_MOST_SECONDS}.")
    if request.get("EnableManagedSpotTraining"):
        if (wait or 0) < runtime:
            raise ApiError("Spot training needs a MaxWaitTimeInSeconds of at least MaxRuntimeInSeconds.")
    elif wait:
        raise ApiError("MaxWaitTimeInSeconds is supported only with EnableManagedSpotTraining.")


def _check_channel(channel: Json, groups: list[str], storage: Storage) -> None:
    name, source = channel["ChannelName"], channel["DataSource"].get("S3DataSource")
    if not source or name in (".", ".."):
        raise ApiError(f"The channel {name} needs a name that can be a folder's, and a data source.")
    if unknown := sorted(set(source.get("InstanceGroupNames", [])) - set(groups)):
        raise ApiError(f"The channel {name} names an instance group that the job lacks: {unknown[0]}")
    try:
        found = next(storage.list(source["S3Uri"]), None)
    except JobFailure:
        found = None
    if not found:
        raise ApiError(
            f'No S3 objects found under S3 URL "{source["S3Uri"]}" given in input data source. '
            "Please ensure that the bucket exists in the selected region, and that the prefix has objects."
        )
