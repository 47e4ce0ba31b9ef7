"""Writes replies and errors in the protocols of AWS's services."""

import json
import uuid
from collections.abc import Mapping
from xml.sax.saxutils import escape

from werkzeug import Request, Response

from pytest_relgate._protocol.resources import Json
from relgate.backends.local.errors import ApiError


def json_response(body: Json, *, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    headers = {"x-amzn-RequestId": str(uuid.uuid4()), **(headers or {})}
    return Response(json.dumps(body), status, headers, content_type="application/x-amz-json-1.1")


def error_response(error: ApiError, request: Request, service: str) -> Response:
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
    return json_response(
        fields | error.fields, status=error.status, headers={"x-amzn-ErrorType": error.code, **error.headers}
    )


def _cbor_map(fields: Mapping[str, str]) -> bytes:
    """Encode a small map of strings as CBOR. 0xA0 starts a map, and 0x7A a text with a 4-byte length."""
    encoded = bytes([0xA0 + len(fields)])
    for name, value in fields.items():
        for text in (name.encode(), value.encode()):
            encoded += b"\x7a" + len(text).to_bytes(4, "big") + text
    return encoded
