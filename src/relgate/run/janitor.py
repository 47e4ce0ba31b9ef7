"""Stopping the jobs that a shard's own clean-up did not get to."""

import contextlib
from collections.abc import Iterable

from pytest_relgate._aws.client import AwsClient
from pytest_relgate._aws.tracking import JobTracker
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.history import Attempt
from pytest_relgate._protocol.journal import Journal


def stop_jobs(journal: Journal, attempts: Iterable[Attempt], *, by: str) -> list[Job]:
    """Stop the jobs of attempts whose process is gone. Return those that may still be running."""
    ledger = JobTracker(journal.write, AwsClient())
    jobs = [job for attempt in attempts for job in attempt.jobs.values() if not job.ended]
    for job in jobs:
        if job.kind == "local":  # the SDK's local mode runs within the test's own processes
            with contextlib.suppress(OSError):
                ledger.update(job, status="Stopped", stopped_by=by)
    return ledger.stop(jobs, by=by)
