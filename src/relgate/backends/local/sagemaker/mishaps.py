"""Faults at work: when each strikes, and what the service then says."""

import logging
import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from relgate.backends.local.errors import ApiError
from relgate.backends.local.faults import Fault
from relgate.backends.local.wire import Json

_CALL_ERRORS = {
    "expired-credentials": ("ExpiredTokenException", "The security token included in the request is expired"),
    "throttling": ("ThrottlingException", "Rate exceeded"),
    "internal-error": ("InternalFailure", "We encountered an internal error. Please try again."),
}
_FATES = ("no-capacity", "internal-error", "pending", "stopped-from-outside")
_logger = logging.getLogger(__name__)


class Mishaps:
    def __init__(self, faults: Sequence[Fault]) -> None:
        self._faults = faults
        self._met: Counter[int] = Counter()
        self._lock = threading.Lock()

    def check_call(self, operation: str, region: str, types: Collection[str]) -> None:
        """Raises ApiError if a fault refuses the call, whatever it asks for."""
        if fault := self._strike(_CALL_ERRORS, region, types, operation=operation):
            code, message = _CALL_ERRORS[fault.kind]
            raise ApiError(message, code=code, status=fault.http or 400)

    def check_creation(self, request: Json, region: str, wanted: Mapping[str, int]) -> None:
        """Raises ApiError if a fault refuses to create a job with these instances."""
        profiled = "ProfilerConfig" in request and not request["ProfilerConfig"].get("DisableProfiler")
        if (profiled or "DebugHookConfig" in request) and self._strike(["debugger-closed"], region, wanted):
            raise ApiError("SageMaker Debugger is in maintenance mode and is not available to new customers.")
        if fault := self._strike(["type-not-offered", "quota-zero", "quota-in-use"], region, wanted):
            name = fault.type or next(iter(wanted))
            if fault.kind == "type-not-offered":
                raise ApiError(
                    f"The requested resource training-job/{name} is not available in this region",
                    code="ResourceLimitExceeded",
                )
            limit = 0 if fault.kind == "quota-zero" else max(wanted[name], self.quotas(region).get(name, 0))
            raise _over_quota(name, limit=limit, used=limit, wanted=wanted[name])

    def check_quotas(self, region: str, wanted: Mapping[str, int], used: Counter[str]) -> None:
        for name, limit in self.quotas(region).items():
            if name in wanted and used[name] + wanted[name] > limit:
                raise _over_quota(name, limit=limit, used=used[name], wanted=wanted[name])

    def quotas(self, region: str) -> dict[str, int]:
        """By instance type. A quota for the region outranks one for all regions."""
        return {
            fault.type: fault.limit
            for fault in sorted(self._faults, key=lambda fault: fault.region)
            if fault.limit is not None and fault.region in ("", region)
        }

    def fate(self, region: str, types: Collection[str]) -> Fault | None:
        """The fault that befalls a new training job."""
        return self._strike(_FATES, region, types)

    def loses_reply(self, region: str, types: Collection[str]) -> bool:
        return self._strike(["lost-reply"], region, types) is not None

    def _strike(
        self, kinds: Collection[str], region: str, types: Collection[str], *, operation: str = ""
    ) -> Fault | None:
        """The first fault that is due. Those after it do not count the occasion."""
        with self._lock:
            for number, fault in enumerate(self._faults):
                if fault.kind in kinds and _matches(fault, region, types, operation):
                    self._met[number] += 1
                    turn = self._met[number] - fault.after
                    if 0 < turn <= (fault.times or turn):
                        _logger.info("The fault %s struck in %s.", fault.kind, region)
                        return fault
        return None


def _matches(fault: Fault, region: str, types: Collection[str], operation: str) -> bool:
    if fault.kind == "internal-error" and bool(fault.http) != bool(operation):
        return False  # one form is for calls, the other for jobs
    return fault.region in ("", region) and fault.operation in ("", operation) and fault.type in ("", *types)


def _over_quota(name: str, *, limit: int, used: int, wanted: int) -> ApiError:
    return ApiError(
        f"The account-level service limit '{name} for training job usage' is {limit} Instances, "
        f"with current utilization of {used} Instances and a request delta of {wanted} Instances. "
        "Please use AWS Service Quotas to request an increase for this quota.",
        code="ResourceLimitExceeded",
    )
