"""Dividing a plan into shards. A shard is one suite in one env, over one or more regions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from pytest_relgate._protocol.shard_config import NO_REGION, Planned, starts
from relgate.config import RegionMode
from relgate.plan.builder import RunOptions
from relgate.plan.model import RELEASE, Plan, shard_name
from relgate.verdict import session_failures
from relgate.verdict.model import Evidence, Launch, Result


@dataclass(frozen=True)
class Shard:
    name: str
    suite: str
    env: str
    regions: list[str]
    required: Planned  # What the plan requires of it.
    planned: Planned  # What is left of that, and of the tests that earlier launches found.
    failover: bool
    one_region: bool = False  # Whether each pytest can serve only one region.
    narrowed: bool = False  # Whether -k or -m leaves out tests that the plan requires.
    earlier: tuple[Launch, ...] = ()  # The launches of earlier commands for the same results.

    @property
    def starts(self) -> list[tuple[str, str]]:
        return starts(self.planned, failover=self.failover)

    def overlaps(self, launch: Launch) -> bool:
        """Return whether that launch was for any of the same results."""
        same_regions = self.failover or not set(self.regions).isdisjoint(launch.regions)
        return (launch.suite, launch.env) == (self.suite, self.env) and same_regions


def make_shards(
    plan: Plan, options: RunOptions, results: Sequence[Result] = (), launches: Sequence[Launch] = ()
) -> list[Shard]:
    """Return the shards that have work left after the `results` of earlier `launches`."""
    selection = options.selection_in(plan)
    narrowed = (selection.keyword, selection.markexpr) != (plan.selection.keyword, plan.selection.markexpr)
    shards = []
    for name, env, regions in _places(plan, options):
        suite = plan.suites[name]
        only_region = regions[0] if len(regions) == 1 and suite.region_mode is RegionMode.ALL else ""
        shard = Shard(
            name=shard_name(name, env, only_region),
            suite=name,
            env=env,
            regions=regions,
            required=_tests_left(plan, name, env, regions, []),
            planned=_tests_left(plan, name, env, regions, results),
            failover=suite.region_mode is RegionMode.ANY,
            one_region=suite.one_region,
            narrowed=narrowed,
        )
        earlier = tuple(filter(shard.overlaps, launches))
        if shard.starts or session_failures.need_whole_suite(earlier, failover=shard.failover):
            shards.append(replace(shard, earlier=earlier))
    return shards


def part_of_ci_job(plan: Plan, options: RunOptions, evidence: Evidence) -> tuple[Plan, Evidence]:
    """Return the plan and the evidence of one CI job alone, whose verdict is PASS at best."""
    suite, shards = options.scope, make_shards(plan, options)

    def is_of_job(launch: Launch) -> bool:
        return any(shard.overlaps(launch) for shard in shards)

    records = [record for record in evidence.records if is_of_job(record.launch)]
    ids = {record.launch.id for record in records}
    places = {(suite, shard.env, region) for shard in shards for region in (NO_REGION, *shard.regions)}
    required = [test for test in plan.required if (test.suite, test.env, test.region) in places]
    part = msgspec.structs.replace(
        plan,
        scope=suite,
        regions=[region for region in plan.regions if any(region in shard.regions for shard in shards)],
        suites={suite: msgspec.structs.replace(plan.suites[suite], blocking=True)},
        required=required,
        partial=True,
        left_out=sum(bool(test.regions) for test in plan.required)
        - sum(bool(test.regions) for test in required),
    )
    return part, Evidence(
        reports=[report for report in evidence.reports if is_of_job(report.launch)],
        records=records,
        damaged={name: why for name, why in evidence.damaged.items() if name in ids},
        ci_attempts=evidence.ci_attempts,
    )


def _places(plan: Plan, options: RunOptions) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the suite, the env and the regions of each shard."""
    selection = options.selection_in(plan)
    for name in plan.suites if options.scope == RELEASE else [options.scope]:
        suite = plan.suites[name]
        regions = [NO_REGION] if suite.region_mode is RegionMode.NONE else selection.regions or plan.regions
        separately = suite.one_region and suite.region_mode is RegionMode.ALL
        for env in suite.envs:
            if not selection.envs or env in selection.envs:
                for group in [[region] for region in regions] if separately else [regions]:
                    yield name, env, group


def _tests_left(plan: Plan, suite: str, env: str, regions: list[str], results: Sequence[Result]) -> Planned:
    """Return the regions in which each test still needs a result, also for tests that no inventory lists."""
    by_region = plan.suites[suite].region_mode is RegionMode.ALL
    able = {(required.test, required.region): required.regions for required in plan.tests_of(suite, env)}
    for result in results:
        if (result.suite, result.env) == (suite, env) and result.is_test:
            key = result.test, result.region if by_region else NO_REGION
            able[key] = able.get(key, [result.region] if by_region else regions) if result.unsettled else []
    tests: defaultdict[str, list[str]] = defaultdict(list)
    for (test, _), where in able.items():
        tests[test] += [region for region in regions if region in where]
    return dict(tests)
