"""The gate's own calls to AWS's API, or to whatever stands in for it."""

import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol import redaction
from pytest_relgate._protocol.resources import Json
from pytest_relgate._protocol.runtime import CLEANUP_HEADER

T = TypeVar("T")

CREDENTIAL_SECONDS = 120  # This leaves time to type a code for MFA.
_SILENT_SOURCE = "the configured source"


class ServerDied(Exception):
    """The local backend's process is gone, and so are its jobs."""


class AwsClient:
    """A client for every service and region, which imports botocore only when it is first used.

    It has the user's AWS settings, unless `variables` gives an endpoint and keys to use instead of them.
    Once `is_alive` says that this endpoint has died, a call raises ServerDied and is not retried.
    """

    def __init__(
        self, variables: Mapping[str, str] | None = None, is_alive: Callable[[], bool] = lambda: True
    ) -> None:
        self._variables = variables
        self._is_alive = is_alive
        self._session: Any = None
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()

    def call(self, service: str, region: str, operation: str, **parameters: Any) -> Json:
        from botocore import xform_name

        method = xform_name(operation)
        return self._send(service, region, lambda client: dict(getattr(client, method)(**parameters)))

    def pages(self, service: str, region: str, operation: str, key: str, **parameters: Any) -> list[Json]:
        """Return the items under `key` of every page."""
        from botocore import xform_name

        def read_all(client: Any) -> list[Json]:
            pages = client.get_paginator(xform_name(operation)).paginate(**parameters)
            return [item for page in pages for item in page.get(key, [])]

        return self._send(service, region, read_all)

    def tags(self, region: str, arn: str) -> dict[str, str]:
        listed = self.pages("sagemaker", region, "ListTags", "Tags", ResourceArn=arn)
        return {tag["Key"]: tag["Value"] for tag in listed}

    def _send(self, service: str, region: str, request: Callable[[Any], T]) -> T:
        """Make the request. If the keys have expired, read them again, since a tool may have renewed them."""
        try:
            return request(self._client(service, region))
        except Exception as error:
            if not infra_errors.is_about_credentials(infra_errors.error_code(error)) or _is_silent(error):
                raise
        with self._lock:
            self._session, self._clients = None, {}
        return request(self._client(service, region))

    def _client(self, service: str, region: str) -> Any:
        import botocore.config

        with self._lock:
            self._session = self._session or self._open_session()
            redaction.remember(_fetch_credentials(self._session))
            if (service, region) not in self._clients:
                retries = {"mode": "standard", "max_attempts": 5}
                config = botocore.config.Config(
                    retries=retries, connect_timeout=10, proxies={} if self._variables else None
                )
                endpoint = self._variables["AWS_ENDPOINT_URL"] if self._variables else None
                self._clients[service, region] = self._session.create_client(
                    service, region, endpoint_url=endpoint, config=config
                )
                if endpoint or os.environ.get("AWS_ENDPOINT_URL"):
                    events = self._clients[service, region].meta.events
                    events.register("before-sign.sagemaker.DeleteEndpoint", _mark_as_cleanup)
            return self._clients[service, region]

    def _open_session(self) -> Any:
        import botocore.session

        if self._variables is None:
            return botocore.session.Session()
        # Each setting keeps botocore's default, and reads neither a variable nor a file of the user's.
        defaults = {name: row[2] for name, row in botocore.session.Session.SESSION_VARIABLES.items()}
        defaults |= {"config_file": os.devnull, "credentials_file": os.devnull}
        session = botocore.session.Session(
            {name: (None, None, value, None) for name, value in defaults.items()}
        )
        session.set_credentials(
            self._variables["AWS_ACCESS_KEY_ID"], self._variables["AWS_SECRET_ACCESS_KEY"]
        )
        session.register("before-send", self._check_alive)
        session.register("needs-retry", self._check_alive)
        return session

    def _check_alive(self, **_: object) -> None:
        if not self._is_alive():
            raise ServerDied("the local backend has died")


def _mark_as_cleanup(request: Any, **_: object) -> None:
    request.headers[CLEANUP_HEADER] = "true"


def _fetch_credentials(session: Any) -> Any:
    """Return the session's credentials, renewed if need be. A program that supplies them may never answer."""
    from botocore.exceptions import CredentialRetrievalError

    fetched: Future[Any] = Future()

    def fetch() -> None:
        try:
            credentials = session.get_credentials()
            if credentials:
                credentials.get_frozen_credentials()
            fetched.set_result(credentials)
        except Exception as error:
            fetched.set_exception(error)

    threading.Thread(target=fetch, daemon=True).start()
    if not wait([fetched], CREDENTIAL_SECONDS).done:
        message = f"It gave no answer within {CREDENTIAL_SECONDS} s"
        raise CredentialRetrievalError(provider=_SILENT_SOURCE, error_msg=message)
    return fetched.result()


def _is_silent(error: Exception) -> bool:
    return getattr(error, "kwargs", {}).get("provider") == _SILENT_SOURCE
