"""The metrics of one attempt at a test: what it has recorded, and what its jobs have reported."""

import functools
import math
import re
from collections import defaultdict

from pytest_relgate._protocol.events import Job, JobStatus
from pytest_relgate._protocol.history import Attempt
from pytest_relgate._protocol.metrics import OF_MACHINE, Metrics

_NUMBER = re.compile(r" #\d+$")


def of_attempt(attempt: Attempt) -> Metrics:
    """Return the metrics by name. A recorded value takes the place of the jobs' values of that name.

    If several jobs give a metric, the highest has its name, the next is "NAME #2", and so on. That order
    holds even if the jobs start in another order next time.
    """
    events = [
        event for owner in (*attempt.fixture_metrics.values(), attempt.metrics) for event in owner.values()
    ]
    recorded = {event.name: event.number for event in sorted(events, key=lambda event: event.at)}
    of_jobs: defaultdict[str, list[float | None]] = defaultdict(list)
    for job in _measured_jobs(attempt):
        for name, value in of_job(job).items():
            if name not in recorded:
                of_jobs[name].append(value)
    numbered = {}
    for name, values in of_jobs.items():
        values.sort(key=lambda value: math.inf if value is None else value, reverse=True)
        for number, value in enumerate(values, 1):
            numbered[f"{name} #{number}" if number > 1 else name] = value
    return recorded | numbered


def of_job(job: Job) -> Metrics:
    if job.is_billed and job.resource.has_trials:  # What it knows of its hosts is that of some trial.
        return job.metrics
    return {**job.metrics, **dict.fromkeys(job.ran.get("not_finite", [])), **job.ran.get("usage", {})}


def machine_of(attempt: Attempt) -> str:
    """Return the processor that the attempt's jobs ran on here, or their instance types on AWS."""
    jobs = _measured_jobs(attempt)
    local = {job.ran["cpu"] for job in jobs if "cpu" in job.ran}
    return ", ".join(sorted(local | {name for job in jobs if not job.ran for name in job.instances}))


def without_number(name: str) -> str:
    return _NUMBER.sub("", name)


@functools.cache
def depends_on_machine(name: str) -> bool:
    return without_number(name) in OF_MACHINE


def _measured_jobs(attempt: Attempt) -> list[Job]:
    """The figures of a job that was cut short, or whose settings a tuner chose, would not repeat."""
    return [job for job in attempt.used_jobs() if job.status == JobStatus.COMPLETED and not job.parent]
