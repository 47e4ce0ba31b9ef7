"""Authenticates requests, because the backend runs code and anyone on this machine can reach its port."""

import hashlib
import hmac
import io
import re
from dataclasses import dataclass

from werkzeug import Request

from relgate.backends.local.errors import ApiError

_CREDENTIAL = re.compile(r"([^/=\s]+)/\d{8}/([a-z0-9-]+)/([^/]+)/aws4_request")
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=[^/]+/(?P<scope>\S+?), ?"
    r"SignedHeaders=(?P<headers>\S+?), ?Signature=(?P<signature>[0-9a-f]{64})"
)


@dataclass(frozen=True)
class CredentialScope:
    """What a request's signature names. Only S3 takes requests without Signature Version 4."""

    key: str
    region: str = ""
    service: str = "s3"


def credential_scope(request: Request) -> CredentialScope:
    authorization = request.headers.get("Authorization", "")
    if match := _CREDENTIAL.search(authorization or request.args.get("X-Amz-Credential", "")):
        return CredentialScope(*match.groups())
    # boto3 still uses Signature Version 2 for presigned URLs.
    match = re.match("AWS ([^:]+):", authorization)
    return CredentialScope(match[1] if match else request.args.get("AWSAccessKeyId", ""))


def check_key(scope: CredentialScope, keys: list[str]) -> None:
    if not any(hmac.compare_digest(scope.key.encode(), key.encode()) for key in keys):
        raise ApiError(
            "The security token included in the request is invalid. "
            "Use the AWS_ACCESS_KEY_ID that the local backend gave out.",
            code="InvalidAccessKeyId" if scope.service == "s3" else "UnrecognizedClientException",
            status=403,
        )


def check_signature(request: Request, secret: str) -> None:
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
    if "X-Amz-Target" not in request.headers and credential_scope(request).service == "s3":
        return request.headers.get("X-Amz-Content-SHA256", "")  # Its bodies can be huge.
    return hashlib.sha256(rereadable(request).get_data()).hexdigest()


def rereadable(request: Request) -> Request:
    """Read the request's body in such a way that moto can read it again."""
    request.environ["wsgi.input"] = io.BytesIO(request.get_data())
    return request
