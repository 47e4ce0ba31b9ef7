"""Stopping the jobs of processes that are gone."""

import contextlib
from collections.abc import Iterable

from pytest_relgate._aws.client import AwsClient
from pytest_relgate._aws.tracking import JobTracker
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.journal import Journal


def stop_jobs(journal: Journal, jobs: Iterable[Job], *, by: str) -> list[Job]:
    """Stop those of the jobs that have not ended, and return those that may still be running."""
    tracker = JobTracker(journal.write, AwsClient())
    running = [job for job in jobs if not job.ended]
    for job in running:
        if job.kind == "local":  # The SDK's local mode runs within the test's own processes.
            with contextlib.suppress(OSError):
                tracker.update(job, status="Stopped", stopped_by=by)
    return tracker.stop(running, by=by)
