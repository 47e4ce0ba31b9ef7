"""The plan as CI jobs."""

import re

from msgspec import Struct

from relgate.plan.model import Plan, Selection

_FEW = 10  # quotas that are worth listing in full; an account has hundreds


class CiJob(Struct, frozen=True, kw_only=True):
    name: str
    suite: str
    env: str
    region: str  # an `any` suite's whole failover list, with commas; empty for a `none` suite
    python: str
    blocking: bool
    max_parallel: int  # how many of the jobs may run at once; the same in all
    quotas: dict[str, dict[str, int]]  # its share, by region and instance type


def shard_name(suite: str, env: str, region: str = "") -> str:
    """Safe for folders and CI artifacts, and unambiguous, since no part can hold a dot."""
    return ".".join(filter(None, (suite, env, region)))


def jobs(plan: Plan, selection: Selection) -> list[CiJob]:
    """One job for each suite, env and, in an `all` suite, region in which something applies."""
    regions = selection.regions or plan.regions
    used = {name for each in plan.required for name in each.types}
    places = dict.fromkeys(
        (each.suite, each.env, each.region)
        for each in plan.required
        if not {"", *regions}.isdisjoint(each.regions) and (not selection.envs or each.env in selection.envs)
    )
    sharers = at_once(plan)
    shares = {
        region: {
            name: quota // sharers for name, quota in quotas.items() if name in used or len(quotas) <= _FEW
        }
        for region, quotas in plan.quotas.items()
    }
    return [
        CiJob(
            name=shard_name(suite, env, region),
            suite=suite,
            env=env,
            region=",".join(regions) if plan.suites[suite].spread == "any" else region,
            python=plan.envs[env].python if env else "",
            blocking=plan.suites[suite].blocking,
            max_parallel=sharers,
            quotas=shares,
        )
        for suite, env, region in places
    ]


def at_once(plan: Plan) -> int:
    """How many CI jobs may run at once, so that an equal share of each quota still fits every test."""
    applicable = [each for each in plan.required if each.regions]
    most = len({(each.suite, each.env, each.region) for each in applicable})
    for each in applicable:
        hosts = max(
            (
                int(found[1])
                for label in each.labels
                if (found := re.fullmatch(r"multinode=([1-9]\d*)", label))
            ),
            default=1,
        )
        for quotas in (plan.quotas.get(region, {}) for region in each.regions):
            names = each.types or (quotas if len(quotas) <= _FEW else ())
            most = min([most, *(quotas[name] // hosts for name in names if quotas.get(name, 0) >= hosts)])
    return max(most, 1)
