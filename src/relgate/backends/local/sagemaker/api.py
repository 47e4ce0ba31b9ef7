"""The door of the SageMaker API: which operation is called, and is the request well formed?"""

import json
import logging

import msgspec
from werkzeug import Request, Response

from pytest_relgate._aws import resources
from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.faults import Fault
from relgate.backends.local.sagemaker.call import Call
from relgate.backends.local.sagemaker.catalog import Catalog
from relgate.backends.local.sagemaker.mishaps import Mishaps
from relgate.backends.local.sagemaker.quotas import list_quotas
from relgate.backends.local.sagemaker.shapes import check_shape
from relgate.backends.local.sagemaker.training import TrainingJobs
from relgate.backends.local.sagemaker.tuning import TuningJobs
from relgate.backends.local.settings import ServerSettings
from relgate.backends.local.training.runner import Runner
from relgate.backends.local.wire import Json, Scope, hang_up, json_response

_CREATES = {f"Create{resource.noun}": resource for resource in RESOURCES.values()}
_logger = logging.getLogger(__name__)


class SageMaker:
    def __init__(self, settings: ServerSettings, runner: Runner) -> None:
        self._log = settings.folder / "server.log"
        self._envs = {key: env for env, key in settings.keys.items()}
        self._mishaps = Mishaps(msgspec.convert(settings.faults, list[Fault]))
        training = TrainingJobs(settings, runner, self._mishaps)
        tuning = TuningJobs(training)
        catalog = Catalog(
            {"TrainingJob": training.registry.in_region, "HyperParameterTuningJob": tuning.registry.in_region}
        )
        self._handlers = training.handlers() | tuning.handlers() | catalog.handlers()

    def answer(self, request: Request, scope: Scope) -> Response:
        """Raises ApiError to refuse."""
        operation = _operation(request)
        if operation not in self._handlers:
            raise LocalBackendError(f"The local backend does not support SageMaker's {operation}. {USE_AWS}")
        call = Call(request=_parse(request), region=scope.region, env=self._envs[scope.key])
        try:
            check_shape(operation, call.request)
            types = _CREATES[operation].instances(call.request) if operation in _CREATES else {}
            self._mishaps.check_call(operation, call.region, types)
            reply = self._handlers[operation](call)
        except ApiError:
            raise
        except Exception as error:
            _logger.exception("%s broke the backend", operation)
            raise LocalBackendError(f"{operation} failed with {error!r}. See {self._log}.") from error
        if operation in _CREATES and self._mishaps.loses_reply(call.region, types):
            hang_up(request)
        return json_response(reply, headers=call.reply_headers)

    def answer_quotas(self, request: Request, scope: Scope) -> Response:
        quotas = self._mishaps.quotas(scope.region)
        return json_response(list_quotas(_operation(request), _parse(request), quotas))


def _operation(request: Request) -> str:
    return request.headers.get("X-Amz-Target", "").partition(".")[2]


def _parse(request: Request) -> Json:
    try:
        body: Json = json.loads(request.get_data() or b"{}")
    except ValueError as error:
        raise ApiError(f"The request is not JSON: {error}", code="SerializationException") from error
    return body
