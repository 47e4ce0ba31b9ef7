"""The adapter for version 2 of the SageMaker SDK, which has the estimators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pytest_relgate._aws.sdk import local_endpoint, patches
from pytest_relgate._process.imports import when_imported

if TYPE_CHECKING:
    from pytest_relgate._protocol.events import Job


def patch() -> None:
    when_imported("sagemaker.session", patches.share_default_bucket)
    when_imported("sagemaker.session", patches.follow_logs_faster)
    when_imported("sagemaker.local.entities", local_endpoint.patch)
    when_imported("sagemaker.telemetry.telemetry_logging", patches.turn_telemetry_off)
    when_imported("sagemaker.serve.utils.telemetry_logger", patches.turn_telemetry_off)


def session(boto_session: Any, default_bucket: str | None) -> Any:
    import sagemaker

    return sagemaker.Session(boto_session=boto_session, default_bucket=default_bucket)


def local_session(boto_session: Any, default_bucket: str | None) -> Any:
    from sagemaker.local import LocalSession

    bucket = {"default_bucket": default_bucket} if default_bucket else {}  # Old versions lack this argument.
    return LocalSession(boto_session=boto_session, **bucket)


def image_uris() -> Any:
    from sagemaker import image_uris

    return image_uris


def boto_session_of(trainer: Any) -> Any:
    return trainer.sagemaker_session.boto_session


def describe_last_job(trainer: Any) -> dict[str, Any]:
    return dict(trainer.sagemaker_session.describe_training_job(last_job_name(trainer)))


def last_job_name(trainer: Any) -> str:
    if trainer.latest_training_job is None:
        raise AssertionError("The estimator has started no job. Call fit() first")
    return str(trainer.latest_training_job.name)


def model_uri(trainer: Any) -> str:
    # When a local-mode job fails the estimator forgets it, and `model_data` names the wrong folder.
    if trainer.latest_training_job is None and str(trainer.output_path).startswith("file://"):
        return f"{trainer.output_path.rstrip('/')}/model.tar.gz"
    model = trainer.model_data
    return str(model["S3DataSource"]["S3Uri"] if isinstance(model, dict) else model)


def failed_job(error: BaseException, jobs: list[Job]) -> Job | None:
    if type(error).__module__ != "sagemaker.exceptions":
        return None
    named = (job for job in reversed(jobs) if f" {job.requested_name or job.name}: " in str(error))
    return next((job for job in named if not job.refused), None)


def refuses_role(error: BaseException, *, is_local: bool) -> bool:
    return False  # This version leaves the check to SageMaker.
