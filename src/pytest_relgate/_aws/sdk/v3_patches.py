"""Patches that let version 3 of the SageMaker SDK work in parallel tests.

They leave alone a private part that is not there, since the SDK may be a candidate.
"""

from __future__ import annotations

import functools
import threading
from typing import Any, Callable

from pytest_relgate._aws.sdk import local_endpoint, patches, v3_local_mode
from pytest_relgate._process.imports import when_imported
from pytest_relgate._process.unpatched import random_id

_SUFFIX_LENGTH = 6
_MAX_NAME_LENGTH = 63
_RESOURCES_WITH_LOGS = ("TrainingJob", "ProcessingJob", "TransformJob")

_waiting = threading.local()  # Its `job` is the resource that this thread is waiting for.


def patch() -> None:
    when_imported("sagemaker.core.helper.session_helper", patches.share_default_bucket)
    for name in ("helper.session_helper", "processing", "transformer"):
        when_imported(f"sagemaker.core.{name}", patches.follow_logs_faster)
    when_imported("sagemaker.core.resources", patches.poll_faster)
    when_imported("sagemaker.core.resources", _remember_waiting_job)
    when_imported("sagemaker.core.utils.logs", _read_logs_in_region_of_job)
    when_imported("sagemaker.core.local.entities", local_endpoint.patch)
    when_imported("sagemaker.core.telemetry.telemetry_logging", patches.turn_telemetry_off)
    when_imported("sagemaker.train.model_trainer", _name_training_jobs_apart)
    when_imported("sagemaker.train.tuner", _name_tuning_jobs_apart)
    when_imported("sagemaker.train.model_trainer", v3_local_mode.patch)


def boto_session_of_job(job: Any) -> Any:
    """Return a session for the region that the resource was created or fetched in."""
    import boto3

    session, region = getattr(job, "_session", None), getattr(job, "_region", None)
    if session and region in (None, session.region_name):
        return session
    return boto3.Session(region_name=region)


def _with_suffix(make_name: Callable[..., str]) -> Callable[..., str]:
    """Add random digits to the names that a function makes. In a long name they replace the end."""

    @functools.wraps(make_name)
    def make_unique_name(base: str, max_length: int = _MAX_NAME_LENGTH, **options: Any) -> str:
        name = make_name(base, max_length=max_length, **options)
        return f"{name[: max_length - _SUFFIX_LENGTH - 1]}-{random_id(_SUFFIX_LENGTH)}"

    return make_unique_name


def _name_training_jobs_apart(module: Any) -> None:
    """A job's name has only the time to the second, and its code is uploaded to a folder of that name."""
    if hasattr(module, "_get_unique_name"):
        module._get_unique_name = _with_suffix(module._get_unique_name)


def _name_tuning_jobs_apart(module: Any) -> None:
    """A tuning job's name has only the time to the minute, and the folder of its code that to the second."""
    if hasattr(module, "name_from_base"):
        module.name_from_base = _with_suffix(module.name_from_base)
    upload = getattr(module.HyperparameterTuner, "_build_driver_and_code_channels", None)
    if upload is None:
        return

    def upload_to_new_folder(_: type, model_trainer: Any, *args: Any, **kwargs: Any) -> Any:
        base = model_trainer.base_job_name
        model_trainer.base_job_name = f"{base or 'tuning'}/{random_id()}"
        try:
            return upload(model_trainer, *args, **kwargs)
        finally:
            model_trainer.base_job_name = base

    module.HyperparameterTuner._build_driver_and_code_channels = classmethod(upload_to_new_folder)


def _remember_waiting_job(module: Any) -> None:
    def remembering(wait: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(wait)
        def call(job: Any, *args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            _waiting.job = job
            try:
                return wait(job, *args, **kwargs)
            finally:
                _waiting.job = None

        return call

    for resource in filter(None, (getattr(module, name, None) for name in _RESOURCES_WITH_LOGS)):
        resource.wait = remembering(resource.wait)


def _read_logs_in_region_of_job(module: Any) -> None:
    """The SDK reads the logs of all jobs through one client, which is for the default region."""

    def use_client_of_job(handler_class: Any) -> None:
        initialize = handler_class.__init__

        @functools.wraps(initialize)
        def initialize_for_job(handler: Any, *args: Any, **kwargs: Any) -> None:
            initialize(handler, *args, **kwargs)
            job = getattr(_waiting, "job", None)
            region = getattr(getattr(handler.cw_client, "meta", None), "region_name", None)
            if job is not None and isinstance(region, str):  # A test's mock of the client has no region.
                session = boto_session_of_job(job)
                if session.region_name != region:
                    handler.cw_client = session.client("logs")

        handler_class.__init__ = initialize_for_job

    for name in ("LogStreamHandler", "MultiLogStreamHandler"):
        if hasattr(module, name):
            use_client_of_job(getattr(module, name))
