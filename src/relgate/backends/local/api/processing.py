"""The operations on processing jobs."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from relgate.backends.local.api import validation
from relgate.backends.local.api.operations import ApiCall, JobOperations, JobStarter
from relgate.backends.local.api.validation import MAX_HOSTS, unsupported_fields
from relgate.backends.local.errors import ApiError
from relgate.backends.local.jobs.processing import ProcessingJob, ProcessingRun, s3_inputs, s3_outputs

_RESOURCE = RESOURCES[ResourceKind.PROCESSING]
_ROOT = "/opt/ml/processing"
# These fields are implemented, or change nothing that a local job could observe.
_SUPPORTED = (
    "ProcessingJobName ProcessingInputs ProcessingOutputConfig ProcessingResources StoppingCondition "
    "AppSpecification Environment NetworkConfig RoleArn Tags"
)
_SUPPORTED_IN_CLUSTER = "InstanceCount InstanceType VolumeSizeInGB VolumeKmsKeyId"


class ProcessingOperations(JobOperations[ProcessingJob]):
    list_key, sort_order = _RESOURCE.list_key, "Ascending"
    summary_fields = ("ProcessingEndTime", "FailureReason", "ExitMessage")

    def __init__(self, starter: JobStarter) -> None:
        super().__init__(ProcessingJob, starter)

    def _create(self, call: ApiCall) -> ProcessingJob:
        request = call.request
        validation.refuse_unsupported(request["ProcessingJobName"], _unsupported_features(request))
        validation.check_tags(request)
        validation.check_image_region(_RESOURCE.image(request), call.region, "processing image")
        _check_structure(request)
        for source in s3_inputs(request):
            storage = self.starter.runner.storage(call.region)
            validation.check_has_objects(storage, source["S3Uri"], f"the input {source['LocalPath']}")
        return self._add(call, lambda: self._start(call))

    def _start(self, call: ApiCall) -> ProcessingJob:
        instances = _RESOURCE.instances(call.request)
        self.starter.faults.check_creation(call.request, call.region, instances)
        job = ProcessingJob(
            call.request, **self.starter.place(call, self.noun, _RESOURCE.image(call.request))
        )
        self.starter.start(ProcessingRun(job, self.starter.runner), instances)
        return job

    def _not_found(self, name: str) -> ApiError:
        return ApiError(f"Could not find requested job with name {name}", code="ResourceNotFound")


def _inputs_and_outputs(request: Json) -> tuple[list[Json], list[Json]]:
    return request.get("ProcessingInputs", []), request.get("ProcessingOutputConfig", {}).get("Outputs", [])


def _unsupported_features(request: Json) -> Iterator[str]:
    cluster = request["ProcessingResources"]["ClusterConfig"]
    inputs, outputs = _inputs_and_outputs(request)
    yield from unsupported_fields("", request, _SUPPORTED)
    yield from unsupported_fields("ClusterConfig", cluster, _SUPPORTED_IN_CLUSTER)
    for given in inputs:
        yield from unsupported_fields("ProcessingInput", given, "InputName S3Input")
        if given.get("S3Input", {}).get("S3InputMode") == "Pipe":
            yield "Pipe mode"
    for output in outputs:
        yield from unsupported_fields("ProcessingOutput", output, "OutputName S3Output")
    if cluster.get("InstanceCount", 1) > MAX_HOSTS:
        yield f"more than {MAX_HOSTS} hosts in a job"


def _check_structure(request: Json) -> None:
    inputs, outputs = _inputs_and_outputs(request)
    if not {"InstanceType", "InstanceCount"} <= request["ProcessingResources"]["ClusterConfig"].keys():
        raise ApiError("ClusterConfig must have an InstanceType and an InstanceCount.")
    validation.check_unique("input names", (given["InputName"] for given in inputs))
    validation.check_unique("output names", (output["OutputName"] for output in outputs))
    if not all(given.get("S3Input") for given in inputs) or not all(
        given.get("S3Output") for given in outputs
    ):
        raise ApiError("Each input must have an S3Input, and each output an S3Output.")
    for place in (*s3_inputs(request), *s3_outputs(request)):
        path = PurePosixPath(place.get("LocalPath", ""))
        if not path.is_relative_to(_ROOT) or ".." in path.parts:
            raise ApiError(f'The LocalPath "{path}" of {place["S3Uri"]} must begin with {_ROOT}/.')
