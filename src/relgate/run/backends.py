"""Where a run's jobs go, and the environment that sends them there."""

import contextlib
import os
from collections.abc import Callable, Iterator

from relgate.backends.local.launch import LocalServer

Variables = Callable[[str], dict[str, str]]  # what to add to the environment of an env's processes

_PATIENCE = {"AWS_RETRY_MODE": "standard", "AWS_MAX_ATTEMPTS": "8"}  # parallel tests exhaust botocore's five


@contextlib.contextmanager
def serving(backend: str, local: LocalServer, any_env: str) -> Iterator[Variables]:
    """On `local`, this process too is cut off from the user's AWS settings for as long as this lasts.

    On `aws`, the local backend only stands in for Docker in the SDK's local mode.
    """
    with local, _restoring_environment():
        if backend == "aws":
            patience = {} if os.environ.get("AWS_ENDPOINT_URL") else _PATIENCE
            common = {name: os.environ.get(name, value) for name, value in patience.items()}
            yield (
                lambda env: (
                    common
                    | {
                        name: local.environment(env)[name]
                        for name in ("PATH", "SAGEMAKER_SUPPRESS_V2_WARNING")
                    }
                )
            )
            return
        for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_CA_BUNDLE"]:
            del os.environ[name]
        os.environ.update(
            {name: value for name, value in local.environment(any_env).items() if name != "PATH"}
        )
        yield local.environment


@contextlib.contextmanager
def _restoring_environment() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
