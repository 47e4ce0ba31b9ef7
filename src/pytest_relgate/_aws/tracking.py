"""Looking up and stopping the jobs of a journal."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from typing import Any, Callable, Iterable

from pytest_relgate._aws import infra_errors, resources
from pytest_relgate._aws.client import AwsClient
from pytest_relgate._aws.job_policy import TOKEN_TAG
from pytest_relgate._aws.resources import KINDS, Json
from pytest_relgate._process.unpatched import now, real
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.runtime import QUEUED_HEADER, RAN_HEADER

LOG_GROUP = "/aws/sagemaker/TrainingJobs"
_TAIL_LINES = 40
_STOP_PATIENCE = 180  # SageMaker gives a job 120 seconds between SIGTERM and SIGKILL
_NOT_STARTED = ("Starting", "Pending")
_ENDING = ("Stopping", "Deleting")
_NO_SUCH_JOB = ("ValidationException", "ResourceNotFound")


class JobTracker:
    def __init__(self, record: Callable[[Job], None], service: AwsClient) -> None:
        self._record = record
        self._service = service

    def update(self, job: Job, **changes: Any) -> Job:
        return record_changes(self._record, job, changes)

    def observe(self, job: Job, description: Json) -> Job:
        changes = changes_in(job, description)
        if job.kind == "tuning" and not job.ended and dataclasses.replace(job, **changes).ended:
            trials = self._record_trials(job, description)
            changes["ran"] = next((trial.ran for trial in trials if trial.ran), changes["ran"])
            if trials and all(infra_errors.of_job(trial) is not None for trial in trials):
                changes.update(status="Failed", reason=trials[-1].reason)
        return self.update(job, **changes)

    def describe(self, job: Job) -> Json:
        return self._ask("Describe", job)

    def refresh(self, job: Job) -> Job:
        """Ask the service. Where no reply confirmed the request, the job is ours only if it has our token."""
        unconfirmed = job.status == "Requested"
        try:
            description = self.describe(job)
        except Exception as error:
            if infra_errors.error_code(error) in _NO_SUCH_JOB:
                return self.update(job, status="Refused" if unconfirmed else "Deleted")
            raise
        if (
            unconfirmed
            and self._service.tags(job.region, description[f"{KINDS[job.kind].noun}Arn"]).get(TOKEN_TAG)
            != job.token
        ):
            return self.update(job, status="Refused", reason="Someone else's job has that name.")
        return self.observe(job, description)

    def stop(self, jobs: Iterable[Job], *, by: str) -> list[Job]:
        """Stop the jobs and wait for their end. Return those that may still be running, with the cause."""
        return JobTracker(self._record_if_possible, self._service)._stop_all(jobs, by)

    def _record_if_possible(self, job: Job) -> None:
        with contextlib.suppress(OSError):  # a full disk must not keep a job running
            self._record(job)

    def _stop_all(self, jobs: Iterable[Job], by: str) -> list[Job]:
        deadline, pause = time.monotonic() + _STOP_PATIENCE, 0.05
        left = [job for job in jobs if not job.ended and job.kind in KINDS]
        left.sort(key=lambda job: list(KINDS).index(job.kind))
        lost: list[Job] = []
        while left and time.monotonic() < deadline:
            asked, left = left, []
            for job in asked:
                try:
                    job = self._stop_one(job, by)
                except Exception as error:
                    throttled = infra_errors.is_transient(infra_errors.error_code(error), "")
                    (left if throttled else lost).append(dataclasses.replace(job, reason=str(error)))
                else:
                    left += [] if job.ended else [job]
            if left:
                time.sleep(pause)
                pause = min(pause * 1.5, 5)
        return lost + left

    def is_pending(self, job: Job) -> bool:
        if job.kind != "tuning":
            return job.secondary_status in _NOT_STARTED
        statuses = [self.describe(trial)["SecondaryStatus"] for trial in self._trials(job)]
        return any(each in _NOT_STARTED for each in statuses) and all(
            each in (*_NOT_STARTED, "Completed") for each in statuses
        )

    def add_log_tail(self, job: Job) -> None:
        """Keep the end of each host's log with the job, if the logs can be read."""
        try:
            where = {"logGroupName": LOG_GROUP, "logStreamNamePrefix": f"{job.name}/"}
            streams = self._service.call("logs", job.region, "DescribeLogStreams", **where)["logStreams"]
            tails = [self._tail(job.region, stream["logStreamName"]) for stream in streams]
        except Exception as error:
            tails = [f"The log could not be read: {error}"]
        self.update(job, log_tail="\n".join(tails))

    def _tail(self, region: str, stream: str) -> str:
        reply = self._service.call(
            "logs", region, "GetLogEvents", logGroupName=LOG_GROUP, logStreamName=stream, limit=_TAIL_LINES
        )
        return "\n".join([f"--- {stream} ---", *(event["message"] for event in reply["events"])])

    def _trials(self, tuning: Job) -> list[Job]:
        listing = "ListTrainingJobsForHyperParameterTuningJob", "TrainingJobSummaries"
        summaries = self._service.pages(
            "sagemaker", tuning.region, *listing, HyperParameterTuningJobName=tuning.name
        )
        return [
            Job(tuning.attempt, "training", name, tuning.region, parent=tuning.name, fixture=tuning.fixture)
            for name in (summary["TrainingJobName"] for summary in summaries)
        ]

    def _record_trials(self, tuning: Job, description: Json) -> list[Job]:
        config = description.get("HyperParameterTuningJobConfig", {})
        may_stop = (
            description["HyperParameterTuningJobStatus"] == "Stopped"
            or config.get("TrainingJobEarlyStoppingType") == "Auto"
        )
        may_stop = (
            may_stop or config.get("Strategy") == "Hyperband" or "TuningJobCompletionCriteria" in config
        )
        trials = []
        for trial in self._trials(tuning):
            found = self.describe(trial)
            stopped = may_stop and found["TrainingJobStatus"] in ("Stopping", "Stopped")
            trial = dataclasses.replace(
                trial,
                image=resources.image("training", found),
                instances=resources.instances("training", found),
                created=found["CreationTime"].timestamp(),
                stopped_by="tuner" if stopped else "",
            )
            trials.append(self.update(trial, **changes_in(trial, found)))
        return trials

    def _stop_one(self, job: Job, by: str) -> Job:
        try:
            job = self.refresh(job)
        except Exception:
            if job.status in ("Requested", *_ENDING):  # it may be someone else's, or needs no stopping
                raise
        if job.ended or job.status in _ENDING:
            return job
        job = self.update(job, stopped_by=job.stopped_by or by)
        try:
            self._ask(KINDS[job.kind].stop_verb, job)
        except Exception as error:
            if infra_errors.error_code(error) != "ValidationException":  # it has ended, or is being created
                raise
        return self.refresh(job)

    def _ask(self, verb: str, job: Job) -> Json:
        kind = KINDS[job.kind]
        return self._service.call("sagemaker", job.region, verb + kind.noun, **{kind.name_key: job.name})


def record_changes(record: Callable[[Job], None], job: Job, changes: Json) -> Job:
    """Return the changed job, and record it if it differs."""
    changed = dataclasses.replace(job, **changes)
    if changed == job:
        return job
    changed = dataclasses.replace(changed, at=now())
    record(changed)
    return changed


def changes_in(job: Job, description: Json) -> Json:
    """Return the job's fields as the reply to a Describe request has them."""
    headers = description.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return {
        "status": description.get(f"{KINDS[job.kind].noun}Status", job.status),
        "arn": description.get(f"{KINDS[job.kind].noun}Arn", job.arn),
        "secondary_status": description.get("SecondaryStatus", ""),
        "reason": description.get("FailureReason", ""),
        "objectives": description.get("ObjectiveStatusCounters", {}).get("Succeeded", 0),
        "billable_seconds": description.get("BillableTimeInSeconds", 0),
        "ran": real.from_json(headers[RAN_HEADER]) if RAN_HEADER in headers else job.ran,
        "queued": math.ceil(float(headers.get(QUEUED_HEADER, 0))),
    }
