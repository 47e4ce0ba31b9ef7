"""The operations on models, endpoint configurations and endpoints.

Any valid model or configuration can be created. What the backend lacks is refused only when it is to be run.
"""

from collections.abc import Iterator

from pytest_relgate._protocol.resources import Json, endpoint_instances, model_containers
from relgate.backends.local.api import validation
from relgate.backends.local.api.operations import ApiCall, Handler, JobStarter, ResourceOperations
from relgate.backends.local.api.validation import MAX_HOSTS, unsupported_fields
from relgate.backends.local.errors import ApiError
from relgate.backends.local.jobs.endpoint import Deployment, Endpoint, EndpointRun, Variant
from relgate.backends.local.jobs.models import EndpointConfig, Model, model_data

# These fields are implemented, or change nothing that a local server could observe.
_SUPPORTED_IN_CONTAINER = "ContainerHostname Image ImageConfig Mode ModelDataUrl ModelDataSource Environment"
_SUPPORTED_IN_CONFIG = "EndpointConfigName ProductionVariants Tags KmsKeyId VpcConfig MetricsConfig"
_SUPPORTED_IN_VARIANT = (
    "VariantName ModelName InitialInstanceCount InstanceType InitialVariantWeight ServerlessConfig "
    "VolumeSizeInGB ModelDataDownloadTimeoutInSeconds ContainerStartupHealthCheckTimeoutInSeconds "
    "EnableSSMAccess ManagedInstanceScaling RoutingConfig InferenceAmiVersion "
    "VariantInstanceProvisionTimeoutInSeconds"
)


class ModelOperations(ResourceOperations[Model]):
    def __init__(self, starter: JobStarter) -> None:
        super().__init__(Model, starter, names_ignore_case=True)

    def _create(self, call: ApiCall) -> Model:
        validation.check_tags(call.request)
        if bool(call.request.get("Containers")) == bool(call.request.get("PrimaryContainer")):
            raise ApiError("A model must have either a PrimaryContainer or Containers.")
        for container in model_containers(call.request):
            self._check_container(container, call.region)
        return self._add(call, lambda: Model(call.request, region=call.region, env=call.env))

    def _check_container(self, container: Json, region: str) -> None:
        if not container.get("Image") and not container.get("ModelPackageName"):
            raise ApiError("A container must have either an Image or a ModelPackageName.")
        validation.check_image_region(container.get("Image", ""), region, "the model's image")
        source = model_data(container)
        if source and container.get("Mode") != "MultiModel":
            storage, uri = self.starter.runner.storage(region), source["S3Uri"]
            if not validation.has_objects(storage, uri, "the model's data"):
                raise ApiError(f"Could not find model data at {uri}.")


def unsupported_in(model: Model) -> Iterator[str]:
    """Yield what keeps the local backend from running the model."""
    if len(model.containers) > 1:
        yield "a model with several containers"
    if model.container.get("Mode") == "MultiModel":
        yield "a container in the mode MultiModel"
    yield from unsupported_fields("Container", model.container, _SUPPORTED_IN_CONTAINER)


class EndpointConfigOperations(ResourceOperations[EndpointConfig]):
    def __init__(self, models: ModelOperations) -> None:
        super().__init__(EndpointConfig, models.starter, names_ignore_case=True)
        self._models = models

    def _create(self, call: ApiCall) -> EndpointConfig:
        variants = call.request["ProductionVariants"]
        validation.check_tags(call.request)
        validation.check_unique("variant names", (variant["VariantName"] for variant in variants))
        for variant in variants:
            has_type = "InstanceType" in variant or "InstancePools" in variant
            if (has_type and "InitialInstanceCount" in variant) == ("ServerlessConfig" in variant):
                raise ApiError(
                    "A variant needs either InstanceType and InitialInstanceCount, or a ServerlessConfig."
                )
            if "ModelName" in variant:
                self._models.find(call, variant["ModelName"])
        return self._add(call, lambda: EndpointConfig(call.request, region=call.region, env=call.env))

    def deployment(self, call: ApiCall) -> Deployment:
        """Return what the configuration that the call names is to run, or raise ApiError."""
        config, name = self.find(call), call.request["EndpointName"]
        validation.refuse_unsupported(name, _unsupported_in_config(config))
        variants = [
            Variant(fields, self._models.find(call, fields["ModelName"])) for fields in config.variants
        ]
        for variant in variants:
            validation.refuse_unsupported(name, unsupported_in(variant.model))
        return Deployment(config.name, variants)


def _unsupported_in_config(config: EndpointConfig) -> Iterator[str]:
    fields = dict(config.request)
    if not fields.get("DataCaptureConfig", {}).get("EnableCapture"):
        fields.pop("DataCaptureConfig", None)
    if not all("ModelName" in variant for variant in config.variants):
        yield "inference components"
    yield from unsupported_fields("", fields, _SUPPORTED_IN_CONFIG)
    for variant in config.variants:
        yield from unsupported_fields("ProductionVariant", variant, _SUPPORTED_IN_VARIANT)
    if sum(variant.get("InitialInstanceCount", 1) for variant in config.variants) > MAX_HOSTS:
        yield f"more than {MAX_HOSTS} instances in an endpoint"


class EndpointOperations(ResourceOperations[Endpoint]):
    def __init__(self, configs: EndpointConfigOperations) -> None:
        super().__init__(Endpoint, configs.starter, names_ignore_case=True)
        self._configs = configs

    def handlers(self) -> dict[str, Handler]:
        return super().handlers() | {"UpdateEndpoint": self._update}

    def _create(self, call: ApiCall) -> Endpoint:
        validation.check_tags(call.request)
        deployment = self._configs.deployment(call)
        return self._add(call, lambda: self._start(call, deployment))

    def _start(self, call: ApiCall, deployment: Deployment) -> Endpoint:
        instances = endpoint_instances(self._configs.find(call).request)
        self.starter.faults.check_creation(call.request, call.region, instances)
        place = self.starter.place(call, self.noun, deployment.variants[0].model.container["Image"])
        endpoint = Endpoint(call.request, deployment, **place)
        self.starter.start(EndpointRun(endpoint, self.starter.runner), instances)
        return endpoint

    def _update(self, call: ApiCall) -> Json:
        endpoint = self.find(call)
        endpoint.update(self._configs.deployment(call))
        return {"EndpointArn": endpoint.arn}

    def _delete(self, call: ApiCall) -> Json:
        """SageMaker deletes no endpoint that is starting. The gate's cleanup need not wait that long here."""
        endpoint = self.find(call)
        if not call.is_cleanup and not endpoint.stopping.is_set():
            endpoint.check_not_in_progress()
        endpoint.stop()
        return {}
