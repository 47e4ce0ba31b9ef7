"""AWS's conventions on the wire: who signed a request, and how a reply is written."""

import json
import re
import socket
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from xml.sax.saxutils import escape

from werkzeug import Request, Response

from relgate.backends.local.errors import ApiError

Json = dict[str, Any]

_CREDENTIAL = re.compile(r"([^/=\s]+)/\d{8}/([a-z0-9-]+)/([^/]+)/aws4_request")


@dataclass(frozen=True)
class Scope:
    """What a request's signature names. One with no such signature can only be for S3."""

    key: str = ""
    region: str = ""
    service: str = "s3"

    @classmethod
    def of(cls, request: Request) -> Self:
        signed = request.headers.get("Authorization") or request.args.get("X-Amz-Credential", "")
        found = _CREDENTIAL.search(signed)
        return cls(*found.groups()) if found else cls(key=_old_key(request))


def _old_key(request: Request) -> str:
    """The key of Signature Version 2, which boto3 still uses for presigned URLs."""
    found = re.match("AWS ([^:]+):", request.headers.get("Authorization", ""))
    return found[1] if found else request.args.get("AWSAccessKeyId", "")


def json_response(body: Json, *, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(
        json.dumps(body),
        status=status,
        headers={"x-amzn-RequestId": str(uuid.uuid4()), **(headers or {})},
        content_type="application/x-amz-json-1.1",
    )


def hang_up(request: Request) -> None:
    """Drop the connection, so that no reply reaches the client."""
    with suppress(OSError):
        request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)


def error_response(error: ApiError, request: Request, scope: Scope) -> Response:
    """The error in the protocol of the request, so that the client shows its code and message."""
    fields = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    if "smithy-protocol" in request.headers:
        body = _cbor_map({"__type": error.code, "message": str(error)})
        return Response(body, status=error.status, headers={"smithy-protocol": "rpc-v2-cbor"})
    if scope.service == "s3" and "X-Amz-Target" not in request.headers:
        return Response(fields, status=error.status, content_type="application/xml")
    if scope.service == "ec2":
        return Response(f"<Response><Errors>{fields}</Errors></Response>", status=error.status)
    if request.mimetype == "application/x-www-form-urlencoded" or scope.service in ("route53", "cloudfront"):
        return Response(f"<ErrorResponse>{fields}</ErrorResponse>", status=error.status)
    return json_response({"__type": error.code, "message": str(error)}, status=error.status)


def _cbor_map(fields: Mapping[str, str]) -> bytes:
    texts = (text.encode() for pair in fields.items() for text in pair)
    return bytes([0xA0 + len(fields)]) + b"".join(b"\x7a" + len(t).to_bytes(4, "big") + t for t in texts)
