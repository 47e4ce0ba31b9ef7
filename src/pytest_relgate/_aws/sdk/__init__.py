"""What the gate needs of the SageMaker SDK, through one adapter for each of its major versions.

Nothing here imports the SDK before a test does, so a process that never uses it pays nothing.
"""

from __future__ import annotations

import functools
import importlib.util
from typing import TYPE_CHECKING, Any

from pytest_relgate._aws.sdk import local_endpoint, patches, v2, v3
from pytest_relgate._aws.sdk.base import SdkAdapter

if TYPE_CHECKING:
    from pytest_relgate._protocol.events import Job

_ADAPTERS: tuple[SdkAdapter, ...] = (v2, v3)


@functools.lru_cache(maxsize=None)
def install() -> None:
    """Patch botocore and each module of the SDK, as soon as it is imported."""
    patches.patch_botocore()
    for adapter in _ADAPTERS:
        adapter.patch()


def installed() -> SdkAdapter:
    """Return the adapter for the SDK of this env."""
    return v3 if importlib.util.find_spec("sagemaker.core") else v2


def adapter_of(trainer: Any) -> SdkAdapter:
    """Return the adapter for an estimator, a ModelTrainer or a TrainingJob."""
    return v2 if hasattr(trainer, "latest_training_job") else v3


def failed_job(error: BaseException | None, jobs: list[Job]) -> Job | None:
    """Return the job whose failure the SDK reports with this error, or with the one it was raised from."""
    if error is None:
        return None
    found = (adapter.failed_job(error, jobs) for adapter in _ADAPTERS)
    return (
        next(filter(None, found), None)
        or local_endpoint.failed_server(error, jobs)
        or failed_job(error.__cause__, jobs)
    )


def refuses_role(error: BaseException, *, is_local: bool) -> bool:
    return any(adapter.refuses_role(error, is_local=is_local) for adapter in _ADAPTERS)
