"""Which of AWS's operations a test may call. One that is not listed may cost money, and is refused."""

from __future__ import annotations

from typing import Collection

from pytest_relgate._aws.infra_errors import UnlistedOperation
from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind

# Operations with these verbs only read, or end something, in any service.
_FREE_VERBS = (
    *("BatchDelete", "BatchDescribe", "BatchGet", "Cancel", "Delete", "Deregister", "Describe"),
    *("Disassociate", "Get", "Head", "List", "Query", "Scan", "Search", "Stop", "Terminate"),
)
# These services charge by the request or for storage, and leave no instance running.
_FREE_SERVICES = {
    *("cloudwatch", "codecommit", "ecr", "ecr-public", "iam", "kms", "logs", "s3", "sagemaker-metrics"),
    *("sagemaker-featurestore-runtime", "sagemaker-runtime", "secretsmanager", "signin", "sns", "sqs"),
    *("sso", "sso-oidc", "sts"),
}
# SageMaker only stores a record for each of these.
_RECORDS = (
    *("Action", "Algorithm", "Artifact", "CodeRepository", "Context", "EndpointConfig", "Experiment", "Hub"),
    *("HubContent", "HubContentReference", "Image", "ImageVersion", "Model", "ModelCard", "ModelPackage"),
    *("ModelPackageGroup", "Pipeline", "Trial", "TrialComponent"),
)
_FREE_IN_SAGEMAKER = {
    *(verb + noun for noun in _RECORDS for verb in ("Create", "Update")),
    *("AddAssociation", "AddTags", "AssociateTrialComponent", "CreateHubContentPresignedUrls"),
    *("ImportHubContent", "PutModelPackageGroupPolicy", "RenderUiTemplate", "UpdateTrainingJob"),
}
# With this field, a free operation starts validation jobs, keeps a warm pool or gives an endpoint instances.
_BILLED_FIELDS = {
    "CreateAlgorithm": "ValidationSpecification",
    "CreateModelPackage": "ValidationSpecification",
    "StopInferenceExperiment": "DesiredModelVariants",
    "UpdateTrainingJob": "ResourceConfig",
}

# The gate follows these operations, each of which is about one kind of billed resource.
TRACKED = {
    verb + resource.noun: kind
    for kind, resource in RESOURCES.items()
    for verb in ("Create", "Describe", resource.stop_verb)
}
TRACKED["UpdateEndpoint"] = ResourceKind.ENDPOINT


class NotAllowed(Exception):
    """A test asked for a kind of billed resource that gate.toml does not let it have."""


def needs_check(service: str, operation: str) -> bool:
    """Return whether the operation may cost money, or starts, describes or stops a tracked resource."""
    if service == "sagemaker" and (operation in TRACKED or operation in _BILLED_FIELDS):
        return True
    is_free = service in _FREE_SERVICES or (service == "sagemaker" and operation in _FREE_IN_SAGEMAKER)
    return not is_free and not operation.startswith(_FREE_VERBS)


def check(service: str, operation: str, parameters: Json, allow: Collection[str]) -> None:
    """Raise an error with the remedy, unless the operation is free or `allow` in gate.toml covers it."""
    if not needs_check(service, operation):
        return
    if service == "sagemaker" and operation in TRACKED:
        kind = TRACKED[operation]
        if RESOURCES[kind].opt_in and kind not in allow and not operation.startswith(_FREE_VERBS):
            raise NotAllowed(
                f"A test may not create this billed resource ({kind}). "
                f'Under [aws] in gate.toml, add: allow = ["{kind}"]'
            )
        return
    if service == "sagemaker" and operation in _BILLED_FIELDS:
        value = parameters.get(_BILLED_FIELDS[operation]) or {}
        if not any(value.values() if isinstance(value, dict) else value):
            return
    if f"{service}:{operation}" not in allow and f"{service}:*" not in allow:
        raise UnlistedOperation(
            f"{operation} may start something billed that relgate cannot stop, so it was not sent. If the "
            f'test cleans up by itself, add this under [aws] in gate.toml: allow = ["{service}:{operation}"]'
        )
