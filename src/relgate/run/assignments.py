"""Dividing what is left of a plan among shards."""

from collections import defaultdict
from dataclasses import dataclass, replace

from pytest_relgate._protocol.shard_config import NO_REGION, Planned, starts
from relgate.plan.matrix import shard_name
from relgate.plan.model import RELEASE, Plan, Selection
from relgate.verdict import session_failures
from relgate.verdict.model import Result
from relgate.verdict.shardfile import Stamp


@dataclass(frozen=True)
class Assignment:
    """One shard's work: a suite in an env, over one or more regions."""

    name: str
    suite: str
    env: str
    regions: list[str]
    required: Planned  # What the plan requires of it.
    planned: Planned  # What is left of that, and of the tests that earlier launches found.
    failover: bool
    one_region: bool = False  # Whether each pytest can serve only one region.
    narrowed: bool = False  # Whether -k or -m leaves out tests that the plan requires.
    earlier: tuple[Stamp, ...] = ()  # The launches of earlier commands for the same results.

    @property
    def starts(self) -> list[tuple[str, str]]:
        return starts(self.planned, failover=self.failover)

    def overlaps(self, stamp: Stamp) -> bool:
        """Return whether that launch was for any of the same results."""
        same_regions = self.failover or not set(self.regions).isdisjoint(stamp.regions)
        return (stamp.suite, stamp.env) == (self.suite, self.env) and same_regions


def divide(
    plan: Plan, scope: str, selection: Selection, results: list[Result], launches: list[Stamp]
) -> list[Assignment]:
    """Assign what the `results` of earlier `launches` leave unsettled."""
    narrowed = (selection.keyword, selection.markexpr) != (plan.selection.keyword, plan.selection.markexpr)
    shards = []
    for name in plan.suites if scope == RELEASE else [scope]:
        suite = plan.suites[name]
        regions = [NO_REGION] if suite.spread == "none" else selection.regions or plan.regions
        groups = [[region] for region in regions] if suite.one_region and suite.spread == "all" else [regions]
        for env in (env for env in suite.envs if not selection.envs or env in selection.envs):
            for group in groups:
                alone = group[0] if len(group) == 1 and suite.spread == "all" else ""
                shard = Assignment(
                    name=shard_name(name, env, alone),
                    suite=name,
                    env=env,
                    regions=group,
                    required=_tests(plan, name, env, group, []),
                    planned=_tests(plan, name, env, group, results),
                    failover=suite.spread == "any",
                    one_region=suite.one_region,
                    narrowed=narrowed,
                )
                shards.append(replace(shard, earlier=tuple(filter(shard.overlaps, launches))))
    return [
        shard
        for shard in shards
        if shard.starts or session_failures.need_whole_suite(shard.earlier, failover=shard.failover)
    ]


def _tests(plan: Plan, suite: str, env: str, regions: list[str], results: list[Result]) -> Planned:
    in_each = plan.suites[suite].spread == "all"
    able = {
        (each.test, each.region): each.regions
        for each in plan.required
        if (each.suite, each.env) == (suite, env)
    }
    for result in results:
        if (result.suite, result.env) == (suite, env) and result.is_test:
            key = result.test, result.region if in_each else NO_REGION
            able[key] = able.get(key, [result.region] if in_each else regions) if result.unsettled else []
    tests: defaultdict[str, list[str]] = defaultdict(list)
    for (test, _), where in able.items():
        tests[test] += [region for region in regions if region in where]
    return dict(tests)
