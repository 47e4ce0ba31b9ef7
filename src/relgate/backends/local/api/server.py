"""The HTTP server. It authenticates each request, and passes it to our SageMaker or to moto.

Authentication matters, because the backend runs code and anyone on this machine can reach its port.
"""

import hashlib
import hmac
import io
import json
import logging
import re
import socket
import tempfile
import threading
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from xml.sax.saxutils import escape

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from pytest_relgate._protocol.resources import Json
from relgate.backends.local.api import identity, s3_seed
from relgate.backends.local.api.authorization import Authorizer
from relgate.backends.local.api.sagemaker import SageMakerApi
from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.jobs.runner import BACKEND_KEY, JobRunner
from relgate.backends.local.settings import LOOPBACK, ROLE, ServerSettings
from relgate.iam.policies import Policies

_MOTO_SERVICES = ("s3", "sts", "iam", "ecr", "logs")
_CREDENTIAL = re.compile(r"([^/=\s]+)/\d{8}/([a-z0-9-]+)/([^/]+)/aws4_request")
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=[^/]+/(?P<scope>\S+?), ?"
    r"SignedHeaders=(?P<headers>\S+?), ?Signature=(?P<signature>[0-9a-f]{64})"
)


def serve(settings: ServerSettings, listener: int, cleanup: ExitStack) -> None:
    """Answer requests on an open socket forever. Closing `cleanup` kills the jobs."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    logging.getLogger("relgate").setLevel(logging.INFO)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    tempfile.tempdir = str(settings.scratch)  # moto keeps large objects in temporary files.
    runner = JobRunner(settings)
    cleanup.callback(runner.close)
    router = _Router(settings, SageMakerApi(settings, runner))
    make_server(LOOPBACK, settings.port, router, threaded=True, fd=listener).serve_forever()


@dataclass(frozen=True)
class _CredentialScope:
    """What a request's signature names. Only S3 takes requests without Signature Version 4."""

    key: str
    region: str = ""
    service: str = "s3"


class _Router:
    """The WSGI application."""

    def __init__(self, settings: ServerSettings, sagemaker: SageMakerApi) -> None:
        self._settings = settings
        self._envs = {key: env for env, key in (*settings.keys.items(), *settings.job_keys.items())}
        self._sagemaker = sagemaker
        self._role_keys = {BACKEND_KEY, *settings.job_keys.values()}
        self._authorizer = Authorizer(
            Policies(settings.caller_policy, settings.role_policy), sagemaker.tags_of
        )
        self._moto_applications: dict[str, WSGIApplication] = {}
        self._moto_lock = threading.Lock()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ, populate_request=False)
        scope = _credential_scope(request)
        try:
            application = self._route(request, scope)
        except ApiError as error:
            application = _error_response(error, request, scope.service)
        return application(environ, start_response)

    def _route(self, request: Request, scope: _CredentialScope) -> WSGIApplication:
        """Return the response, or moto's application that will give it. Raise ApiError to refuse."""
        if not request.environ["RAW_URI"].startswith("/"):  # The client takes the backend for a proxy.
            raise LocalBackendError(
                "Local jobs have no network. Give the job what it needs through a channel."
            )
        target, dot, operation = request.headers.get("X-Amz-Target", "").partition(".")
        for_sagemaker = target + dot == "SageMaker."
        # Every service needs a key, because S3 holds the jobs' code, and a job's log may hold the key.
        _check_key(scope, [*self._envs] if for_sagemaker else [*self._envs, BACKEND_KEY])
        if for_sagemaker or scope.key == BACKEND_KEY:  # That key is no secret, so it is not enough.
            _check_signature(request, self._settings.secret)
        authorizer = self._authorizer
        principal = authorizer.role if scope.key in self._role_keys else authorizer.caller
        service = "sagemaker" if for_sagemaker else scope.service
        if authorizer.is_enforcing and service in (*_MOTO_SERVICES, "sagemaker", "servicequotas"):
            readable = request if service == "s3" else _rereadable(request)
            authorizer.check(principal, readable, service=service, region=scope.region)
        if for_sagemaker:
            env = self._envs[scope.key]
            reply = self._sagemaker.handle(operation, request.get_data(), region=scope.region, env=env)
            if reply.lost:
                with suppress(OSError):
                    request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            return _json_response(reply.body, headers=reply.headers)
        if scope.service == "servicequotas":
            return _json_response(self._sagemaker.list_quotas(operation, request.get_data(), scope.region))
        if scope.service not in _MOTO_SERVICES:
            raise LocalBackendError(
                f"The local backend cannot serve {request.method} {request.path} of the service "
                f'"{scope.service}". It has SageMaker training, S3, STS, IAM, ECR and Logs. {USE_AWS}'
            )
        with self._moto_lock:
            if scope.service in ("sts", "iam"):
                response = identity.answer(_rereadable(request), principal, authorizer)
                if response:
                    return response
            return self._moto_application(scope.service)

    def _moto_application(self, service: str) -> WSGIApplication:
        """Load one of moto's services. IAM starts with the jobs' role, and S3 with the project's data."""
        if service not in self._moto_applications:
            if service == "iam":
                for role in (ROLE, self._authorizer.caller.role):
                    identity.ensure_role(role)
            elif service == "s3":
                s3_seed.load(self._settings.s3_sources, self._settings.home_region)
            self._moto_applications[service] = create_backend_app(service)  # type: ignore[arg-type]
        return self._moto_applications[service]


