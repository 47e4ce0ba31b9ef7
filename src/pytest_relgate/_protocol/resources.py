"""The kinds of billed SageMaker resource. Everything that differs between them is in the table `RESOURCES`.

The gate tags, stops, sweeps and links each kind that has a row. It caps those with `stoppable_parts`, and
counts the hours of their instances. CONTRIBUTING.md has the steps for adding a kind.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass
from typing import Any, Callable, Dict

from pytest_relgate._protocol import quotas

Json = Dict[str, Any]

_FLEXIBLE_RESOURCES = "HyperParameterTuningResourceConfig"


class StrEnum(str, enum.Enum):
    """Python 3.11's `enum.StrEnum`, for older Pythons. The values are what is stored."""

    __str__ = str.__str__


class ResourceKind(StrEnum):
    TUNING = "tuning"
    TRAINING = "training"
    PROCESSING = "processing"
    TRANSFORM = "transform"
    ENDPOINT = "endpoint"
    LOCAL_MODE = "local"  # A job of the SDK's local mode. It is not billed, so it has no row.


class Billing(enum.Enum):
    """Where the billed time of a resource that has ended comes from."""

    BILLABLE_SECONDS = enum.auto()  # The service reports it.
    LIFETIME = enum.auto()  # It is the time from the request until the resource was seen to have ended.
    TRIALS = enum.auto()  # Its trials are recorded as jobs, and they are billed instead.


@dataclass(frozen=True)
class Resource:
    """How the API spells one kind of resource, and what the gate does with it."""

    noun: str  # As in Create<noun>, Describe<noun> and List<noun>s.
    list_key: str  # The key of the items in the reply to List<noun>s.
    console_page: str
    log_group: str = ""  # Where it logs. If this has no {name}, its streams start with "<name>/".
    stop_verb: str = "Stop"
    opt_in: bool = True  # Whether a test may create it only if `allow` in gate.toml lists it.
    billing: Billing = Billing.LIFETIME
    trains: bool = False  # Whether it runs the candidate image, and counts against the training quotas.
    start_key: str = ""  # The field that says when it got its instances, if it has no secondary statuses.
    stop_seconds: float = 180  # How long it may take to end. A job has 120 s between SIGTERM and SIGKILL.
    # The paths at which its request takes a VPC, and the key that encrypts its output.
    vpc_field: tuple[str, ...] = ()
    kms_field: tuple[str, ...] = ()
    # These take the request to create it. The first returns the parts that each describe a training job.
    training_definitions: Callable[[Json], list[Json]] = lambda request: []
    # This returns the parts that take a StoppingCondition, by which the gate caps the running time.
    stoppable_parts: Callable[[Json], list[Json]] = lambda request: []
    # This returns the most instances of each type that it can have in use at once, for each choice of
    # instances that the request leaves to SageMaker.
    alternatives: Callable[[Json], list[dict[str, int]]] = lambda request: [{}]

    @property
    def name_key(self) -> str:
        return f"{self.noun}Name"

    @property
    def arn_type(self) -> str:
        return arn_type(self.noun)

    @property
    def has_trials(self) -> bool:
        return self.billing is Billing.TRIALS

    @property
    def is_training_job(self) -> bool:
        """Whether it trains on hosts of its own, which a tuning job leaves to its trials."""
        return self.trains and not self.has_trials

    def instances(self, request: Json) -> dict[str, int]:
        """Return the instances that the request prefers."""
        return self.alternatives(request)[0]

    def quota_usage(self, request: Json, instances: dict[str, int]) -> dict[str, int]:
        """Return how much of each training quota the request takes if it gets these instances."""
        definitions = self.training_definitions(request)
        usage: dict[str, int] = {}
        for spot in {bool(definition.get("EnableManagedSpotTraining")) for definition in definitions}:
            usage.update(quotas.usage(instances, spot=spot))
        return usage

    def image(self, request: Json) -> str:
        """Return the image that the request asks for, or "" if it leaves that to a model."""
        for definition in self.training_definitions(request):
            return str(definition.get("AlgorithmSpecification", {}).get("TrainingImage", ""))
        return str(request.get("AppSpecification", {}).get("ImageUri", ""))


def arn_type(noun: str) -> str:
    """Return the word for a kind of resource in an ARN, such as training-job."""
    return re.sub(r"(?<!^)(?=[A-Z])", "-", noun).lower()


def model_containers(model: Json) -> list[Json]:
    """Return the containers in a model's request or description."""
    return list(model.get("Containers") or filter(None, [model.get("PrimaryContainer")]))


def _count_instances(groups: list[Json], count_key: str = "InstanceCount") -> dict[str, int]:
    counts: dict[str, int] = {}
    for group in groups:
        if "InstanceType" in group:
            instance_type = group["InstanceType"]
            counts[instance_type] = counts.get(instance_type, 0) + group.get(count_key, 1)
    return counts


