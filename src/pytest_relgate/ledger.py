"""Looking up and stopping the jobs of a journal. The plugin and the driver's janitor share this."""

from __future__ import annotations

import dataclasses
import json
import threading
import time
from typing import Any, NamedTuple

from pytest_relgate import trouble
from pytest_relgate.journal import Journal
from pytest_relgate.records import Job
from pytest_relgate.runtime import RAN_HEADER

LOG_GROUP = "/aws/sagemaker/TrainingJobs"
_TAIL_LINES = 40
_STOP_PATIENCE = 180  # SageMaker gives a job 120 seconds between SIGTERM and SIGKILL


class Kind(NamedTuple):
    """How SageMaker's operations spell one kind of job."""

    noun: str

    @property
    def name_key(self) -> str:
        return f"{self.noun}Name"


KINDS = {"training": Kind("TrainingJob"), "tuning": Kind("HyperParameterTuningJob")}

own_call = threading.local()  # `active` while the gate itself, not the test, talks to AWS


class Ledger:
    def __init__(self, journal: Journal, **client_arguments: str) -> None:
        self._journal = journal
        self._client_arguments = client_arguments
        self._clients: dict[tuple[str, str], Any] = {}

    def update(self, job: Job, **changes: Any) -> Job:
        """Journal the changes, if they are any."""
        changed = dataclasses.replace(job, **changes)
        if changed == job:
            return job
        changed = dataclasses.replace(changed, at=time.time())
        self._journal.write(changed)
        return changed

    def observe(self, job: Job, description: dict[str, Any]) -> Job:
        ran = description.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get(RAN_HEADER)
        return self.update(
            job,
            status=description.get(f"{KINDS[job.kind].noun}Status", job.status),
            secondary_status=description.get("SecondaryStatus", ""),
            reason=description.get("FailureReason", ""),
            objectives=description.get("ObjectiveStatusCounters", {}).get("Succeeded", 0),
            billable_seconds=description.get("BillableTimeInSeconds", 0),
            ran=json.loads(ran) if ran else job.ran,
        )

    def refresh(self, job: Job) -> Job:
        """Ask the service. A job that it does not know was never created."""
        try:
            return self.observe(job, self._ask("Describe", job))
        except Exception as error:
            if trouble.error_code(error) in ("ValidationException", "ResourceNotFound"):
                return self.update(job, status="Refused" if job.status == "Requested" else "Deleted")
            raise

    def stop(self, jobs: list[Job], *, by: str) -> list[Job]:
        """Stop the jobs and wait for their end. Return those that may still be running."""
        deadline, pause = time.monotonic() + _STOP_PATIENCE, 0.05
        left = sorted(
            (job for job in jobs if not job.ended and job.kind in KINDS), key=lambda job: job.kind != "tuning"
        )
        lost = []
        while left and time.monotonic() < deadline:
            asked, left = left, []
            for job in asked:
                try:
                    job = self._stop_one(job, by)
                except Exception as error:
                    lost.append(dataclasses.replace(job, reason=str(error)))
                else:
                    left += [] if job.ended else [job]
            if left:
                time.sleep(pause)
                pause = min(pause * 1.5, 5)
        return lost + left

    def add_log_tail(self, job: Job) -> None:
        """Keep the end of each host's log with the job, if the logs can be read."""
        try:
            streams = self._call(
                "logs",
                job.region,
                "DescribeLogStreams",
                logGroupName=LOG_GROUP,
                logStreamNamePrefix=f"{job.name}/",
            )
            tails = [self._tail(job.region, stream["logStreamName"]) for stream in streams["logStreams"]]
        except Exception as error:
            tails = [f"The log could not be read: {error}"]
        self.update(job, log_tail="\n".join(tails))

    def _tail(self, region: str, stream: str) -> str:
        reply = self._call(
            "logs", region, "GetLogEvents", logGroupName=LOG_GROUP, logStreamName=stream, limit=_TAIL_LINES
        )
        return "\n".join([f"--- {stream} ---", *(event["message"] for event in reply["events"])])

    def _stop_one(self, job: Job, by: str) -> Job:
        job = self.refresh(job)
        if job.status != "InProgress":
            return job
        job = self.update(job, stopped_by=job.stopped_by or by)
        try:
            self._ask("Stop", job)
        except Exception as error:
            if trouble.error_code(error) != "ValidationException":  # it has just ended by itself
                raise
        return self.refresh(job)

    def _ask(self, verb: str, job: Job) -> dict[str, Any]:
        kind = KINDS[job.kind]
        return self._call("sagemaker", job.region, verb + kind.noun, **{kind.name_key: job.name})

    def _call(self, service: str, region: str, operation: str, **parameters: Any) -> dict[str, Any]:
        import botocore.config
        import botocore.session

        if (service, region) not in self._clients:
            config = botocore.config.Config(retries={"mode": "standard", "max_attempts": 8})
            self._clients[service, region] = botocore.session.get_session().create_client(
                service, region, config=config, **self._client_arguments
            )
        own_call.active = True
        try:
            reply: dict[str, Any] = self._clients[service, region]._make_api_call(operation, parameters)
        finally:
            own_call.active = False
        return reply
