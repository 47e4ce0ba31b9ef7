"""The adapter for version 3 of the SageMaker SDK, which has ModelTrainer and `sagemaker.core.resources`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pytest_relgate._aws.sdk import v3_local_mode, v3_patches
from pytest_relgate._aws.sdk.v3_patches import boto_session_of_job

if TYPE_CHECKING:
    from pytest_relgate._protocol.events import Job

patch = v3_patches.patch


def session(boto_session: Any, default_bucket: str | None) -> Any:
    from sagemaker.core.helper.session_helper import Session

    return Session(boto_session=boto_session, default_bucket=default_bucket)


def local_session(boto_session: Any, default_bucket: str | None) -> Any:
    from sagemaker.core.local import LocalSession

    return LocalSession(boto_session=boto_session, default_bucket=default_bucket)


def image_uris() -> Any:
    from sagemaker.core import image_uris

    return image_uris


def boto_session_of(trainer: Any) -> Any:
    return None if v3_local_mode.is_used_by(trainer) else boto_session_of_job(_last_job(trainer))


def describe_last_job(trainer: Any) -> dict[str, Any]:
    job = _last_job(trainer)
    return dict(
        boto_session_of_job(job).client("sagemaker").describe_training_job(TrainingJobName=job.get_name())
    )


def last_job_name(trainer: Any) -> str:
    return str(_last_job(trainer).get_name())


def model_uri(trainer: Any) -> str:
    if v3_local_mode.is_used_by(trainer):
        return v3_local_mode.model_uri(trainer)
    job = describe_last_job(trainer)
    # A job that has failed names no model, though it has an output archive beside that place.
    folder = f"{job['OutputDataConfig']['S3OutputPath'].rstrip('/')}/{job['TrainingJobName']}/output"
    name = "model" if job["OutputDataConfig"].get("CompressionType") == "NONE" else "model.tar.gz"
    return str(job.get("ModelArtifacts", {}).get("S3ModelArtifacts") or f"{folder}/{name}")


def failed_job(error: BaseException, jobs: list[Job]) -> Job | None:
    """Most of this version's errors do not name the job, but have its kind and its FailureReason."""
    text, failed = str(error), [job for job in reversed(jobs) if job.failed and not job.parent]
    if type(error) is RuntimeError and text.startswith("Failed to run: ['docker', 'compose'"):
        return next((job for job in failed if not job.is_billed), None)
    if _is_from_sdk(error, "UnexpectedStatusException") or _is_from_sdk(error, "CapacityError"):
        return next((job for job in failed if f" {job.requested_name or job.name}: " in text), None)
    if not _is_from_sdk(error, "FailedStatusError"):
        return None
    of_kind = [job for job in failed if job.is_billed and f" for {job.resource.noun}. " in text]
    # If infrastructure errors have ended all trials, a tuning job's record has their reason and not its own.
    matching = [job for job in of_kind if job.reason and text.endswith(job.reason)]
    return next(iter(matching or [job for job in of_kind if job.resource.has_trials]), None)


def refuses_role(error: BaseException, *, is_local: bool) -> bool:
    # pydantic puts the SDK's ValueError into one of its own.
    is_absent = isinstance(error, ValueError) and "' does not exist. Create it first" in str(error)
    # The local backend allows a role everything, so there it is the SDK that is wrong to refuse one.
    return is_absent or (not is_local and _is_from_sdk(error, "RoleValidationError"))


def _is_from_sdk(error: BaseException, class_name: str) -> bool:
    return type(error).__name__ == class_name and type(error).__module__.startswith("sagemaker")


def _last_job(trainer: Any) -> Any:
    if v3_local_mode.is_used_by(trainer):
        raise AssertionError("The SDK's local mode records neither logs nor metrics. Use output_of()")
    job = getattr(trainer, "_latest_training_job", trainer)
    if job is None:
        raise AssertionError("The ModelTrainer has started no job. Call train() first")
    if not hasattr(job, "training_job_name"):
        raise TypeError(f"Expected an estimator, a ModelTrainer or a TrainingJob, not {type(job).__name__}")
    return job
