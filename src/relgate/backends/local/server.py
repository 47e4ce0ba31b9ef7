"""The HTTP server: SageMaker calls go to our handlers, a few other services to moto, and no more."""

import functools
import logging
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from moto.iam.models import iam_backends
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug import Request
from werkzeug.serving import make_server

from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.sagemaker.api import SageMaker
from relgate.backends.local.settings import ACCOUNT, LOOPBACK, ServerSettings
from relgate.backends.local.signatures import check_key, check_signature
from relgate.backends.local.training.runner import BACKEND_KEY, Runner
from relgate.backends.local.wire import Scope, error_response

MOTO_SERVICES = ("s3", "sts", "iam", "ecr", "logs")
_TRUST_POLICY = (
    '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole",'
    ' "Principal": {"Service": "sagemaker.amazonaws.com"}}]}'
)


class Router:
    def __init__(self, settings: ServerSettings, sagemaker: SageMaker) -> None:
        self._settings = settings
        self._keys = list(settings.keys.values())
        self._sagemaker = sagemaker
        self._loading = threading.Lock()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ, populate_request=False)
        scope = Scope.of(request)
        try:
            application = self._route(request, scope)
        except ApiError as error:
            application = error_response(error, request, scope)
        return application(environ, start_response)

    def _route(self, request: Request, scope: Scope) -> WSGIApplication:
        if not request.environ["RAW_URI"].startswith("/"):
            raise LocalBackendError(
                "Local jobs have no network. Give the job what it needs through a channel."
            )
        for_sagemaker = request.headers.get("X-Amz-Target", "").startswith("SageMaker.")
        # Every service wants a key: S3 holds the jobs' code, and a job's log may hold the key.
        check_key(scope, self._keys if for_sagemaker else [*self._keys, BACKEND_KEY])
        if for_sagemaker or scope.key == BACKEND_KEY:  # that key is no secret
            check_signature(request, self._settings)
        if for_sagemaker:
            return self._sagemaker.answer(request, scope)
        if scope.service == "servicequotas":
            return self._sagemaker.answer_quotas(request, scope)
        if scope.service not in MOTO_SERVICES:
            raise LocalBackendError(
                f"The local backend cannot serve {request.method} {request.path} of the service "
                f'"{scope.service}". It has SageMaker training, S3, STS, IAM, ECR and Logs. {USE_AWS}'
            )
        with self._loading:
            return _moto_application(scope.service)


@functools.cache
def _moto_application(service: str) -> WSGIApplication:
    application: WSGIApplication = create_backend_app(service)  # type: ignore[arg-type]
    if service == "iam":
        iam_backends[ACCOUNT]["aws"].create_role(
            role_name="SageMakerRole",
            assume_role_policy_document=_TRUST_POLICY,
            path="/",
            permissions_boundary=None,
            description="The execution role of local training jobs",
            tags=[],
            max_session_duration="3600",
        )
    return application


def serve(settings: ServerSettings, listener: int, cleanup: ExitStack) -> None:
    """Answer requests on an open socket for ever. Closing `cleanup` kills the jobs."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    logging.getLogger("relgate").setLevel(logging.INFO)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    tempfile.tempdir = str(settings.scratch)  # moto keeps large objects in temporary files
    runner = Runner(settings)
    cleanup.callback(runner.close)
    router = Router(settings, SageMaker(settings, runner))
    make_server(LOOPBACK, settings.port, router, threaded=True, fd=listener).serve_forever()
