"""The operations on batch transform jobs."""

from collections.abc import Iterator

from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from relgate.backends.local.api import hosting, validation
from relgate.backends.local.api.operations import ApiCall, JobOperations
from relgate.backends.local.errors import ApiError
from relgate.backends.local.jobs import defaults
from relgate.backends.local.jobs.models import Model
from relgate.backends.local.jobs.transform import MAX_PAYLOAD_MB, TransformJob, TransformRun

_RESOURCE = RESOURCES[ResourceKind.TRANSFORM]
_SUPPORTED = (
    "TransformJobName ModelName MaxConcurrentTransforms ModelClientConfig MaxPayloadInMB BatchStrategy "
    "Environment TransformInput TransformOutput TransformResources DataProcessing Tags"
)


class TransformOperations(JobOperations[TransformJob]):
    list_key = _RESOURCE.list_key
    summary_fields = ("TransformEndTime", "FailureReason")

    def __init__(self, models: hosting.ModelOperations) -> None:
        super().__init__(TransformJob, models.starter)
        self._models = models

    def _create(self, call: ApiCall) -> TransformJob:
        request, name = call.request, call.request["TransformJobName"]
        model = self._models.find(call, request["ModelName"])
        validation.refuse_unsupported(name, [*_unsupported_features(request), *hosting.unsupported_in(model)])
        validation.check_tags(request)
        if request.get("MaxPayloadInMB", 0) * (request.get("MaxConcurrentTransforms") or 1) > MAX_PAYLOAD_MB:
            raise ApiError(f"MaxPayloadInMB times MaxConcurrentTransforms must not exceed {MAX_PAYLOAD_MB}.")
        uri = request["TransformInput"]["DataSource"]["S3DataSource"]["S3Uri"]
        validation.check_has_objects(self.starter.runner.storage(call.region), uri, "the job's input")
        return self._add(call, lambda: self._start(call, model))

    def _start(self, call: ApiCall, model: Model) -> TransformJob:
        instances = _RESOURCE.instances(call.request)
        self.starter.faults.check_creation(call.request, call.region, instances)
        job = TransformJob(
            call.request, model, **self.starter.place(call, self.noun, model.container["Image"])
        )
        self.starter.start(TransformRun(job, self.starter.runner), instances)
        return job

    def _not_found(self, name: str) -> ApiError:
        return ApiError(f"Could not find requested job with name {name}", code="ResourceNotFound")


def _unsupported_features(request: Json) -> Iterator[str]:
    yield from validation.unsupported_fields("", request, _SUPPORTED)
    for field, value in request.get("DataProcessing", {}).items():
        if value and value != defaults.UNFILTERED[field]:
            yield f"DataProcessing.{field}"
    data_type = request["TransformInput"]["DataSource"]["S3DataSource"]["S3DataType"]
    if data_type not in ("S3Prefix", "ManifestFile"):
        yield f"the S3DataType {data_type}"
    if request["TransformResources"]["InstanceCount"] > validation.MAX_HOSTS:
        yield f"more than {validation.MAX_HOSTS} hosts in a job"
