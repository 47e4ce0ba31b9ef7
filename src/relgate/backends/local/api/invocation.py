"""SageMaker Runtime's InvokeEndpoint, which passes a request to one of an endpoint's servers."""

import io
import random

from werkzeug import Request, Response

from pytest_relgate._protocol.runtime import LACKS_HEADER
from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.jobs.endpoint import Endpoint, not_found
from relgate.backends.local.jobs.model_server import (
    ModelServer,
    NoResponse,
    ResponseTimeout,
    ResponseTooLarge,
)
from relgate.backends.local.settings import ACCOUNT

OPERATION = "InvokeEndpoint"
MAX_BODY_BYTES = 6 << 20
# SageMaker allows 60 s, and so does boto3, which would take its own timeout for an error of the network.
_TIMEOUT_SECONDS = 59
_CUSTOM_ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes"
_REQUEST_HEADERS = ("Content-Type", "Accept", _CUSTOM_ATTRIBUTES, "X-Amzn-SageMaker-Inference-Id")
_MAX_ORIGINAL_MESSAGE = 2048


def endpoint_name(request: Request) -> str:
    return request.path.split("/")[2]


def check_size(request: Request) -> None:
    """Refuse a body past the limit. If the request states its length, none of it is read."""
    request.max_content_length = MAX_BODY_BYTES + 1
    if (request.content_length or len(request.get_data())) > MAX_BODY_BYTES:
        message = f"The request has an oversized body. An invocation can have {MAX_BODY_BYTES:,} bytes."
        raise ApiError(message, code="ValidationError")


def invoke(endpoint: Endpoint | None, request: Request) -> Response:
    if not request.path.endswith("/invocations"):
        raise LocalBackendError(f"The local backend has no streamed or asynchronous invocations. {USE_AWS}")
    if endpoint is None:
        raise not_found(endpoint_name(request))
    for header in ("Target-Model", "Target-Container-Hostname", "Inference-Component"):
        if f"X-Amzn-SageMaker-{header}" in request.headers:
            raise ApiError(
                f"{header} cannot be given for an endpoint of single models.", code="ValidationError"
            )
    variant = endpoint.choose_variant(request.headers.get("X-Amzn-SageMaker-Target-Variant", ""))
    server = random.choice([server for server in variant.servers if not server.has_exited] or variant.servers)
    headers = {name: request.headers[name] for name in _REQUEST_HEADERS if name in request.headers}
    body = io.BytesIO()
    try:
        response = server.call(
            "POST",
            "/invocations",
            body=request.get_data(),
            headers=headers,
            seconds=_TIMEOUT_SECONDS,
            into=body,
            max_bytes=MAX_BODY_BYTES,
        )
    except ResponseTimeout as error:
        message = "Your invocation timed out while waiting for a response from container primary."
        raise _model_error(endpoint, server, 0, message) from error
    except NoResponse as error:
        message = f"Amazon SageMaker could not get a response from the {endpoint.name} endpoint: {error}."
        raise _model_error(endpoint, server, 0, message) from error
    except ResponseTooLarge as error:
        message = f"The response of container primary has more than {MAX_BODY_BYTES:,} bytes."
        raise _model_error(endpoint, server, 0, message) from error
    if not 200 <= response.status < 300:
        message = body.getvalue().decode(errors="replace")
        refusal = _model_error(endpoint, server, response.status, message[:_MAX_ORIGINAL_MESSAGE])
        if limitation := server.limitation(message):
            refusal.headers[LACKS_HEADER] = ascii(limitation)[1:-1]
        raise refusal
    passed = {name: response.headers[name] for name in (_CUSTOM_ATTRIBUTES,) if name in response.headers}
    content_type = response.headers.get("Content-Type", "application/octet-stream")
    passed["x-Amzn-Invoked-Production-Variant"] = variant.name
    return Response(body.getvalue(), headers=passed, content_type=content_type)


def _model_error(endpoint: Endpoint, server: ModelServer, status: int, message: str) -> ApiError:
    side, log = "client" if 400 <= status < 500 else "server", server.log
    return ApiError(
        f'Received {side} error ({status}) from primary with message "{message}". '
        f"See the log group {log.group} in account {ACCOUNT} for more information.",
        code="ModelError",
        status=424,
        OriginalStatusCode=status,
        OriginalMessage=message,
        LogStreamArn=f"arn:aws:logs:{endpoint.region}:{ACCOUNT}:log-group:{log.group}:log-stream:{log.stream}",
    )
