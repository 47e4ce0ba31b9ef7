"""Injects faults: decides when each one triggers, and gives the answer that SageMaker would."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from pytest_relgate._protocol import quotas
from pytest_relgate._protocol.resources import Json
from relgate.backends.local.errors import ApiError
from relgate.backends.local.faults import Fault, FaultKind
from relgate.backends.local.hosts.base import POLL_SECONDS
from relgate.backends.local.jobs.base import HostedJob
from relgate.backends.local.jobs.endpoint import Endpoint
from relgate.backends.local.jobs.training import SecondaryStatus, TrainingJob

_INTERNAL_ERROR = "We encountered an internal error. Please try again."
_CALL_ERRORS: dict[str, tuple[str, str]] = {
    FaultKind.EXPIRED_CREDENTIALS: (
        "ExpiredTokenException",
        "The security token included in the request is expired",
    ),
    FaultKind.THROTTLING: ("ThrottlingException", "Rate exceeded"),
    FaultKind.INTERNAL_ERROR: ("InternalFailure", _INTERNAL_ERROR),
}
_JOB_FAILURES: dict[str, str] = {
    FaultKind.NO_CAPACITY: "CapacityError: Unable to provision requested ML compute capacity. "
    "Please retry using a different ML instance type.",
    FaultKind.INTERNAL_ERROR: f"InternalServerError: {_INTERNAL_ERROR}",
}
_NO_CAPACITY_FOR_ENDPOINT = (
    "Unable to provision requested ML compute capacity due to InsufficientInstanceCapacity error. "
    "Please retry using a different ML instance type or after some time."
)
_LIMIT_FAULTS = (FaultKind.TYPE_NOT_OFFERED, FaultKind.QUOTA_ZERO, FaultKind.QUOTA_IN_USE)
_logger = logging.getLogger(__name__)


class FaultInjector:
    """Counts the calls and jobs that match each fault. `types` and `requested` hold instance types."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self._faults = faults
        self._match_counts = [0] * len(faults)
        self._lock = threading.Lock()

    def check_call(self, operation: str, region: str, types: Collection[str]) -> None:
        """Raise ApiError if a fault refuses the call, whatever it asks for."""
        if fault := self._trigger(_CALL_ERRORS, region, types, operation=operation):
            code, message = _CALL_ERRORS[fault.kind]
            raise ApiError(message, code=code, status=fault.http or 400)

    def check_creation(self, request: Json, region: str, requested: Mapping[str, int]) -> None:
        """Raise ApiError if a fault refuses to create a job with these instances."""
        uses_profiler = "ProfilerConfig" in request and not request["ProfilerConfig"].get("DisableProfiler")
        uses_debugger = uses_profiler or "DebugHookConfig" in request
        if uses_debugger and self._trigger([FaultKind.DEBUGGER_CLOSED], region, requested):
            raise ApiError("SageMaker Debugger is in maintenance mode and is not available to new customers.")
        if requested and (fault := self._trigger(_LIMIT_FAULTS, region, requested)):
            instance_type = fault.type or next(iter(requested))
            if fault.kind == FaultKind.TYPE_NOT_OFFERED:
                raise ApiError(
                    f"The requested resource training-job/{instance_type} is not available in this region",
                    code="ResourceLimitExceeded",
                )
            count, quota = requested[instance_type], self.quotas(region).get(instance_type, 0)
            limit = 0 if fault.kind == FaultKind.QUOTA_ZERO else max(count, quota)
            raise _quota_error(instance_type, limit=limit, used=limit, requested=count)

    def check_quotas(self, region: str, requested: Mapping[str, int], used: Counter[str]) -> None:
        """Raise ApiError if the requested instances and those in use together exceed a quota."""
        for name, limit in self.quotas(region).items():
            if name in requested and used[name] + requested[name] > limit:
                raise _quota_error(name, limit=limit, used=used[name], requested=requested[name])

    def quotas(self, region: str) -> dict[str, int]:
        """Return the quotas by name. A quota for this region overrides one for all regions."""
        return {
            fault.type: fault.limit
            for fault in sorted(self._faults, key=lambda fault: fault.region)
            if fault.limit is not None and fault.region in ("", region)
        }

    def accepts_debugger(self, region: str) -> bool:
        closed = (fault for fault in self._faults if fault.kind == FaultKind.DEBUGGER_CLOSED)
        return all(fault.region not in ("", region) for fault in closed)

    def job_fault(self, job: HostedJob, types: Collection[str]) -> Fault | None:
        """Return the fault that a new job or endpoint must run with, if any."""
        only_for_jobs = (
            [] if isinstance(job, Endpoint) else [FaultKind.PENDING, FaultKind.STOPPED_FROM_OUTSIDE]
        )
        return self._trigger([*_JOB_FAILURES, *only_for_jobs], job.region, types)

    def interruptions(self, region: str, types: Collection[str]) -> Iterator[float]:
        """Yield, for each start of a spot job's hosts, after how many seconds they are interrupted.

        A fault with no `times` interrupts each job once, since otherwise no job would ever end.
        """
        while fault := self._trigger([FaultKind.SPOT_INTERRUPTION], region, types):
            yield fault.seconds or 0
            if fault.times is None:
                return

    def loses_reply(self, region: str, types: Collection[str]) -> bool:
        return self._trigger([FaultKind.LOST_REPLY], region, types) is not None

    def _trigger(
        self, candidates: Collection[str], region: str, types: Collection[str], *, operation: str = ""
    ) -> Fault | None:
        """Return the first due fault whose kind is a candidate. Later faults do not count this match."""
        with self._lock:
            for index, fault in enumerate(self._faults):
                if fault.kind in candidates and _matches(fault, region, types, operation):
                    self._match_counts[index] += 1
                    turn = self._match_counts[index] - fault.after
                    if turn > 0 and (fault.times is None or turn <= fault.times):
                        _logger.info("Injected the fault %s in %s.", fault.kind, region)
                        return fault
        return None


