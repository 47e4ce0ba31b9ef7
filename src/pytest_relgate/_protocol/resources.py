"""The kinds of billed SageMaker resource. Everything that differs between them is in the table `RESOURCES`.

The gate tags, stops, sweeps and links each kind that has a row. It caps those with `stoppable_parts`, and
counts the hours of those with `instances`. CONTRIBUTING.md has the steps for adding a kind.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, Callable, Dict

Json = Dict[str, Any]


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
    # These take the request to create it. The first returns the parts that each describe a training job.
    training_definitions: Callable[[Json], list[Json]] = lambda request: []
    # This returns the parts that take a StoppingCondition, by which the gate caps the running time.
    stoppable_parts: Callable[[Json], list[Json]] = lambda request: []
    # This returns the most instances of each type that it can have in use at once.
    instances: Callable[[Json], dict[str, int]] = lambda request: {}

    @property
    def name_key(self) -> str:
        return f"{self.noun}Name"

    @property
    def has_trials(self) -> bool:
        return self.billing is Billing.TRIALS

    @property
    def is_training_job(self) -> bool:
        """Whether it trains on hosts of its own, which a tuning job leaves to its trials."""
        return self.trains and not self.has_trials

    def image(self, request: Json) -> str:
        """Return the training image that the request asks for, or ""."""
        for definition in self.training_definitions(request):
            return str(definition.get("AlgorithmSpecification", {}).get("TrainingImage", ""))
        return ""


def _count_instances(config: Json) -> dict[str, int]:
    counts: dict[str, int] = {}
    for group in config.get("InstanceGroups") or config.get("InstanceConfigs") or [config]:
        if "InstanceType" in group:
            instance_type = group["InstanceType"]
            counts[instance_type] = counts.get(instance_type, 0) + group.get("InstanceCount", 1)
    return counts


def _trial_definitions(request: Json) -> list[Json]:
    single = [request["TrainingJobDefinition"]] if "TrainingJobDefinition" in request else []
    return [*single, *request.get("TrainingJobDefinitions", [])]


def _tuning_instances(request: Json) -> dict[str, int]:
    limits = request.get("HyperParameterTuningJobConfig", {}).get("ResourceLimits", {})
    parallel = limits.get("MaxParallelTrainingJobs", 1)
    trials = min(parallel, limits.get("MaxNumberOfTrainingJobs", parallel))
    peak: dict[str, int] = {}
    for definition in _trial_definitions(request):
        config = definition.get("ResourceConfig") or definition.get("HyperParameterTuningResourceConfig", {})
        for instance_type, count in _count_instances(config).items():
            peak[instance_type] = max(peak.get(instance_type, 0), count * trials)
    return peak


# Resources are stopped in this order, so a tuning job comes before its trials.
RESOURCES = {
    ResourceKind.TUNING: Resource(
        noun="HyperParameterTuningJob",
        list_key="HyperParameterTuningJobSummaries",
        console_page="hyper-tuning-jobs",
        opt_in=False,
        billing=Billing.TRIALS,
        trains=True,
        training_definitions=_trial_definitions,
        stoppable_parts=_trial_definitions,
        instances=_tuning_instances,
    ),
    ResourceKind.TRAINING: Resource(
        noun="TrainingJob",
        list_key="TrainingJobSummaries",
        console_page="jobs",
        log_group="/aws/sagemaker/TrainingJobs",
        opt_in=False,
        billing=Billing.BILLABLE_SECONDS,
        trains=True,
        training_definitions=lambda request: [request],
        stoppable_parts=lambda request: [request],
        instances=lambda request: _count_instances(request.get("ResourceConfig", {})),
    ),
    ResourceKind.PROCESSING: Resource(
        noun="ProcessingJob",
        list_key="ProcessingJobSummaries",
        console_page="processing-jobs",
        log_group="/aws/sagemaker/ProcessingJobs",
        stoppable_parts=lambda request: [request],
        instances=lambda request: _count_instances(
            request.get("ProcessingResources", {}).get("ClusterConfig", {})
        ),
    ),
    ResourceKind.TRANSFORM: Resource(
        noun="TransformJob",
        list_key="TransformJobSummaries",
        console_page="transform-jobs",
        log_group="/aws/sagemaker/TransformJobs",
        instances=lambda request: _count_instances(request.get("TransformResources", {})),
    ),
    ResourceKind.ENDPOINT: Resource(
        noun="Endpoint",
        list_key="Endpoints",
        console_page="endpoints",
        log_group="/aws/sagemaker/Endpoints/{name}",
        stop_verb="Delete",
    ),
}

# These operations start something billed that has no row above, so no test may call them.
UNSTOPPABLE = {
    "CreateApp",
    "CreateAutoMLJob",
    "CreateAutoMLJobV2",
    "CreateCluster",
    "CreateCompilationJob",
    "CreateEdgePackagingJob",
    "CreateInferenceExperiment",
    "CreateInferenceRecommendationsJob",
    "CreateLabelingJob",
    "CreateMlflowTrackingServer",
    "CreateMonitoringSchedule",
    "CreateNotebookInstance",
    "CreateOptimizationJob",
    "CreatePartnerApp",
    "CreateTrainingPlan",
    "RetryPipelineExecution",
    "StartMlflowTrackingServer",
    "StartMonitoringSchedule",
    "StartNotebookInstance",
    "StartPipelineExecution",
}
