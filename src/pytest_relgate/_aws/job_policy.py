"""What the gate changes in a request to create a job."""

from __future__ import annotations

import math
import re

from pytest_relgate._protocol.events import AttemptStarted, Job
from pytest_relgate._protocol.resources import Json, model_containers
from pytest_relgate._protocol.shard_config import ShardConfig, WorkerSpec

RUN_TAG, SHARD_TAG, TEST_TAG, TOKEN_TAG = (f"relgate:{name}" for name in ("run", "shard", "test", "token"))
_TUNING_MARGIN_SECONDS = 120  # This is also the least that SageMaker accepts.


def apply(request: Json, job: Job, config: ShardConfig, started: AttemptStarted) -> None:
    """Tag and cap the request, and set it to the candidate image and to gate.toml's VPC and key."""
    resource, region, policy = job.resource, job.region, config.policy
    # A wider fixture's job serves several tests, so one test's shorter limit must not end it.
    limit = max(started.time_limit, config.time_limit) if job.fixture else started.time_limit
    seconds = math.ceil(limit or config.time_limit)
    tag(request, job.token, config, started)
    _pin_if_candidate(request.get("AppSpecification", {}), "ImageUri", config.spec_of(started.test, region))
    for part in resource.stoppable_parts(request):
        _cap(part.setdefault("StoppingCondition", {}), seconds)
    if resource.has_trials and policy.cap_tuning_jobs:
        limits = request.get("HyperParameterTuningJobConfig", {}).get("ResourceLimits", {})
        # Unlike a training job's limit, this one includes the wait for instances.
        # The driver must come first, since only it can tell a slow job from one that got no capacity.
        _cap(limits, seconds + math.ceil(policy.allowed_pending(seconds)) + _TUNING_MARGIN_SECONDS)
    for part in resource.stoppable_parts(request) or [request]:
        if region in policy.vpc and resource.vpc_field:
            _set_default(part, resource.vpc_field, policy.vpc[region])
        if region in policy.kms_keys and resource.kms_field and resource.kms_field[0] in part:
            _set_default(part, resource.kms_field, policy.kms_keys[region])
    for definition in resource.training_definitions(request):
        # A warm pool goes on billing after its job has ended.
        definition.get("ResourceConfig", {}).pop("KeepAlivePeriodInSeconds", None)
        image = config.spec_of(started.test, region).image
        if image:
            specification = definition.setdefault("AlgorithmSpecification", {})
            specification.pop("AlgorithmName", None)
            specification["TrainingImage"] = image.pinned
        if policy.strip_debugger:
            _strip_debugger(definition)


def apply_to_model(request: Json, region: str, config: ShardConfig, started: AttemptStarted) -> None:
    """Put a model into gate.toml's VPC. Endpoints and transform jobs run in that of their model."""
    if region in config.policy.vpc:
        _set_default(request, ("VpcConfig",), config.policy.vpc[region])
    for container in model_containers(request):
        _pin_if_candidate(container, "Image", config.spec_of(started.test, region))


def _pin_if_candidate(holder: Json, key: str, spec: WorkerSpec) -> None:
    """An image for training need not be able to serve or to process, so it replaces no other there."""
    if spec.image and holder.get(key) == spec.image.named:
        holder[key] = spec.image.pinned


def _set_default(holder: Json, path: tuple[str, ...], value: object) -> None:
    for name in path[:-1]:
        holder = holder.setdefault(name, {})
    holder[path[-1]] = holder.get(path[-1]) or value


def tag(request: Json, token: str, config: ShardConfig, started: AttemptStarted) -> None:
    """Add gate.toml's tags, and those by which the gate finds its resources."""
    own = {RUN_TAG: config.run_id, SHARD_TAG: config.shard, TEST_TAG: started.test, TOKEN_TAG: token}
    own = {key: re.sub(r"[^\w .:/=+@-]", "_", value)[-256:] for key, value in own.items()}
    tags = {**config.policy.tags, **own}
    theirs = [tag for tag in request.get("Tags") or [] if tag.get("Key") not in tags]
    request["Tags"] = [*theirs, *({"Key": key, "Value": value} for key, value in tags.items())]


def _cap(limits: Json, seconds: int) -> None:
    limits["MaxRuntimeInSeconds"] = min(limits.get("MaxRuntimeInSeconds", seconds), seconds)


def _strip_debugger(definition: Json) -> None:
    """Remove only what the SDK adds unasked: a test that configures the Debugger means to test it."""
    hook = definition.get("DebugHookConfig", {})
    if not definition.get("DebugRuleConfigurations") and not any(
        value for key, value in hook.items() if key != "S3OutputPath"
    ):
        definition.pop("DebugHookConfig", None)
    asked = definition.get("ProfilerConfig", {}).keys() - {"S3OutputPath", "DisableProfiler"}
    if not definition.get("ProfilerRuleConfigurations") and not asked:
        definition.pop("ProfilerConfig", None)