def _matches(fault: Fault, region: str, types: Collection[str], operation: str) -> bool:
    if fault.kind == FaultKind.INTERNAL_ERROR and bool(fault.http) != bool(operation):
        return False  # With http=500 this fault applies to calls, and without it to jobs.
    return fault.region in ("", region) and fault.operation in ("", operation) and fault.type in ("", *types)


def _quota_error(quota: str, *, limit: int, used: int, requested: int) -> ApiError:
    return ApiError(
        f"The account-level service limit '{quotas.aws_name(quota)}' is {limit} Instances, "
        f"with current utilization of {used} Instances and a request delta of {requested} Instances. "
        "Please use AWS Service Quotas to request an increase for this quota.",
        code="ResourceLimitExceeded",
    )


def run_with_fault(job: HostedJob, fault: Fault, start: Callable[[], None]) -> None:
    """Delay, fail or stop the job as the fault describes. This blocks for as long as the fault lasts."""
    if fault.kind == FaultKind.STOPPED_FROM_OUTSIDE:
        _stop_from_outside(job, fault.seconds, start)
        return
    if fault.kind != FaultKind.INTERNAL_ERROR:
        job.set_pending(f"{job.label.capitalize()} waiting for capacity", queued=False)
    seconds = math.inf if fault.kind == FaultKind.PENDING and fault.seconds is None else fault.seconds or 0
    if (
        isinstance(job, TrainingJob)
        and job.wait_time_left < seconds
        and not _is_stopped_within(job, job.wait_time_left)
    ):
        job.stop(SecondaryStatus.MAX_WAIT_TIME_EXCEEDED)
    if _is_stopped_within(job, seconds):
        job.end()
    elif fault.kind == FaultKind.PENDING:
        start()
    elif fault.kind == FaultKind.NO_CAPACITY and isinstance(job, Endpoint):
        job.end(_NO_CAPACITY_FOR_ENDPOINT)
    else:
        job.end(_JOB_FAILURES[fault.kind])


def _is_stopped_within(job: HostedJob, seconds: float) -> bool:
    return job.stopping.wait(min(seconds, threading.TIMEOUT_MAX))


def _stop_from_outside(job: HostedJob, seconds: float | None, start: Callable[[], None]) -> None:
    """Stop the job at once, or after it has run for some seconds."""
    if seconds is None:
        job.stop()
        job.end()
        return
    start()
    while not job.started.is_set() and not job.ended.is_set():
        job.ended.wait(POLL_SECONDS)
    job.ended.wait(seconds)
    with suppress(ApiError):  # The job ended first.
        job.stop()
