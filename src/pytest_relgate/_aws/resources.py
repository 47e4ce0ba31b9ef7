"""The kinds of billed SageMaker resource, and how the API spells each."""

from __future__ import annotations

from typing import Any, Dict, NamedTuple

Json = Dict[str, Any]


class Kind(NamedTuple):
    noun: str
    stop_verb: str = "Stop"
    opt_in: bool = False  # refused unless gate.toml allows it

    @property
    def name_key(self) -> str:
        return f"{self.noun}Name"


KINDS = {
    "tuning": Kind("HyperParameterTuningJob"),  # first, so that it is stopped before its trials
    "training": Kind("TrainingJob"),
    "processing": Kind("ProcessingJob", opt_in=True),
    "transform": Kind("TransformJob", opt_in=True),
    "endpoint": Kind("Endpoint", "Delete", opt_in=True),
}

# These bill too, but relgate cannot end them, so it never lets a test start one.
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


def definitions(kind: str, request: Json) -> list[Json]:
    """The parts of a request that describe a training job."""
    if kind == "tuning":
        single = [request["TrainingJobDefinition"]] if "TrainingJobDefinition" in request else []
        return [*single, *request.get("TrainingJobDefinitions", [])]
    return [request] if kind == "training" else []


def image(kind: str, request: Json) -> str:
    images = (
        each.get("AlgorithmSpecification", {}).get("TrainingImage", "") for each in definitions(kind, request)
    )
    return next(images, "")


def instances(kind: str, request: Json) -> dict[str, int]:
    """The most instances of each type that the request can have in use at once."""
    if kind == "processing":
        return _count(request.get("ProcessingResources", {}).get("ClusterConfig", {}))
    if kind == "transform":
        return _count(request.get("TransformResources", {}))
    limits = request.get("HyperParameterTuningJobConfig", {}).get("ResourceLimits", {})
    parallel = limits.get("MaxParallelTrainingJobs", 1)
    trials = min(parallel, limits.get("MaxNumberOfTrainingJobs", parallel))
    most: dict[str, int] = {}
    for each in definitions(kind, request):
        resources = each.get("ResourceConfig") or each.get("HyperParameterTuningResourceConfig", {})
        for instance_type, count in _count(resources).items():
            most[instance_type] = max(most.get(instance_type, 0), count * trials)
    return most


def _count(resources: Json) -> dict[str, int]:
    counts: dict[str, int] = {}
    for group in resources.get("InstanceGroups") or resources.get("InstanceConfigs") or [resources]:
        if "InstanceType" in group:
            counts[group["InstanceType"]] = counts.get(group["InstanceType"], 0) + group.get(
                "InstanceCount", 1
            )
    return counts
