"""Patches that both versions of the SageMaker SDK need, to work in parallel and away from AWS."""

from __future__ import annotations

import functools
import os
import time
from typing import Any, Callable
from urllib.parse import urlsplit

from pytest_relgate._process.imports import when_imported
from pytest_relgate._process.unpatched import real

AWS_HOSTS = (".amazonaws.com", ".amazonaws.com.cn", ".api.aws")
# What stands in for AWS, if anything does. It is read before a test can change the environment.
ENDPOINT = os.environ.get("AWS_ENDPOINT_URL", "").rstrip("/")
_IS_ON_LOOPBACK = urlsplit(ENDPOINT).hostname in ("127.0.0.1", "localhost", "::1")
_SPEED = 30  # Any faster, and polling for logs would take a fifth of a core from each job.
_ENDPOINT_POLL_SECONDS = 0.1
_STATUS_INTERVAL = 30  # While it shows logs, the SDK asks for a status only after this many seconds.


def patch_botocore() -> None:
    when_imported("botocore.loaders", _load_endpoints_once)
    if ENDPOINT:
        when_imported("botocore.session", _redirect_clients)


def _load_endpoints_once(module: Any) -> None:
    """The SDK parses botocore's megabyte of endpoints again for each address that it looks up."""
    load = module.JSONFileLoader.load_file
    loaded: dict[str, Any] = {}

    def load_file(loader: Any, path: str) -> Any:
        if not path.endswith("/endpoints"):
            return load(loader, path)
        if path not in loaded:
            loaded[path] = load(loader, path)
        return loaded[path]

    module.JSONFileLoader.load_file = load_file


def share_default_bucket(module: Any) -> None:
    """Workers race to create the default bucket, and the SDK fails the one that comes second."""
    create = getattr(module.Session, "_create_s3_bucket_if_it_does_not_exist", None)
    if create is None:
        return

    def create_unless_there(*args: Any, **kwargs: Any) -> None:
        try:
            create(*args, **kwargs)
        except Exception as error:
            if getattr(error, "response", {}).get("Error", {}).get("Code") != "BucketAlreadyOwnedByYou":
                raise

    module.Session._create_s3_bucket_if_it_does_not_exist = create_unless_there


def turn_telemetry_off(module: Any) -> None:
    # The official opt-out, a config file, costs seconds of CPU for each session.
    module._send_telemetry_request = module._requests_helper = lambda *_, **__: None
    _let_interruptions_through(module)


def _let_interruptions_through(module: Any) -> None:
    """The SDK's telemetry makes `fit` and `train` return normally after whatever is not an Exception.

    Ctrl-C and pytest's timeouts are not, so a test could pass on a job that it had given up waiting for.
    """
    emitter = getattr(module, "_telemetry_emitter", None)
    if emitter is None:
        return

    def decorate(with_telemetry: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            raised: list[BaseException] = []

            @functools.wraps(function)
            def observed(*args: Any, **kwargs: Any) -> Any:
                try:
                    return function(*args, **kwargs)
                except BaseException as error:
                    raised.append(error)
                    raise

            result = with_telemetry(observed)(*args, **kwargs)
            if raised:
                raise raised[0]
            return result

        return call

    module._telemetry_emitter = lambda *args, **kwargs: functools.partial(decorate, emitter(*args, **kwargs))


def _redirect_clients(module: Any) -> None:
    """The SDK spells out STS's address at AWS, which outranks AWS_ENDPOINT_URL."""
    create = module.Session.create_client

    @functools.wraps(create)
    def create_client(*args: Any, **kwargs: Any) -> Any:
        if (urlsplit(kwargs.get("endpoint_url") or "").hostname or "").endswith(AWS_HOSTS):
            kwargs["endpoint_url"] = ENDPOINT
        return create(*args, **kwargs)

    module.Session.create_client = create_client


def poll_faster(module: Any) -> None:
    """The SDK waits in steps of 5 to 30 seconds, which suit AWS's rate limits but not loopback."""
    if _IS_ON_LOOPBACK:
        module.time = _QuickPolling(float)


def follow_logs_faster(module: Any) -> None:
    """Poll faster in a module that asks for a job's status only now and then while it shows the logs."""
    if _IS_ON_LOOPBACK:
        module.time = _QuickPolling(_Timestamp)


class _QuickPolling:
    """Stands in for the module `time`. The clock stays true, so the SDK's timeouts do too."""

    def __init__(self, timestamp: type[float]) -> None:
        self._timestamp = timestamp

    def __getattr__(self, name: str) -> Any:
        original = getattr(time, name)
        if original is real.sleep:
            return lambda seconds: original(_shortened(seconds))
        if original is real.time:
            return lambda: self._timestamp(original())
        return original  # A test's own patch of either is left as it is.


def _shortened(seconds: float) -> float:
    """The longest step is in the wait for an endpoint. That reads no logs, and so can be quicker still."""
    return _ENDPOINT_POLL_SECONDS if seconds >= _STATUS_INTERVAL else seconds / _SPEED


class _Timestamp(float):
    """Those modules subtract two times only to see whether a job's status is due, which it now always is."""

    def __sub__(self, other: float) -> float:
        return max(float(self) - other, _STATUS_INTERVAL)
