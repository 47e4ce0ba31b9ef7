"""Telling a request that a test's mock answers from one that really goes out.

botocore's Stubber and whatever else answers `before-call` never reach an endpoint. moto and other
`before-send` handlers answer at the last moment, so the only way to know is to offer them the request.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any, Callable

from pytest_relgate._aws import infra_errors
from pytest_relgate._aws.request import Reply
from pytest_relgate._protocol.resources import Json

MakeRequest = Callable[[Any, Any, Json], Reply]

_IGNORE_ENDPOINT = "ignore_configured_endpoint_urls"

_probe = threading.local()


class _WouldBeSent(BaseException):
    """Not an Exception, which botocore would catch and retry."""


def moto_is_active() -> bool:
    stubber = getattr(sys.modules.get("moto.core.models"), "botocore_stubber", None)
    return bool(getattr(stubber, "enabled", False))


def let_moto_see_s3_urls(stand_in: str, module: Any) -> None:
    """Give an S3 client that is made under moto AWS's own address, which its presigned URLs then have."""
    create = module.Session.create_client

    @functools.wraps(create)
    def create_client(session: Any, service_name: str, *args: Any, **kwargs: Any) -> Any:
        if not (stand_in and service_name == "s3" and moto_is_active()):
            return create(session, service_name, *args, **kwargs)
        before = session.instance_variables().get(_IGNORE_ENDPOINT)
        session.set_config_variable(_IGNORE_ENDPOINT, True)
        try:
            return create(session, service_name, *args, **kwargs)
        finally:
            session.set_config_variable(_IGNORE_ENDPOINT, before)

    module.Session.create_client = create_client


def hold_back_probes(module: Any) -> None:
    """Patch `botocore.endpoint` so that it sends nothing on behalf of `reply_of_mock`."""
    send_by_endpoint, send_by_session = module.Endpoint._send, module.URLLib3Session.send
    session_class = module.URLLib3Session

    def endpoint_send(endpoint: Any, request: Any) -> Any:
        # Any other kind of HTTP session might really send it.
        if type(endpoint.http_session) is not session_class and getattr(_probe, "endpoint", None) is endpoint:
            raise _WouldBeSent
        return send_by_endpoint(endpoint, request)

    def session_send(session: Any, request: Any) -> Any:
        """A test's patch of this method takes its place, and so answers the probe."""
        if getattr(getattr(_probe, "endpoint", None), "http_session", None) is session:
            raise _WouldBeSent
        return send_by_session(session, request)

    module.Endpoint._send, session_class.send = endpoint_send, session_send


def reply_of_mock(
    make_request: MakeRequest, endpoint: Any, operation: Any, request: Json, stand_in: str
) -> Reply | None:
    """Return a mock's reply to the unchanged request, or None if no mock answers it.

    moto answers only AWS's own addresses, so it is shown one of those in place of `stand_in`.
    """
    if stand_in and request["url"].startswith(stand_in) and moto_is_active():
        host = (
            f"{operation.service_model.endpoint_prefix}.{request['context']['client_region']}.amazonaws.com"
        )
        request = {**request, "url": f"https://{host}{request['url'][len(stand_in) :]}"}
    outer, _probe.endpoint = getattr(_probe, "endpoint", None), endpoint
    try:
        return make_request(endpoint, operation, request)
    except _WouldBeSent:
        return None
    except Exception as error:
        if infra_errors.is_about_credentials(infra_errors.error_code(error)):
            return None  # It could not be signed, and the real request will say so.
        raise
    finally:
        _probe.endpoint = outer
