"""The interface that each version of the SageMaker SDK is used through."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from pytest_relgate._protocol.events import Job


class SdkAdapter(Protocol):
    """The modules `v2` and `v3` implement this."""

    def patch(self) -> None:
        """Have the SDK's modules patched when they are imported."""

    def session(self, boto_session: Any, default_bucket: str | None) -> Any:
        """Return the SDK's Session."""

    def local_session(self, boto_session: Any, default_bucket: str | None) -> Any:
        """Return the SDK's LocalSession."""

    def image_uris(self) -> Any:
        """Return the SDK's module that names AWS's images."""

    def boto_session_of(self, trainer: Any) -> Any:
        """Return the session that reaches the last job of an estimator, a ModelTrainer or a TrainingJob."""

    def describe_last_job(self, trainer: Any) -> dict[str, Any]:
        """Return the reply to DescribeTrainingJob."""

    def last_job_name(self, trainer: Any) -> str:
        """Return the job's name, or raise AssertionError if there is no job."""

    def model_uri(self, trainer: Any) -> str:
        """Return where the job's model is, or would be if the job had not failed."""

    def failed_job(self, error: BaseException, jobs: list[Job]) -> Job | None:
        """Return the job whose failure the SDK reports with this error, or None if it is another error."""

    def refuses_role(self, error: BaseException, *, is_local: bool) -> bool:
        """Return whether the SDK has found that the account has no role that a job can run as."""
