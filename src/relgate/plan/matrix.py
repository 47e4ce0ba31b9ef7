"""Dividing a plan among CI jobs, and its quotas among those that run at once."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from pytest_relgate._protocol import quotas
from relgate.config import RegionMode
from relgate.plan.model import Plan, Required, Selection, shard_name

# An account has hundreds of quotas. Up to this many are taken to come from gate.toml, so all of them count.
_FEW_QUOTAS = 10

Place = tuple[str, str, str]  # The suite, the env and the region of a CI job.


class CiJob(Struct, frozen=True, kw_only=True):
    name: str
    suite: str
    env: str
    region: str  # For an `any` suite, all of its regions with commas. For a `none` suite it is empty.
    python: str
    blocking: bool
    limited: bool  # Whether it uses a quota that is too small for all of its users at once.
    max_parallel: int  # How many of the limited jobs may run at once. It is the same in all.
    quotas: dict[str, dict[str, int]]  # Its share, by region and then by quota.


def jobs(plan: Plan, selection: Selection) -> list[CiJob]:
    """Return one job for each suite and env, and in an `all` suite for each region that has a test."""
    regions = selection.regions or plan.regions
    places: dict[Place, None] = {}
    for required in plan.required:
        if not {"", *regions}.isdisjoint(required.regions) and required.env in (
            selection.envs or [required.env]
        ):
            places[_place(required)] = None
    users = _users(plan)
    limited = {place for name in _scarce(plan, users) for place in users[name]}
    limit, shares = max_parallel(plan), {}
    for region, of_region in quota_shares(plan).items():
        is_few = len(of_region) <= _FEW_QUOTAS
        shares[region] = {name: share for name, share in of_region.items() if is_few or name in users}
    return [
        CiJob(
            name=shard_name(suite, env, region),
            suite=suite,
            env=env,
            region=",".join(regions) if plan.suites[suite].region_mode is RegionMode.ANY else region,
            python=plan.envs[env].python if env else "",
            blocking=plan.suites[suite].blocking,
            limited=(suite, env, region) in limited,
            max_parallel=limit,
            quotas=shares,
        )
        for suite, env, region in places
    ]


def max_parallel(plan: Plan) -> int:
    """Return how many limited CI jobs may run at once, so that an equal share of a quota fits every test."""
    all_jobs = len({_place(required) for required in plan.required if required.regions})
    return max(min(_scarce(plan, _users(plan)).values(), default=all_jobs), 1)


def quota_shares(plan: Plan) -> dict[str, dict[str, int]]:
    """Return how much of each quota one CI job may use, given how many of its users can run at once."""
    users, limit = _users(plan), max_parallel(plan)
    scarce = _scarce(plan, users)
    # Any job that has a region may use a quota that no test is known to use.
    unknown = len({_place(required) for required in plan.required if any(required.regions)})
    sharers = {name: limit if name in scarce else len(places) for name, places in users.items()}
    return {
        region: {name: quota // sharers.get(name, unknown or 1) for name, quota in of_region.items()}
        for region, of_region in plan.quotas.items()
    }


def _uses(plan: Plan) -> Iterator[tuple[Required, str, int]]:
    """Yield each test with each quota that it may use, and the size of that quota in one of its regions."""
    for required in plan.required:
        for region in required.regions:
            known = plan.quotas.get(region, {})
            guessed = known if len(known) <= _FEW_QUOTAS else ()
            for name in {*(required.types or guessed), quotas.TOTAL} & known.keys():
                yield required, name, known[name]


def _users(plan: Plan) -> dict[str, set[Place]]:
    """Return the CI jobs that use each quota."""
    users: defaultdict[str, set[Place]] = defaultdict(set)
    for required, name, _ in _uses(plan):
        users[name].add(_place(required))
    return dict(users)


def _scarce(plan: Plan, users: dict[str, set[Place]]) -> dict[str, int]:
    """Return the quotas that cannot hold all of their users at once, with how many each one can."""
    scarce: dict[str, int] = {}
    for required, name, quota in _uses(plan):
        if 0 < (room := quota // _hosts(required)) < scarce.get(name, len(users[name])):
            scarce[name] = room
    return scarce


def _place(required: Required) -> Place:
    return required.suite, required.env, required.region


def _hosts(required: Required) -> int:
    labels = (re.fullmatch(r"multinode=([1-9]\d*)", label) for label in required.labels)
    return max((int(label[1]) for label in labels if label), default=1)
