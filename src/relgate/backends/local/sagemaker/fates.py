"""What becomes of a training job that a fault has struck."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from relgate.backends.local.errors import ApiError
from relgate.backends.local.faults import Fault
from relgate.backends.local.training.job import TrainingJob

_POLL_SECONDS = 0.05
_FAILURES = {
    "no-capacity": "CapacityError: Unable to provision requested ML compute capacity. "
    "Please retry using a different ML instance type.",
    "internal-error": "InternalServerError: We encountered an internal error. Please try again.",
}


def suffer(job: TrainingJob, fault: Fault, start: Callable[[TrainingJob], None]) -> None:
    """See the job to its end, or to `start`. This takes as long as the fault lasts."""
    if fault.kind == "stopped-from-outside":
        _stop_from_outside(job, fault.seconds, start)
        return
    if fault.kind != "internal-error":
        job.move("Pending", "Training job waiting for capacity", queued=False)
    forever = fault.kind == "pending" and fault.seconds is None
    deadline = time.monotonic() + (math.inf if forever else fault.seconds or 0)
    while not job.stop_reason and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if job.stop_reason:
        job.end()
    elif fault.kind == "pending":
        start(job)
    else:
        job.end(_FAILURES[fault.kind])


def _stop_from_outside(job: TrainingJob, seconds: float | None, start: Callable[[TrainingJob], None]) -> None:
    if seconds is None:
        job.stop()
        job.end()
        return
    start(job)
    while job.describe()["SecondaryStatus"] != "Training" and not job.ended.wait(_POLL_SECONDS):
        pass
    job.ended.wait(seconds)
    with suppress(ApiError):  # it ended first
        job.stop()
