"""Checks requests as SageMaker would, and refuses those that ask for something the local backend lacks."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

import botocore.session

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.resources import Json
from relgate.backends.local.errors import ApiError, JobFailure, LocalBackendError
from relgate.backends.local.jobs.storage import S3Storage
from relgate.backends.local.jobs.training import DEFAULT_MAX_RUNTIME, instance_groups, synced_folders
from relgate.backends.local.jobs.tuning import Strategy, TrialDefinition

_MAX_HOSTS = 32
_MAX_RUNTIME_SECONDS = 28 * 86400
_ECR_IMAGE = re.compile(r"\d{12}\.dkr[.-]ecr(?:-fips)?\.(?P<region>[a-z0-9-]+)\.(?P<suffix>[a-z0-9.-]+)/")
_MOUNTABLE_FOLDERS = ("/opt/", "/tmp/", "/var/tmp/")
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
    _check_unique("tag keys", (tag["Key"] for tag in request.get("Tags", [])))


def _check_unique(what: str, names: Iterable[str]) -> None:
    if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
        raise ApiError(f"Duplicate {what} are not allowed: {', '.join(repeated)}")


def _refuse_unsupported(job_name: str, features: Iterable[str]) -> None:
    """Raise LocalBackendError for the first of the features, if there is any."""
    for feature in features:
        raise LocalBackendError(
            f"{job_name}: the local backend does not support {feature}. Leave it out, or use --backend aws."
        )


def check_training_request(request: Json, region: str, storage: S3Storage) -> None:
    """Check what botocore's model cannot express about a CreateTrainingJob request."""
    _refuse_unsupported(request["TrainingJobName"], _unsupported_training_features(request))
    resources, channels = request.get("ResourceConfig", {}), request.get("InputDataConfig", [])
    _check_algorithm(request["AlgorithmSpecification"], region)
    _check_resources(resources)
    groups = [group["InstanceGroupName"] for group in resources.get("InstanceGroups", [])]
    _check_unique("instance group names", groups)
    _check_stopping_condition(request)
    check_tags(request)
    _check_unique("channel names", (channel["ChannelName"] for channel in channels))
    for channel in channels:
        _check_channel(channel, groups, storage)


def _unsupported_training_features(request: Json) -> Iterator[str]:
    """Yield everything in the request that the local backend lacks, worded for a message."""
    yield from _unsupported_fields("", request)
    for structure in ("AlgorithmSpecification", "ResourceConfig", "ProfilerConfig"):
        yield from _unsupported_fields(structure, request.get(structure, {}))
    default_mode = request.get("AlgorithmSpecification", {}).get("TrainingInputMode")
    for channel in request.get("InputDataConfig", []):
        source = channel["DataSource"].get("S3DataSource", {})
        yield from _unsupported_fields("Channel", channel)
        yield from _unsupported_fields("DataSource", channel["DataSource"])
        yield from _unsupported_fields("S3DataSource", source)
        if channel.get("InputMode", default_mode) == "Pipe":
            yield "Pipe mode"
        if source.get("S3DataType") not in ("S3Prefix", "ManifestFile", None):
            yield f"the S3DataType {source['S3DataType']}"
    for field, path in synced_folders(request).items():
        if ".." in PurePosixPath(path).parts or not path.startswith(_MOUNTABLE_FOLDERS):
            yield f"the {field}.LocalPath {path}, which is not under /opt or /tmp"
    groups = instance_groups(request.get("ResourceConfig", {}))
    if sum(group["InstanceCount"] for group in groups) > _MAX_HOSTS:
        yield f"more than {_MAX_HOSTS} hosts in a job"
    if "AlgorithmSpecification" not in request:
        yield "a job with no AlgorithmSpecification"


def _unsupported_fields(structure: str, fields: Json) -> Iterator[str]:
    for name, value in fields.items():
        is_set = any(value.values()) if isinstance(value, dict) else value
        if is_set and name not in _SUPPORTED_FIELDS[structure].split():
            yield f"{structure}.{name}".lstrip(".")


def _check_algorithm(algorithm: Json, region: str) -> None:
    """Check that there is an image, that it is in the job's region, and that the metrics' regexes compile."""
    if not algorithm.get("TrainingImage"):
        raise ApiError("You must specify either a TrainingImage or an AlgorithmName.")
    if (image := _ECR_IMAGE.match(algorithm["TrainingImage"])) and image["region"] != region:
        raise ApiError(
            f"Invalid DNS suffix '{image['suffix']}' for region '{image['region']}' in training image. "
            f"Please provide an image in the job's region, {region}."
        )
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
    """Check the time limits, and that a maximum wait is given for spot training only."""
    condition = request.get("StoppingCondition", {})
    max_runtime = condition.get("MaxRuntimeInSeconds", DEFAULT_MAX_RUNTIME)
    max_wait = condition.get("MaxWaitTimeInSeconds", 0)
    if max_runtime > _MAX_RUNTIME_SECONDS:
        raise ApiError(f"MaxRuntimeInSeconds must be at most {_MAX_RUNTIME_SECONDS}.")
    if request.get("EnableManagedSpotTraining"):
        if max_wait < max_runtime:
            raise ApiError("Spot training needs a MaxWaitTimeInSeconds of at least MaxRuntimeInSeconds.")
    elif max_wait:
        raise ApiError("MaxWaitTimeInSeconds is supported only with EnableManagedSpotTraining.")


def _check_channel(channel: Json, groups: list[str], storage: S3Storage) -> None:
    """Check that the channel has a usable name, names only the job's groups, and has data."""
    name, source = channel["ChannelName"], channel["DataSource"].get("S3DataSource")
    if not source or name in (".", ".."):
        raise ApiError(f"The channel {name} needs a data source, and a name that is valid for a folder.")
    if unknown := set(source.get("InstanceGroupNames", [])) - set(groups):
        raise ApiError(f"The channel {name} names an instance group that the job lacks: {min(unknown)}")
    try:
        if any(storage.list(source["S3Uri"])):
            return
    except JobFailure as error:  # A missing bucket gets the same message as an empty prefix.
        if error.__cause__ and infra_errors.is_denied(error.__cause__):
            raise ApiError(f"Access denied for the channel {name}. {error.__cause__}") from error
    raise ApiError(
        f'No S3 objects found under S3 URL "{source["S3Uri"]}" given in input data source. '
        "If the test does not upload them, fill the local S3 with [local.s3] in gate.toml."
    )


def check_tuning_is_supported(request: Json) -> None:
    config = request["HyperParameterTuningJobConfig"]
    features = sorted(request.keys() & {"WarmStartConfig", "Autotune"})
    features += sorted(config.get("TuningJobCompletionCriteria", {}).keys() - {"TargetObjectiveMetricValue"})
    if config["Strategy"] == Strategy.HYPERBAND:
        features.append("the Hyperband strategy")
    _refuse_unsupported(request["HyperParameterTuningJobName"], features)


def check_trial_definition(definition: TrialDefinition) -> None:
    """Check that no hyperparameter is given twice, and that a metric defines the objective."""
    tuned = [parameter.name for parameter in definition.ranges]
    _check_unique("hyperparameters", [*tuned, *definition.static_hyperparameters])
    metrics = definition.fields["AlgorithmSpecification"].get("MetricDefinitions", [])
    objective = definition.objective["MetricName"]
    if all(metric["Name"] != objective for metric in metrics):
        raise ApiError(
            f"A metric is required for the tuning job's objective, {objective}. "
            "Provide it in the metric definitions."
        )
