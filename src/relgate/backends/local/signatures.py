"""Who may call the backend. It runs code, and anyone on this machine can reach its port."""

import hashlib
import hmac
import io
import re

from werkzeug import Request

from relgate.backends.local.errors import ApiError
from relgate.backends.local.settings import ServerSettings
from relgate.backends.local.wire import Scope

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=[^/]+/(\S+?), ?SignedHeaders=(\S+?), ?Signature=([0-9a-f]{64})"
)


def check_key(scope: Scope, keys: list[str]) -> None:
    if not any(hmac.compare_digest(scope.key.encode(), key.encode()) for key in keys):
        raise ApiError(
            "The security token included in the request is invalid. "
            "Use the AWS_ACCESS_KEY_ID that the local backend gave out.",
            code="InvalidAccessKeyId" if scope.service == "s3" else "UnrecognizedClientException",
            status=403,
        )


def check_signature(request: Request, settings: ServerSettings) -> None:
    """Check Signature Version 4 as botocore writes it into the headers."""
    found = _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
    if not found or not hmac.compare_digest(found[3], _sign(request, found[1], found[2], settings.secret)):
        raise ApiError(
            "The request signature we calculated does not match the signature you provided. "
            "Use the AWS_SECRET_ACCESS_KEY that the local backend gave out.",
            code="InvalidSignatureException",
            status=403,
        )


def _sign(request: Request, scope: str, signed: str, secret: str) -> str:
    headers = (f"{name}:{' '.join(request.headers.get(name, '').split())}" for name in signed.split(";"))
    path, _, query = request.environ["RAW_URI"].partition("?")
    pairs = sorted(pair.partition("=")[::2] for pair in query.split("&") if pair)
    canonical = [
        request.method,
        path,
        "&".join(map("=".join, pairs)),
        *headers,
        "",
        signed,
        _payload(request),
    ]
    text = ["AWS4-HMAC-SHA256", request.headers.get("X-Amz-Date", ""), scope]
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), "\n".join([*text, _digest("\n".join(canonical).encode())])):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def _payload(request: Request) -> str:
    if "X-Amz-Target" not in request.headers:  # S3's bodies can be huge, so its clients send the digest
        return request.headers.get("X-Amz-Content-SHA256", "")
    request.environ["wsgi.input"] = io.BytesIO(request.get_data())  # for whoever reads it next
    return _digest(request.get_data())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
