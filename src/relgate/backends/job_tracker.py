"""Finding, looking up and stopping jobs through SageMaker's API, which both backends serve."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable
from email.utils import parsedate_to_datetime
from typing import Any

from pytest_relgate._aws import infra_errors
from pytest_relgate._aws.infra_errors import InfraKind
from pytest_relgate._aws.job_policy import RUN_TAG, TOKEN_TAG
from pytest_relgate._process.unpatched import now
from pytest_relgate._protocol.events import WITHOUT_INSTANCES, Job, JobStatus, StopCause, pending_periods
from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from relgate.backends import job_imports, job_logs
from relgate.backends.client import AwsClient, ServerDied

ARRIVAL_SECONDS = 5  # For this long after a request, the service may not know its job yet.
_USUAL_STOP_SECONDS = RESOURCES[ResourceKind.TRAINING].stop_seconds
_CLOCK_ERROR_SECONDS = 2  # The header Date has only whole seconds.
_ENDING = (JobStatus.STOPPING, JobStatus.DELETING)
_NOT_TO_BE_ASKED = (JobStatus.REQUESTED, *_ENDING)  # It may be someone else's, or it is ending anyway.
_NO_SUCH_JOB = ("ValidationException", "ResourceNotFound")


class JobTracker:
    """Passes each change that it sees in a job to `record`, which usually writes it to a journal.

    Once `is_in_a_hurry` says so, it waits for no resource longer than a training job takes to stop.
    """

    def __init__(
        self,
        record: Callable[[Job], None],
        client: AwsClient,
        is_in_a_hurry: Callable[[], bool] = lambda: False,
    ) -> None:
        self._record = record
        self._client = client
        self._is_in_a_hurry = is_in_a_hurry

    def refresh(self, job: Job) -> Job:
        """Ask the service. An unconfirmed job stays Requested until it is known whose it is."""
        unconfirmed = job.status == JobStatus.REQUESTED
        try:
            description = self._call("Describe", job)
        except Exception as error:
            if infra_errors.error_code(error) not in _NO_SUCH_JOB or infra_errors.of_error(error, []):
                raise
            if not job.arn and now() - job.at < ARRIVAL_SECONDS and job.status not in _ENDING:
                return job
            return self._update(job, status=JobStatus.REFUSED if unconfirmed else JobStatus.DELETED)
        changes = job.changes_in(description)
        if unconfirmed and (undecided_or_refused := self._unless_ours(job, description, changes["arn"])):
            return undecided_or_refused
        if job.resource.has_trials and not job.ended and job.updated(**changes).ended:
            trials = self._record_trials(job, description)
            changes["ran"] = next((trial.ran for trial in trials if trial.ran), changes["ran"])
            if trials and all(map(infra_errors.of_job, trials)):
                last = trials[-1]
                changes.update(
                    status=JobStatus.FAILED, reason=last.reason, secondary_status=last.secondary_status
                )
        elif not job.ended:
            changes |= job_imports.read(self._client, job.updated(**changes), description)
        return self._update(job, **changes)

    def refresh_with_trials(self, job: Job) -> Job:
        """Also learn how long a running tuning job has waited for instances, which only its trials show."""
        job = self.refresh(job)
        if job.ended or not job.resource.has_trials:
            return job
        trials = [self._call("Describe", trial) for trial in self._trials(job)]
        statuses = {
            trial["SecondaryStatus"] for trial in trials if trial["TrainingJobStatus"] == "InProgress"
        }
        training = RESOURCES[ResourceKind.TRAINING]
        waited = _covered_seconds(period for trial in trials for period in pending_periods(trial, training))
        is_pending = statuses and statuses <= set(WITHOUT_INSTANCES)
        pending = max(job.pending, round(waited) - job.queued)
        return self._update(job, pending=pending, secondary_status="Pending" if is_pending else "")

    def stop(self, jobs: Iterable[Job], *, by: StopCause) -> list[Job]:
        """Stop the jobs and wait for their end. Return those that may still be running, with `stop_error`."""
        return JobTracker(self._record_if_possible, self._client, self._is_in_a_hurry)._stop_all(jobs, by)

    def add_log_tail(self, job: Job) -> None:
        """Keep the end of each host's log with the job, and of a failed job also the script's error."""
        tail, script_error = job_logs.read_tail(self._client, job)
        self._update(job, log_tail=tail, script_error=job.script_error or script_error)

    def _update(self, job: Job, **changes: Any) -> Job:
        changed = job.updated(**changes)
        if changed is not job:
            self._record(changed)
        return changed

    def _record_if_possible(self, job: Job) -> None:
        with contextlib.suppress(OSError):  # A full disk must not keep a job running.
            self._record(job)

    def _unless_ours(self, job: Job, description: Json, arn: str) -> Job | None:
        """Return None if the described job has our token, and otherwise what is to stay on record.

        Tags appear late. A job that has none, and is no older than our request, may therefore be ours.
        """
        was_refused = job.error_code == "ResourceInUse" and not job.unanswered
        can_be_ours = not was_refused and not _is_older(description, job.created)
        try:
            tags = self._client.tags(job.region, arn)
        except Exception:
            if can_be_ours:
                raise
            tags = {}
        if tags.get(TOKEN_TAG) == job.token:
            return None
        if can_be_ours and TOKEN_TAG not in tags:
            return job
        reason = "Another job has that name."
        return self._update(job, status=JobStatus.REFUSED, reason=reason, name_held_by=tags.get(RUN_TAG, ""))

    def _stop_all(self, jobs: Iterable[Job], by: StopCause) -> list[Job]:
        running: list[Job] = []
        for job in jobs:
            if job.is_billed and not job.ended:
                running.append(dataclasses.replace(job, stop_error=""))
            elif not job.ended:  # A job of the SDK's local mode ends with the test's own processes.
                self._update(job, status=JobStatus.STOPPED, stopped_by=by)
        running.sort(key=lambda job: list(RESOURCES).index(job.kind))
        left: list[Job] = []
        started, pause = time.monotonic(), 0.05
        while running:
            asked, running = running, []
            for job in asked:
                job, error = self._try_to_stop(job, by)
                if job.ended:
                    continue
                if time.monotonic() - started < self._patience(job, error):
                    running.append(job)
                else:
                    left.append(self._update(job, stop_error=str(error or _why_slow(job))))
            if running:
                time.sleep(pause)
                pause = min(pause * 1.5, 5)
        return left

    def _patience(self, job: Job, error: Exception | None) -> float:
        """Return for how many seconds it is worth trying to stop the job."""
        if error is None:
            return _USUAL_STOP_SECONDS if self._is_in_a_hurry() else job.resource.stop_seconds
        if infra_errors.is_about_credentials(infra_errors.root_code(error)):
            return 0
        # A policy that depends on tags denies calls until the tags have appeared.
        awaits_tags = job.status == JobStatus.REQUESTED and infra_errors.is_denied(error)
        is_transient = infra_errors.of_error(error, []) is InfraKind.TRANSIENT
        return _USUAL_STOP_SECONDS if is_transient or awaits_tags else 0

    def _try_to_stop(self, job: Job, by: StopCause) -> tuple[Job, Exception | None]:
        """Ask the job to stop unless it is ending. Return its state, and the error if a call failed."""
        try:
            try:
                job = self.refresh(job)
            except Exception:
                if job.status in _NOT_TO_BE_ASKED:
                    raise
            if job.ended or job.status in _NOT_TO_BE_ASKED:
                return job, None
            job = self._update(job, stopped_by=job.stopped_by or by)
            try:
                self._call(job.resource.stop_verb, job)
            except Exception as error:
                # With this error, it has ended or is still being created.
                if infra_errors.error_code(error) != "ValidationException":
                    raise
            return self.refresh(job), None
        except ServerDied:
            return self._update(job, status=job.stopped_status, stopped_by=StopCause.INTERRUPT), None
        except Exception as error:
            return job, error

    def _trials(self, tuning: Job) -> list[Job]:
        listing = "ListTrainingJobsForHyperParameterTuningJob", "TrainingJobSummaries"
        summaries = self._client.pages(
            "sagemaker", tuning.region, *listing, HyperParameterTuningJobName=tuning.name
        )
        kind, region = ResourceKind.TRAINING, tuning.region
        return [
            Job(tuning.attempt, kind, name, region, parent=tuning.name, fixture=tuning.fixture)
            for name in (summary["TrainingJobName"] for summary in summaries)
        ]

    def _record_trials(self, tuning: Job, description: Json) -> list[Job]:
        config = description.get("HyperParameterTuningJobConfig", {})
        tuner_stops_trials = (
            description["HyperParameterTuningJobStatus"] == JobStatus.STOPPED
            or config.get("TrainingJobEarlyStoppingType") == "Auto"
            or config.get("Strategy") == "Hyperband"
            or "TuningJobCompletionCriteria" in config
        )
        trials = []
        for trial in self._trials(tuning):
            found = self._call("Describe", trial)
            stopped = found["TrainingJobStatus"] in (JobStatus.STOPPING, JobStatus.STOPPED)
            trial = dataclasses.replace(
                trial,
                image=trial.resource.image(found),
                instances=trial.resource.instances(found),
                created=found["CreationTime"].timestamp(),
                stopped_by=StopCause.TUNER if stopped and tuner_stops_trials else StopCause.NONE,
                records_imports=tuning.records_imports,
                why_unobserved=tuning.why_unobserved,
            )
            changes = trial.changes_in(found)
            changes |= job_imports.read(self._client, trial.updated(**changes), found)
            trials.append(self._update(trial, **changes))
        return trials

    def _call(self, verb: str, job: Job) -> Json:
        resource = job.resource
        return self._client.call(
            "sagemaker", job.region, verb + resource.noun, **{resource.name_key: job.name}
        )


def _is_older(description: Json, requested: float) -> bool:
    """Return whether the described job was created before that time. The service's clock may differ."""
    date = description.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date", "").split("GMT")[0]
    if "CreationTime" not in description:
        return False
    ahead = parsedate_to_datetime(f"{date}GMT").timestamp() - now() if date else 0
    return bool(description["CreationTime"].timestamp() - ahead < requested - _CLOCK_ERROR_SECONDS)


def _covered_seconds(periods: Iterable[tuple[float, float]]) -> float:
    """Return the length of the time that at least one of the periods covers."""
    total = reached = 0.0
    for start, end in sorted(periods):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _why_slow(job: Job) -> str:
    if job.status == JobStatus.REQUESTED:
        return "a job of that name exists, but it has no tags yet to show whether it is this run's"
    return f"its status is still {job.status}"
