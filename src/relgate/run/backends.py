"""Where a run's jobs go, and the environment that sends them there."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from pytest_relgate.runtime import RuntimeSource

Variables = Callable[[str], dict[str, str]]  # what to add to the environment of an env's processes


@contextlib.contextmanager
def serving(backend: str, folder: Path, runtimes: Mapping[str, RuntimeSource]) -> Iterator[Variables]:
    """On `local`, this process too is cut off from the user's AWS settings for as long as this lasts."""
    if backend == "aws":
        yield lambda _: {"SAGEMAKER_SUPPRESS_V2_WARNING": "1"}
        return
    from relgate.local.launch import LocalBackend

    with LocalBackend(folder=folder, runtimes=runtimes) as local, _restoring_environment():
        for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_CA_BUNDLE"]:
            del os.environ[name]
        own = local.environment(next(iter(runtimes))) if runtimes else {}
        os.environ.update({name: value for name, value in own.items() if name != "PATH"})
        yield local.environment


@contextlib.contextmanager
def _restoring_environment() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
