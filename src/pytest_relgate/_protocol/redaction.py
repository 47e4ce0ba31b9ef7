"""Keeping credentials out of journals, logs and reports."""

from __future__ import annotations

import os
import re
from typing import Any

_MASK = "[redacted]"
_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
)
_FIELDS = ("access_key", "secret_key", "token", "_access_key", "_secret_key", "_token")
_MIN_LENGTH = 12  # A shorter value is a placeholder such as "testing", which may also be a common word.
_SHAPES = re.compile(
    r"\bA[KS]IA[0-9A-Z]{16}\b"
    r"|((?:secret_?access_?key|secret_key|session_?token|security[-_]token|X-Amz-Signature)b?[\"']?\s*[=:]\s*b?[\"']?)[\w/+=%]{16,}",
    re.IGNORECASE,
)
# The user and password of a URL. A name such as ${TOKEN} in their place is no secret.
_USERINFO = re.compile(r"(https?://)(?!(?:[^/@\s:]*:)?\$\{\w+\}@)[^/\s\"'<>]{1,4096}@")

_loaded: list[Any] = []
_AT_START = {os.environ.get(name) for name in _VARIABLES}  # A test may clear the environment.


def remember(credentials: Any) -> None:
    """Also redact whatever these botocore credentials hold, now or after a refresh."""
    if credentials is not None and not any(credentials is known for known in _loaded):
        _loaded.append(credentials)


def redact(text: str) -> str:
    """Return the text without the credentials that this process has, or anything that looks like one."""
    secrets = _AT_START | {os.environ.get(name) for name in _VARIABLES}
    secrets.update(vars(credentials).get(field) for credentials in _loaded for field in _FIELDS)
    for secret in sorted((value for value in secrets if isinstance(value, str)), key=len, reverse=True):
        if len(secret) >= _MIN_LENGTH:
            text = text.replace(secret, _MASK)
    text = _USERINFO.sub(rf"\1{_MASK}@", text)
    return _SHAPES.sub(lambda found: (found[1] or "") + _MASK, text)
