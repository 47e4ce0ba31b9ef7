"""Finding, looking up and stopping jobs through SageMaker's API, which both backends serve."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from pytest_relgate._aws import infra_errors
from pytest_relgate._aws.infra_errors import InfraKind
from pytest_relgate._aws.job_policy import RUN_TAG, SHARD_TAG, TOKEN_TAG
from pytest_relgate._protocol.events import Job, JobStatus, StopCause
from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from relgate.backends import job_imports, script_errors
from relgate.backends.client import AwsClient, ServerDied

_TAIL_LINES = 40
_SEARCHED_LINES = 1000  # A script's error may be followed by long reports of the programs that started it.
_STOP_TIMEOUT_SECONDS = 180  # SageMaker gives a job 120 seconds between SIGTERM and SIGKILL.
_NOT_STARTED = ("Starting", "Pending")
_ENDING = (JobStatus.STOPPING, JobStatus.DELETING)
_NO_SUCH_JOB = ("ValidationException", "ResourceNotFound")


class JobTracker:
    """Passes each change that it sees in a job to `record`, which usually writes it to a journal."""

    def __init__(self, record: Callable[[Job], None], client: AwsClient) -> None:
        self._record = record
        self._client = client

    def refresh(self, job: Job) -> Job:
        """Ask the service. If no reply confirmed the request, the job is ours only if it has our token."""
        unconfirmed = job.status == JobStatus.REQUESTED
        try:
            description = self._call("Describe", job)
        except Exception as error:
            if infra_errors.error_code(error) in _NO_SUCH_JOB:
                return self._update(job, status=JobStatus.REFUSED if unconfirmed else JobStatus.DELETED)
            raise
        changes = job.changes_in(description)
        if unconfirmed and self._client.tags(job.region, changes["arn"]).get(TOKEN_TAG) != job.token:
            return self._update(job, status=JobStatus.REFUSED, reason="Someone else's job has that name.")
        if job.resource.has_trials and not job.ended and job.updated(**changes).ended:
            trials = self._record_trials(job, description)
            changes["ran"] = next((trial.ran for trial in trials if trial.ran), changes["ran"])
            if trials and all(map(infra_errors.of_job, trials)):
                changes.update(status=JobStatus.FAILED, reason=trials[-1].reason)
        elif not job.ended:
            changes |= job_imports.read(self._client, job.updated(**changes), description)
        return self._update(job, **changes)

    def stop(self, jobs: Iterable[Job], *, by: StopCause) -> list[Job]:
        """Stop the jobs and wait for their end. Return those that may still be running, with the cause."""
        return JobTracker(self._record_if_possible, self._client)._stop_all(jobs, by)

    def is_pending(self, job: Job) -> bool:
        """Return whether the job is still waiting for its instances."""
        if not job.is_billed or not job.resource.has_trials:
            return job.secondary_status in _NOT_STARTED
        statuses = {self._call("Describe", trial)["SecondaryStatus"] for trial in self._trials(job)}
        return not statuses.isdisjoint(_NOT_STARTED) and statuses <= {*_NOT_STARTED, "Completed"}

    def add_log_tail(self, job: Job) -> None:
        """Keep the end of each host's log with the job, or else why the logs cannot be read.

        Of a failed job, also keep the script's error. The earliest counts, since one host's ends the others.
        """
        group, lines, errors = {"logGroupName": job.resource.log_group}, [], []
        try:
            listed = self._client.call(
                "logs", job.region, "DescribeLogStreams", **group, logStreamNamePrefix=f"{job.name}/"
            )
            for stream in (stream["logStreamName"] for stream in listed["logStreams"]):
                events = self._client.call(
                    "logs", job.region, "GetLogEvents", **group, logStreamName=stream, limit=_SEARCHED_LINES
                )["events"]
                log = [event["message"] for event in events]
                lines += [f"--- {stream} ---", *log[-_TAIL_LINES:]]
                if job.status == JobStatus.FAILED and (found := script_errors.find(log)):
                    errors.append((events[found.position]["timestamp"], found.text))
        except Exception as error:
            lines = [f"The log could not be read: {error}"]
        self._update(job, log_tail="\n".join(lines), script_error=min(errors)[1] if errors else "")

    def find_by_tags(
        self, run_id: str, region: str, kind: ResourceKind, *, since: datetime
    ) -> Iterator[tuple[Job, str]]:
        """Yield each job of the run that has not ended, with the name of the shard that started it.

        This lists all jobs and reads their tags, because Search can lag and a status filter hides pages.
        """
        noun, key = RESOURCES[kind].noun, RESOURCES[kind].list_key
        listed = self._client.pages(
            "sagemaker", region, f"List{noun}s", key, CreationTimeAfter=since, MaxResults=100
        )
        for summary in listed:
            status = JobStatus.normalize(summary[f"{noun}Status"])
            job = Job("", kind, summary[f"{noun}Name"], region, status=status)
            if not job.ended:
                tags = self._client.tags(region, summary[f"{noun}Arn"])
                if tags.get(RUN_TAG) == run_id:
                    yield job, tags.get(SHARD_TAG, "")

    def _update(self, job: Job, **changes: Any) -> Job:
        changed = job.updated(**changes)
        if changed is not job:
            self._record(changed)
        return changed

    def _record_if_possible(self, job: Job) -> None:
        with contextlib.suppress(OSError):  # A full disk must not keep a job running.
            self._record(job)

    def _stop_all(self, jobs: Iterable[Job], by: StopCause) -> list[Job]:
        running: list[Job] = []
        for job in jobs:
            if job.is_billed and not job.ended:
                running.append(job)
            elif not job.ended:  # A job of the SDK's local mode ends with the test's own processes.
                self._update(job, status=JobStatus.STOPPED, stopped_by=by)
        running.sort(key=lambda job: list(RESOURCES).index(job.kind))
        unstoppable: list[Job] = []
        deadline, pause = time.monotonic() + _STOP_TIMEOUT_SECONDS, 0.05
        while running and time.monotonic() < deadline:
            asked, running = running, []
            for job in asked:
                try:
                    job = self._stop_one(job, by)
                except ServerDied:
                    self._update(job, status=JobStatus.STOPPED, stopped_by=StopCause.INTERRUPT)
                except Exception as error:
                    transient = infra_errors.of_code(infra_errors.error_code(error)) is InfraKind.TRANSIENT
                    job = dataclasses.replace(job, reason=str(error))
                    (running if transient else unstoppable).append(job)
                else:
                    running += [] if job.ended else [job]
            if running:
                time.sleep(pause)
                pause = min(pause * 1.5, 5)
        return unstoppable + running

    def _stop_one(self, job: Job, by: StopCause) -> Job:
        try:
            job = self.refresh(job)
        except Exception:
            if job.status in (JobStatus.REQUESTED, *_ENDING):  # It may be someone else's, or ending anyway.
                raise
        if job.ended or job.status in _ENDING:
            return job
        job = self._update(job, stopped_by=job.stopped_by or by)
        try:
            self._call(job.resource.stop_verb, job)
        except Exception as error:
            if infra_errors.error_code(error) != "ValidationException":  # It has ended, or is being created.
                raise
        return self.refresh(job)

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