def _credential_scope(request: Request) -> _CredentialScope:
    authorization = request.headers.get("Authorization", "")
    if match := _CREDENTIAL.search(authorization or request.args.get("X-Amz-Credential", "")):
        return _CredentialScope(*match.groups())
    # boto3 still uses Signature Version 2 for presigned URLs.
    match = re.match("AWS ([^:]+):", authorization)
    return _CredentialScope(match[1] if match else request.args.get("AWSAccessKeyId", ""))


def _check_key(scope: _CredentialScope, keys: list[str]) -> None:
    if not any(hmac.compare_digest(scope.key.encode(), key.encode()) for key in keys):
        raise ApiError(
            "The security token included in the request is invalid. "
            "Use the AWS_ACCESS_KEY_ID that the local backend gave out.",
            code="InvalidAccessKeyId" if scope.service == "s3" else "UnrecognizedClientException",
            status=403,
        )


def _check_signature(request: Request, secret: str) -> None:
    """Check Signature Version 4, as botocore writes it into the headers."""
    match = _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
    if match:
        expected = _sign(request, match["scope"], match["headers"], secret)
        if hmac.compare_digest(match["signature"], expected):
            return
    raise ApiError(
        "The request signature we calculated does not match the signature you provided. "
        "Use the AWS_SECRET_ACCESS_KEY that the local backend gave out.",
        code="InvalidSignatureException",
        status=403,
    )


def _sign(request: Request, scope: str, signed_headers: str, secret: str) -> str:
    """Return the signature that the request should have."""
    path, _, query = request.environ["RAW_URI"].partition("?")
    parameters = sorted(parameter.partition("=") for parameter in query.split("&") if parameter)
    canonical = [request.method, path, "&".join(f"{name}={value}" for name, _, value in parameters)]
    for name in signed_headers.split(";"):
        canonical.append(f"{name}:{' '.join(request.headers.get(name, '').split())}")
    canonical += ["", signed_headers, _payload_hash(request)]
    canonical_hash = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    to_sign = "\n".join(["AWS4-HMAC-SHA256", request.headers.get("X-Amz-Date", ""), scope, canonical_hash])
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.digest(key, to_sign.encode(), "sha256").hex()


def _payload_hash(request: Request) -> str:
    if "X-Amz-Target" not in request.headers:  # S3's bodies can be huge, so its clients send the hash.
        return request.headers.get("X-Amz-Content-SHA256", "")
    return hashlib.sha256(_rereadable(request).get_data()).hexdigest()


def _rereadable(request: Request) -> Request:
    """Read the request's body in such a way that moto can read it again."""
    request.environ["wsgi.input"] = io.BytesIO(request.get_data())
    return request


def _json_response(body: Json, *, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    headers = {"x-amzn-RequestId": str(uuid.uuid4()), **(headers or {})}
    return Response(json.dumps(body), status, headers, content_type="application/x-amz-json-1.1")


def _error_response(error: ApiError, request: Request, service: str) -> Response:
    """Return the error in the protocol of the request, so that the client shows its code and message."""
    fields = {"__type": error.code, "message": str(error)}
    xml = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    if "smithy-protocol" in request.headers:
        return Response(_cbor_map(fields), error.status, {"smithy-protocol": "rpc-v2-cbor"})
    if service == "s3" and "X-Amz-Target" not in request.headers:
        return Response(xml, error.status, content_type="application/xml")
    if service == "ec2":
        return Response(f"<Response><Errors>{xml}</Errors></Response>", error.status)
    if request.mimetype == "application/x-www-form-urlencoded" or service in ("route53", "cloudfront"):
        return Response(f"<ErrorResponse>{xml}</ErrorResponse>", error.status)
    return _json_response(fields, status=error.status)


def _cbor_map(fields: Mapping[str, str]) -> bytes:
    """Encode a small map of strings as CBOR. 0xA0 starts a map, and 0x7A a text with a 4-byte length."""
    encoded = bytes([0xA0 + len(fields)])
    for name, value in fields.items():
        for text in (name.encode(), value.encode()):
            encoded += b"\x7a" + len(text).to_bytes(4, "big") + text
    return encoded
