"""Dividing what is left of a plan among shards."""

from collections import defaultdict
from dataclasses import dataclass

from pytest_relgate._protocol.shard_config import NO_REGION
from relgate.plan.matrix import shard_name
from relgate.plan.model import RELEASE, Plan, Selection
from relgate.verdict.model import Outcome, Result
from relgate.verdict.shardfile import Stamp

_UNSERVED = (Outcome.INFRA, Outcome.MISSING)


@dataclass(frozen=True)
class Assignment:
    """One pytest process: a suite in an env, over one or more regions."""

    name: str
    suite: str
    env: str
    regions: list[str]
    planned: dict[str, list[str]]  # for each known test, the regions in which it is to run
    failover: bool

    @property
    def tickets(self) -> list[tuple[str, str]]:
        """Each test with the region that it starts in."""
        return [
            (test, region)
            for test, regions in self.planned.items()
            for region in regions[: 1 if self.failover else None]
        ]

    def overlaps(self, stamp: Stamp) -> bool:
        """Whether that launch was for any of the same results."""
        same_regions = self.failover or not set(self.regions).isdisjoint(stamp.regions)
        return (stamp.suite, stamp.env) == (self.suite, self.env) and same_regions


def divide(
    plan: Plan, scope: str, selection: Selection, earlier: list[Result], *, hop: int = 0
) -> list[Assignment]:
    """Assign what the `earlier` results leave unsettled.

    From `hop` 1 on, assign only what met with trouble in the suites that fail over by a new shard.
    """
    assignments = []
    for suite in plan.suites if scope == RELEASE else [scope]:
        planned = plan.suites[suite]
        regions = [NO_REGION] if planned.spread == "none" else selection.regions or plan.regions
        groups = [[region] for region in regions] if planned.one_region else [regions]
        if planned.hops or hop:
            groups = groups[hop : hop + 1] if planned.hops else []
        for env in (env for env in planned.envs if not selection.envs or env in selection.envs):
            for group in groups:
                alone = group[0] if len(group) == 1 and planned.spread == "all" else ""
                tests = _tests(plan, suite, env, group, earlier, _UNSERVED if hop else tuple(Outcome))
                assignments.append(
                    Assignment(
                        shard_name(suite, env, alone), suite, env, group, tests, planned.spread == "any"
                    )
                )
    return [each for each in assignments if each.tickets]


def _tests(
    plan: Plan, suite: str, env: str, regions: list[str], earlier: list[Result], again: tuple[Outcome, ...]
) -> dict[str, list[str]]:
    in_each = plan.suites[suite].spread == "all"
    able = {
        (each.test, each.region): each.regions
        for each in plan.required
        if (each.suite, each.env) == (suite, env)
    }
    for result in earlier:
        if (result.suite, result.env) == (suite, env) and result.detail.waivable:
            key = result.test, result.region if in_each else NO_REGION
            able[key] = (
                able.get(key, [result.region] if in_each else regions)
                if result.unsettled and result.outcome in again
                else []
            )
    tests: defaultdict[str, list[str]] = defaultdict(list)
    for (test, _), where in able.items():
        tests[test] += [region for region in regions if region in where]
    return dict(tests)