def _alternatives(config: Json) -> list[dict[str, int]]:
    """A job gets all of its instance groups, but only one of its preferences."""
    if "SelectedInstanceType" in config:
        return [{config["SelectedInstanceType"]: config.get("SelectedInstanceCount", 1)}]
    if choices := config.get("InstancePreferences") or config.get("InstanceConfigs"):
        return [_count_instances([{**config, **choice}]) for choice in choices]
    return [_count_instances(config.get("InstanceGroups") or [config])]


def endpoint_instances(config: Json) -> dict[str, int]:
    """Return the most instances that an endpoint with this configuration can have."""
    variants = []
    for variant in [*config.get("ProductionVariants", []), *config.get("ShadowProductionVariants", [])]:
        scaled = variant.get("ManagedInstanceScaling", {}).get("MaxInstanceCount", 0)
        pool: Json = next(iter(variant.get("InstancePools", [])), {})
        variants.append({**pool, **variant, "Count": max(variant.get("InitialInstanceCount", 1), scaled)})
    return _count_instances(variants, "Count")


def _trial_definitions(request: Json) -> list[Json]:
    single = [request["TrainingJobDefinition"]] if "TrainingJobDefinition" in request else []
    return [*single, *request.get("TrainingJobDefinitions", [])]


def _tuning_alternatives(request: Json) -> list[dict[str, int]]:
    limits = request.get("HyperParameterTuningJobConfig", {}).get("ResourceLimits", {})
    parallel = limits.get("MaxParallelTrainingJobs", 1)
    trials = min(parallel, limits.get("MaxNumberOfTrainingJobs", parallel))
    of_definitions = [
        _alternatives(definition.get("ResourceConfig") or definition.get(_FLEXIBLE_RESOURCES, {}))
        for definition in _trial_definitions(request)
    ]
    peaks: list[dict[str, int]] = [{} for _ in range(max(map(len, of_definitions), default=1))]
    for rank, peak in enumerate(peaks):
        for choices in of_definitions:
            for instance_type, count in choices[min(rank, len(choices) - 1)].items():
                peak[instance_type] = max(peak.get(instance_type, 0), count * trials)
    return peaks


# Resources are stopped in this order, so a tuning job comes before its trials.
RESOURCES = {
    ResourceKind.TUNING: Resource(
        noun="HyperParameterTuningJob",
        list_key="HyperParameterTuningJobSummaries",
        console_page="hyper-tuning-jobs",
        opt_in=False,
        billing=Billing.TRIALS,
        trains=True,
        vpc_field=("VpcConfig",),
        kms_field=("OutputDataConfig", "KmsKeyId"),
        training_definitions=_trial_definitions,
        stoppable_parts=_trial_definitions,
        alternatives=_tuning_alternatives,
    ),
    ResourceKind.TRAINING: Resource(
        noun="TrainingJob",
        list_key="TrainingJobSummaries",
        console_page="jobs",
        log_group="/aws/sagemaker/TrainingJobs",
        opt_in=False,
        billing=Billing.BILLABLE_SECONDS,
        trains=True,
        vpc_field=("VpcConfig",),
        kms_field=("OutputDataConfig", "KmsKeyId"),
        training_definitions=lambda request: [request],
        stoppable_parts=lambda request: [request],
        alternatives=lambda request: _alternatives(request.get("ResourceConfig", {})),
    ),
    ResourceKind.PROCESSING: Resource(
        noun="ProcessingJob",
        list_key="ProcessingJobSummaries",
        console_page="processing-jobs",
        log_group="/aws/sagemaker/ProcessingJobs",
        start_key="ProcessingStartTime",
        vpc_field=("NetworkConfig", "VpcConfig"),
        kms_field=("ProcessingOutputConfig", "KmsKeyId"),
        stoppable_parts=lambda request: [request],
        alternatives=lambda request: _alternatives(
            request.get("ProcessingResources", {}).get("ClusterConfig", {})
        ),
    ),
    ResourceKind.TRANSFORM: Resource(
        noun="TransformJob",
        list_key="TransformJobSummaries",
        console_page="transform-jobs",
        log_group="/aws/sagemaker/TransformJobs",
        start_key="TransformStartTime",
        kms_field=("TransformOutput", "KmsKeyId"),
        alternatives=lambda request: _alternatives(request.get("TransformResources", {})),
    ),
    ResourceKind.ENDPOINT: Resource(
        noun="Endpoint",
        list_key="Endpoints",
        console_page="endpoints",
        log_group="/aws/sagemaker/Endpoints/{name}",
        stop_verb="Delete",
        stop_seconds=4500,  # It cannot be deleted while it is being created, which can take an hour.
    ),
}
# These cost nothing, and only say what an endpoint or a transform job runs. They are deleted in this order.
DEFINITION_NOUNS = ("EndpointConfig", "Model")
NOUNS = (*(resource.noun for resource in RESOURCES.values()), *DEFINITION_NOUNS)
