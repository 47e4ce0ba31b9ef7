"""Dispatches SageMaker's calls, and answers those that apply to every kind of resource: tags and Search."""

import json
import logging
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from werkzeug import Request, Response

from pytest_relgate._protocol import quotas
from pytest_relgate._protocol.resources import RESOURCES, Json
from pytest_relgate._protocol.runtime import DEBUGGER_HEADER
from relgate.backends.local.api import hosting, invocation, listing, validation
from relgate.backends.local.api.fault_injection import FaultInjector
from relgate.backends.local.api.operations import ApiCall, Handler, JobStarter, ResourceOperations
from relgate.backends.local.api.processing import ProcessingOperations
from relgate.backends.local.api.training import TrainingOperations, TuningOperations
from relgate.backends.local.api.transform import TransformOperations
from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.faults import Fault
from relgate.backends.local.jobs.base import SageMakerResource, pick, read_tags
from relgate.backends.local.jobs.runner import JobRunner

_MAX_TAGS = 50
_CREATED_BY = {f"Create{resource.noun}": resource for resource in RESOURCES.values()}
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ApiReply:
    body: Json
    headers: dict[str, str]
    lost: bool  # A fault asks the server to drop the connection instead of replying.


class SageMakerApi:
    def __init__(self, runner: JobRunner) -> None:
        self._settings = runner.settings
        self._faults = FaultInjector(msgspec.convert(runner.settings.faults, list[Fault]))
        starter = JobStarter(runner, self._faults)
        training, models = TrainingOperations(starter), hosting.ModelOperations(starter)
        configs = hosting.EndpointConfigOperations(models)
        self._endpoints = hosting.EndpointOperations(configs)
        searchable: list[ResourceOperations[Any]] = [training, TuningOperations(training)]
        self._searchable = {operations.noun: operations for operations in searchable}
        self._kinds = [
            *searchable,
            ProcessingOperations(starter),
            TransformOperations(models),
            models,
            configs,
            self._endpoints,
        ]
        self._handlers: dict[str, Handler] = {
            "AddTags": self._add_tags,
            "DeleteTags": self._delete_tags,
            "ListTags": self._list_tags,
            "Search": self._search,
        }
        for operations in self._kinds:
            self._handlers |= operations.handlers()

    def handle(
        self, operation: str, body: bytes, *, region: str, env: str, is_cleanup: bool = False
    ) -> ApiReply:
        """Answer one SageMaker call. Raise ApiError to refuse it."""
        if operation not in self._handlers:
            raise LocalBackendError(f"The local backend does not support SageMaker's {operation}. {USE_AWS}")
        call = ApiCall(request=_parse(body), region=region, env=env, is_cleanup=is_cleanup)
        try:
            validation.check_shape(operation, call.request)
            instances = _CREATED_BY[operation].instances(call.request) if operation in _CREATED_BY else {}
            self._faults.check_call(operation, region, instances)
            result = self._handlers[operation](call)
        except ApiError:
            raise
        except Exception as error:
            _logger.exception("The backend failed while it answered %s.", operation)
            log = self._settings.server_log
            raise LocalBackendError(f"{operation} failed with {error!r}. See {log}.") from error
        lost = operation in _CREATED_BY and self._faults.loses_reply(region, instances)
        return ApiReply(result, call.reply_headers, lost)

    def invoke(self, request: Request, region: str) -> Response:
        """Answer a call of SageMaker Runtime. Raise ApiError to refuse it."""
        self._faults.check_call(invocation.OPERATION, region, ())
        return invocation.invoke(self._endpoints.get(region, invocation.endpoint_name(request)), request)

    def tags_of(self, region: str, arn: str) -> dict[str, str]:
        """Return the tags of the job with that ARN, or none if there is no such job."""
        with suppress(ApiError):
            return self._find_by_arn(ApiCall(request={"ResourceArn": arn}, region=region, env="")).tags
        return {}

    def list_quotas(self, operation: str, body: bytes, region: str) -> Json:
        """Answer a call of Service Quotas, which can only list the quotas that faults have set."""
        request = _parse(body)
        if operation not in ("ListServiceQuotas", "ListAWSDefaultServiceQuotas"):
            raise LocalBackendError(
                f"The local backend does not support Service Quotas' {operation}. {USE_AWS}"
            )
        limits = self._faults.quotas(region) if request.get("ServiceCode") == "sagemaker" else {}
        listed = [
            {
                "ServiceCode": "sagemaker",
                "ServiceName": "Amazon SageMaker",
                "QuotaCode": f"L-{zlib.crc32(name.encode()):08X}",
                "QuotaName": quotas.aws_name(name),
                "Value": float(limit),
                "Unit": "None",
                "Adjustable": True,
                "GlobalQuota": False,
            }
            for name, limit in limits.items()
        ]
        page, next_token = listing.paginate(listed, request)
        return {"Quotas": page, **next_token}

    def _add_tags(self, call: ApiCall) -> Json:
        job = self._find_by_arn(call)
        validation.check_tags(call.request)
        tags = job.tags | read_tags(call.request)
        if len(tags) > _MAX_TAGS:
            raise ApiError(f"A resource can have at most {_MAX_TAGS} tags.")
        job.tags = tags
        return pick(call.request, "Tags")

    def _delete_tags(self, call: ApiCall) -> Json:
        job = self._find_by_arn(call)
        job.tags = {key: value for key, value in job.tags.items() if key not in call.request["TagKeys"]}
        return {}

    def _list_tags(self, call: ApiCall) -> Json:
        page, next_token = listing.paginate(self._find_by_arn(call).tag_list(), call.request, size=_MAX_TAGS)
        return {"Tags": page, **next_token}

    def _search(self, call: ApiCall) -> Json:
        noun = call.request["Resource"]
        if noun not in self._searchable:
            raise LocalBackendError(f"The local backend has no {noun} to search for. {USE_AWS}")
        if self._faults.accepts_debugger(call.region):
            call.reply_headers[DEBUGGER_HEADER] = "open"
        jobs = self._searchable[noun].in_region(call.region)
        page, next_token = listing.search(
            [job.describe() | {"Tags": job.tag_list()} for job in jobs], call.request
        )
        return {"Results": [{noun: description} for description in page], **next_token}

    def _find_by_arn(self, call: ApiCall) -> SageMakerResource:
        """Return the job with the call's ARN. Case may differ, as SageMaker puts some ARNs in lower case."""
        arn = call.request["ResourceArn"]
        jobs: list[SageMakerResource] = []
        for operations in self._kinds:
            jobs += [job for job in operations.in_region(call.region) if job.arn.lower() == arn.lower()]
        if not jobs:
            raise ApiError(f"Requested resource not found: {arn}")
        return next((job for job in jobs if job.arn == arn), jobs[0])


def _parse(body: bytes) -> Json:
    try:
        request: Json = json.loads(body or b"{}")
    except ValueError as error:
        raise ApiError(f"The request is not JSON: {error}", code="SerializationException") from error
    return request
