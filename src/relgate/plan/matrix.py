"""The plan as CI jobs."""

from msgspec import Struct

from relgate.plan.model import Plan, Selection


class CiJob(Struct, frozen=True, kw_only=True):
    name: str
    suite: str
    env: str
    region: str  # an `any` suite's whole failover list, with commas; empty for a `none` suite
    python: str
    blocking: bool


def shard_name(suite: str, env: str, region: str = "") -> str:
    """Safe for folders and CI artifacts, and unambiguous, since no part can hold a dot."""
    return ".".join(filter(None, (suite, env, region)))


def jobs(plan: Plan, selection: Selection) -> list[CiJob]:
    """One job for each suite, env and, in an `all` suite, region in which something applies."""
    regions = selection.regions or plan.regions
    places = dict.fromkeys(
        (each.suite, each.env, each.region)
        for each in plan.required
        if not {"", *regions}.isdisjoint(each.regions) and (not selection.envs or each.env in selection.envs)
    )
    return [
        CiJob(
            name=shard_name(suite, env, region),
            suite=suite,
            env=env,
            region=",".join(regions) if plan.suites[suite].spread == "any" else region,
            python=plan.envs[env].python if env else "",
            blocking=plan.suites[suite].blocking,
        )
        for suite, env, region in places
    ]
