"""The HTTP server. It authenticates each request, and passes it to our SageMaker or to moto."""

import logging
import socket
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response
from werkzeug.exceptions import ClientDisconnected
from werkzeug.serving import make_server

from pytest_relgate._protocol.runtime import CLEANUP_HEADER
from relgate.backends.local.api import invocation, moto_services, placeholders, signatures
from relgate.backends.local.api.authorization import Authorizer
from relgate.backends.local.api.responses import error_response, json_response
from relgate.backends.local.api.sagemaker import SageMakerApi
from relgate.backends.local.api.signatures import CredentialScope
from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.jobs.runner import BACKEND_KEY, JobRunner
from relgate.backends.local.settings import LOOPBACK, ServerSettings
from relgate.iam.policies import Policies

_MAX_REQUEST_BYTES = 10 << 20  # This is for every service but S3.
_logger = logging.getLogger(__name__)


def serve(settings: ServerSettings, listener: int, cleanup: ExitStack) -> None:
    """Answer requests on an open socket forever. Closing `cleanup` kills the jobs."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    logging.getLogger("relgate").setLevel(logging.INFO)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    tempfile.tempdir = str(settings.scratch)  # S3's objects and the logs are kept in temporary files.
    runner = JobRunner(settings)
    cleanup.callback(runner.close)
    router = _Router(settings, runner)
    make_server(LOOPBACK, settings.port, router, threaded=True, fd=listener).serve_forever()


class _Router:
    """The WSGI application."""

    def __init__(self, settings: ServerSettings, runner: JobRunner) -> None:
        self._settings = settings
        self._envs = {key: env for env, key in (*settings.keys.items(), *settings.job_keys.items())}
        self._sagemaker = SageMakerApi(runner)
        self._role_keys = {BACKEND_KEY, *settings.job_keys.values()}
        policies = Policies(settings.caller_policy, settings.role_policy)
        self._authorizer = Authorizer(policies, self._sagemaker.tags_of)
        self._moto = moto_services.MotoServices(runner, self._authorizer)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ, populate_request=False)
        scope = signatures.credential_scope(request)
        try:
            return self._route(request, scope)(environ, start_response)
        except ApiError as error:
            refusal = error
        except ClientDisconnected:
            refusal = ApiError("The request has ended before its body did.", code="IncompleteBody")
        except NotImplementedError as error:  # This is how moto says that it lacks an action.
            refusal = LocalBackendError(f"The local {scope.service} lacks this action: {error}. {USE_AWS}")
        except Exception as error:
            _logger.exception("The backend failed while it answered %s %s.", request.method, request.path)
            log = self._settings.server_log
            refusal = LocalBackendError(f"The local {scope.service} failed with {error!r}. See {log}.")
        return error_response(refusal, request, scope.service)(environ, start_response)

    def _route(self, request: Request, scope: CredentialScope) -> WSGIApplication:
        """Return the response, or moto's application that will give it. Raise ApiError to refuse."""
        if not request.environ["RAW_URI"].startswith("/"):  # The client takes the backend for a proxy.
            raise LocalBackendError(
                "Local jobs have no network. Give the job what it needs through a channel."
            )
        target, dot, operation = request.headers.get("X-Amz-Target", "").partition(".")
        is_invocation = scope.service == "sagemaker" and request.path.startswith("/endpoints/")
        service = "sagemaker" if target + dot == "SageMaker." else scope.service
        self._authenticate(request, scope, service, is_invocation=is_invocation)
        authorizer = self._authorizer
        principal = authorizer.role if scope.key in self._role_keys else authorizer.caller
        if authorizer.is_enforcing and service in (*moto_services.NAMES, "sagemaker", "servicequotas"):
            readable = request if service == "s3" else signatures.rereadable(request)
            authorizer.check(principal, readable, service=service, region=scope.region)
        if is_invocation:
            return self._sagemaker.invoke(request, scope.region)
        if target + dot == "SageMaker.":
            return self._call_sagemaker(request, scope, operation)
        if service == "servicequotas":
            return json_response(self._sagemaker.list_quotas(operation, request.get_data(), scope.region))
        if service in moto_services.NAMES:
            return self._moto.answer(request, scope, principal)
        if scope.key not in self._role_keys and (placeholder := placeholders.answer(request, service)):
            return placeholder
        raise LocalBackendError(
            f'The local backend cannot serve {request.method} {request.path} of the service "{service}". '
            f"It has SageMaker's jobs and endpoints, S3, STS, IAM, ECR, CloudWatch and Logs. {USE_AWS}"
        )

    def _authenticate(
        self, request: Request, scope: CredentialScope, service: str, *, is_invocation: bool
    ) -> None:
        """Check the key. Where code is run, also check the signature, which needs the whole body."""
        # Every service needs a key, because S3 holds the jobs' code, and a job's log may hold the key.
        signatures.check_key(scope, [*self._envs] if service == "sagemaker" else [*self._envs, BACKEND_KEY])
        if is_invocation:
            invocation.check_size(request)
        elif service != "s3" and (request.content_length or 0) > _MAX_REQUEST_BYTES:
            message = f"A request to {service} can have at most {_MAX_REQUEST_BYTES >> 20} MiB."
            raise ApiError(message, code="RequestEntityTooLargeException", status=413)
        if service == "sagemaker" or scope.key == BACKEND_KEY:  # That key is no secret, so it is not enough.
            signatures.check_signature(request, self._settings.secret)

    def _call_sagemaker(self, request: Request, scope: CredentialScope, operation: str) -> Response:
        reply = self._sagemaker.handle(
            operation,
            request.get_data(),
            region=scope.region,
            env=self._envs[scope.key],
            is_cleanup=CLEANUP_HEADER in request.headers,
        )
        if reply.lost:
            with suppress(OSError):
                request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return json_response(reply.body, headers=reply.headers)
