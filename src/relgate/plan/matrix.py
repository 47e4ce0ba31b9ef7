"""Dividing a plan among CI jobs, and its quotas among those that run at once."""

import re

from msgspec import Struct

from relgate.config import RegionMode
from relgate.plan.model import Plan, Required, Selection, shard_name

# An account has hundreds of quotas. Up to this many are taken to come from gate.toml, so all of them count.
_FEW_QUOTAS = 10


class CiJob(Struct, frozen=True, kw_only=True):
    name: str
    suite: str
    env: str
    region: str  # For an `any` suite, all of its regions with commas. For a `none` suite it is empty.
    python: str
    blocking: bool
    max_parallel: int  # How many of the jobs may run at once. It is the same in all.
    quotas: dict[str, dict[str, int]]  # Its share, by region and then by instance type.


def jobs(plan: Plan, selection: Selection) -> list[CiJob]:
    """Return one job for each suite and env, and in an `all` suite for each region that has a test."""
    regions = selection.regions or plan.regions
    places: dict[tuple[str, str, str], None] = {}
    for required in plan.required:
        if not {"", *regions}.isdisjoint(required.regions) and required.env in (
            selection.envs or [required.env]
        ):
            places[required.suite, required.env, required.region] = None
    used = {name for required in plan.required for name in required.types}
    sharers, shares = max_parallel(plan), {}
    for region, quotas in plan.quotas.items():
        names = [name for name in quotas if name in used or len(quotas) <= _FEW_QUOTAS]
        shares[region] = {name: quotas[name] // sharers for name in names}
    return [
        CiJob(
            name=shard_name(suite, env, region),
            suite=suite,
            env=env,
            region=",".join(regions) if plan.suites[suite].region_mode is RegionMode.ANY else region,
            python=plan.envs[env].python if env else "",
            blocking=plan.suites[suite].blocking,
            max_parallel=sharers,
            quotas=shares,
        )
        for suite, env, region in places
    ]


def max_parallel(plan: Plan) -> int:
    """Return how many CI jobs may run at once, so that an equal share of each quota still fits every test."""
    applicable = [required for required in plan.required if required.regions]
    limit = len({(required.suite, required.env, required.region) for required in applicable})
    for required in applicable:
        hosts = _hosts(required)
        for region in required.regions:
            quotas = plan.quotas.get(region, {})
            for name in required.types or (quotas if len(quotas) <= _FEW_QUOTAS else ()):
                if quotas.get(name, 0) >= hosts:
                    limit = min(limit, quotas[name] // hosts)
    return max(limit, 1)


def _hosts(required: Required) -> int:
    labels = (re.fullmatch(r"multinode=([1-9]\d*)", label) for label in required.labels)
    return max((int(label[1]) for label in labels if label), default=1)
