"""Checks what botocore's model cannot express about the requests for training and tuning jobs."""

import re
from collections.abc import Iterator

from pytest_relgate._protocol.resources import Json
from relgate.backends.local.api.validation import (
    MAX_HOSTS,
    check_has_objects,
    check_image_region,
    check_tags,
    check_unique,
    refuse_unsupported,
    unsupported_fields,
)
from relgate.backends.local.errors import ApiError
from relgate.backends.local.jobs import defaults
from relgate.backends.local.jobs.storage import S3Storage
from relgate.backends.local.jobs.training import instance_groups, synced_folders
from relgate.backends.local.jobs.tuning import Strategy, TrialDefinition
from relgate.config import is_free_on_host

_MAX_RUNTIME_SECONDS = 28 * 86400
# These fields of a training request are implemented, or change nothing that a local job could observe.
_SUPPORTED_FIELDS = {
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


def check_training_request(request: Json, region: str, storage: S3Storage) -> None:
    refuse_unsupported(request["TrainingJobName"], _unsupported_training_features(request))
    resources, channels = request.get("ResourceConfig", {}), request.get("InputDataConfig", [])
    _check_algorithm(request["AlgorithmSpecification"], region)
    _check_resources(resources)
    groups = [group["InstanceGroupName"] for group in resources.get("InstanceGroups", [])]
    check_unique("instance group names", groups)
    _check_stopping_condition(request)
    check_tags(request)
    check_unique("channel names", (channel["ChannelName"] for channel in channels))
    for channel in channels:
        _check_channel(channel, groups, storage)


def _unsupported_training_features(request: Json) -> Iterator[str]:
    """Yield everything in the request that the local backend lacks, worded for a message."""
    yield from _unsupported("", request)
    for structure in ("AlgorithmSpecification", "ResourceConfig", "ProfilerConfig"):
        yield from _unsupported(structure, request.get(structure, {}))
    default_mode = request.get("AlgorithmSpecification", {}).get("TrainingInputMode")
    for channel in request.get("InputDataConfig", []):
        source = channel["DataSource"].get("S3DataSource", {})
        yield from _unsupported("Channel", channel)
        yield from _unsupported("DataSource", channel["DataSource"])
        yield from _unsupported("S3DataSource", source)
        if channel.get("InputMode", default_mode) == "Pipe":
            yield "Pipe mode"
        if source.get("S3DataType") not in ("S3Prefix", "ManifestFile", None):
            yield f"the S3DataType {source['S3DataType']}"
    for field, path in synced_folders(request).items():
        if not is_free_on_host(path):
            yield f"the {field}.LocalPath {path}, which is not a folder of the job's own"
    groups = instance_groups(request.get("ResourceConfig", {}))
    if sum(group["InstanceCount"] for group in groups) > MAX_HOSTS:
        yield f"more than {MAX_HOSTS} hosts in a job"
    if "AlgorithmSpecification" not in request:
        yield "a job with no AlgorithmSpecification"


def _unsupported(structure: str, fields: Json) -> Iterator[str]:
    return unsupported_fields(structure, fields, _SUPPORTED_FIELDS[structure])


def _check_algorithm(algorithm: Json, region: str) -> None:
    """Check that there is an image, that it is in the job's region, and that the metrics' regexes compile."""
    if not algorithm.get("TrainingImage"):
        raise ApiError("You must specify either a TrainingImage or an AlgorithmName.")
    check_image_region(algorithm["TrainingImage"], region, "training image")
    for metric in algorithm.get("MetricDefinitions", []):
        try:
            re.compile(metric["Regex"])
        except re.error as error:
            raise ApiError(f"The regex of the metric {metric['Name']} is not valid: {error}") from error


def _check_resources(resources: Json) -> None:
    has_groups = bool(resources.get("InstanceGroups"))
    if has_groups == ("InstanceType" in resources) or (has_groups and resources.get("InstanceCount")):
        raise ApiError("ResourceConfig must have either InstanceType and InstanceCount, or InstanceGroups.")
    if any(group["InstanceCount"] < 1 for group in instance_groups(resources)):
        raise ApiError("InstanceCount must be at least 1.")


def _check_stopping_condition(request: Json) -> None:
    """Check the time limits, and that a maximum wait is given only for spot training or retries."""
    condition = request.get("StoppingCondition", {})
    max_runtime = defaults.max_runtime(request)
    max_wait = condition.get("MaxWaitTimeInSeconds", 0)
    if max_runtime > _MAX_RUNTIME_SECONDS:
        raise ApiError(f"MaxRuntimeInSeconds must be at most {_MAX_RUNTIME_SECONDS}.")
    if request.get("EnableManagedSpotTraining"):
        if max_wait < max_runtime:
            raise ApiError("Spot training needs a MaxWaitTimeInSeconds of at least MaxRuntimeInSeconds.")
    elif max_wait and "RetryStrategy" not in request:
        raise ApiError(
            "MaxWaitTimeInSeconds is supported only with EnableManagedSpotTraining or a RetryStrategy."
        )


def _check_channel(channel: Json, groups: list[str], storage: S3Storage) -> None:
    """Check that the channel has a usable name, names only the job's groups, and has data."""
    name, source = channel["ChannelName"], channel["DataSource"].get("S3DataSource")
    if not source or name in (".", ".."):
        raise ApiError(f"The channel {name} needs a data source, and a name that is valid for a folder.")
    if unknown := set(source.get("InstanceGroupNames", [])) - set(groups):
        raise ApiError(f"The channel {name} names an instance group that the job lacks: {min(unknown)}")
    check_has_objects(storage, source["S3Uri"], f"the channel {name}")


def check_tuning_is_supported(request: Json) -> None:
    config = request["HyperParameterTuningJobConfig"]
    features = sorted(request.keys() & {"WarmStartConfig", "Autotune"})
    features += sorted(config.get("TuningJobCompletionCriteria", {}).keys() - {"TargetObjectiveMetricValue"})
    if config["Strategy"] == Strategy.HYPERBAND:
        features.append("the Hyperband strategy")
    refuse_unsupported(request["HyperParameterTuningJobName"], features)


def check_trial_definition(definition: TrialDefinition) -> None:
    """Check that no hyperparameter is given twice, and that a metric defines the objective."""
    tuned = [parameter.name for parameter in definition.ranges]
    check_unique("hyperparameters", [*tuned, *definition.static_hyperparameters])
    metrics = definition.fields["AlgorithmSpecification"].get("MetricDefinitions", [])
    objective = definition.objective["MetricName"]
    if all(metric["Name"] != objective for metric in metrics):
        raise ApiError(
            f"A metric is required for the tuning job's objective, {objective}. "
            "Provide it in the metric definitions."
        )
