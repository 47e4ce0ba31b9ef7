"""What the SageMaker SDK needs in order to work in parallel, and against an endpoint that is not AWS."""

from __future__ import annotations

import functools
import os
import time
from typing import Any
from urllib.parse import urlsplit

from pytest_relgate._process.import_hooks import when_imported

AWS_HOSTS = (".amazonaws.com", ".amazonaws.com.cn", ".api.aws")
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_SPEED = 30  # faster, and polling for logs takes a fifth of a core from each job


@functools.lru_cache(maxsize=None)
def install() -> None:
    when_imported("botocore.loaders", _load_endpoints_once)
    when_imported("sagemaker.session", _share_default_bucket)
    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    if not endpoint:
        return
    when_imported("botocore.session", functools.partial(_redirect_clients, endpoint))
    when_imported("sagemaker.telemetry.telemetry_logging", _silence_telemetry)
    when_imported("sagemaker.serve.utils.telemetry_logger", _silence_telemetry)
    if urlsplit(endpoint).hostname in _LOOPBACK_HOSTS:
        when_imported("sagemaker.session", _poll_faster)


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


def _share_default_bucket(module: Any) -> None:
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


def _redirect_clients(endpoint: str, module: Any) -> None:
    """The SDK spells out STS's address at AWS, which outranks AWS_ENDPOINT_URL."""
    create = module.Session.create_client

    @functools.wraps(create)
    def create_client(*args: Any, **kwargs: Any) -> Any:
        if (urlsplit(kwargs.get("endpoint_url") or "").hostname or "").endswith(AWS_HOSTS):
            kwargs["endpoint_url"] = endpoint
        return create(*args, **kwargs)

    module.Session.create_client = create_client


def _silence_telemetry(module: Any) -> None:
    # The official opt-out, a config file, costs seconds of CPU for each session.
    module._send_telemetry_request = module._requests_helper = lambda *_, **__: None


def _poll_faster(module: Any) -> None:
    """The SDK waits in steps of 5 to 30 seconds, which suit AWS's rate limits but not loopback."""
    module.time = _FastTime()


class _FastTime:
    def __init__(self) -> None:
        self._start = time.time()

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def time(self) -> float:
        """Faster still, so that the SDK, which asks for a status every 30 s, does so at each poll."""
        return self._start + (time.time() - self._start) * _SPEED * 3

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds / _SPEED)
