"""The names of the quotas for training jobs, as gate.toml and as Service Quotas spell them.

In gate.toml a quota is named by an instance type or by "total". With "spot:" in front, it is for spot jobs,
which do not count against the other quotas.
"""

from __future__ import annotations

import re
from typing import Mapping

TOTAL = "total"
SPOT = "spot:"

_AWS_NAME = re.compile(
    r"(?P<type>ml\.\S+) for (spot )?training job usage|Number of instances across all (spot )?training jobs"
)


def usage(instances: Mapping[str, int], *, spot: bool) -> dict[str, int]:
    """Return how much of each quota these instances take."""
    counts = {**instances, TOTAL: sum(instances.values())}
    return {(SPOT if spot else "") + name: count for name, count in counts.items()}


def aws_name(quota: str) -> str:
    """Return the quota's name in Service Quotas."""
    spot, name = ("spot ", quota[len(SPOT) :]) if quota.startswith(SPOT) else ("", quota)
    if name == TOTAL:
        return f"Number of instances across all {spot}training jobs"
    return f"{name} for {spot}training job usage"


def from_aws_name(name: str) -> str:
    """Return the quota that has this name in Service Quotas, or "" if it is not for training jobs."""
    match = _AWS_NAME.fullmatch(name)
    return (SPOT if " spot " in name else "") + (match["type"] or TOTAL) if match else ""


def label(quota: str) -> str:
    """Return what the quota limits, for a message."""
    return quota.replace(SPOT, "spot ").replace(TOTAL, "instances of any type")
