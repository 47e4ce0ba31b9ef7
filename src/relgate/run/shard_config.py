"""Building settings.json, which tells one launch of pytest all that it needs to know."""

import argparse
import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

from pytest_relgate._protocol.resources import RESOURCES, ResourceKind
from pytest_relgate._protocol.shard_config import ImageUris, JobPolicy, ShardConfig, WorkerSpec, starts
from relgate.config import VenvRole
from relgate.evidence import run_folder
from relgate.plan import applicability, matrix
from relgate.run import aws_suites
from relgate.run.context import RunContext
from relgate.run.rounds import Round
from relgate.run.sharding import Shard

_STOP_SECONDS = RESOURCES[ResourceKind.TRAINING].stop_seconds


def build(context: RunContext, shard: Shard, this_round: Round, folder: Path) -> ShardConfig:
    """Return the settings for a pytest that stays in one process, and writes its journal into `folder`."""
    plan, gate = context.plan, context.project.gate
    selection = context.options.selection_in(plan)
    in_runtime = context.wheels(shard.env, VenvRole.RUNTIME)
    offered = applicability.capabilities(gate, plan, shard.suite, shard.env, this_round.regions)
    return ShardConfig(
        run_id=plan.run_id,
        shard=shard.name,
        suite=shard.suite,
        backend=plan.backend,
        journal=str(folder / run_folder.JOURNAL),
        regions=offered,
        failover=shard.failover,
        planned=this_round.planned,
        whole_suite=this_round.whole_suite,
        check_coverage=this_round.check_coverage,
        loopback_only=context.backend.runs_jobs_here,
        select=plan.suites[shard.suite].select,
        keyword=selection.keyword,
        markexpr=selection.markexpr,
        policy=job_policy(context),
        time_limit=gate.suites[shard.suite].time_limit,
        values=applicability.values(gate, plan, shard.suite, shard.env),
        images=_images(context, shard),
        aws_suite_variables={
            region: aws_suites.variables(context.project, plan, shard.suite, shard.env, region)
            for region in offered
        },
        wheels=list(in_runtime or context.wheels(shard.env, VenvRole.SDK)),
        record_job_imports=bool(in_runtime),
        runtime=context.runtimes[shard.env],
        root=str(context.project.root),
        workers=context.workers,
        shared=str(context.scratch),
        driver_lock=str(context.driver_lock),
    )


def for_single_process(
    context: RunContext, name: str, suite: str, env: str, region: str, **changes: Any
) -> ShardConfig:
    """Write and return the settings for a pytest without workers, as `debug` and `inventory` start."""
    shard = Shard(name, suite, env, [region], required={}, planned={}, failover=False)
    everything = Round([region], planned={}, whole_suite=True, check_coverage=True)
    folder = context.run_dir / run_folder.SHARDS / name
    folder.mkdir(parents=True)
    config = dataclasses.replace(
        build(context, shard, everything, folder), record_job_imports=False, **changes
    )
    config.save(folder / run_folder.SETTINGS)
    return config


def with_xdist_workers(
    context: RunContext, config: ShardConfig, count: int, durations: dict[str, float]
) -> ShardConfig:
    """Give each region and image one worker, and any further ones to those with the most left to do."""
    if parse_pytest_args(context.project.gate.suites[config.suite].pytest_args).numprocesses in ("0", "1"):
        count = 1
    regions = list(config.regions)
    tests = Counter(config.spec_of(*start) for start in starts(config.planned, failover=config.failover))
    # These also run the tests that no inventory lists.
    usual = [config.spec_of("", region) for region in regions]
    if config.failover:
        usual = usual[:1] if config.whole_suite or not tests else []
    workers: Counter[WorkerSpec] = Counter(dict.fromkeys([*usual, *tests], 1))
    for _ in range(count - len(workers)):
        busiest = max(workers, key=lambda spec: tests[spec] / workers[spec])
        if tests[busiest] > workers[busiest]:
            workers[busiest] += 1
    return dataclasses.replace(
        config,
        worker_specs=sorted(workers.elements(), key=lambda spec: regions.index(spec.region)),
        durations=durations,
        cache_dir=str(context.scratch / "cache" / Path(config.journal).parent.name),
    )


def parse_pytest_args(pytest_args: list[str]) -> argparse.Namespace:
    """Return those of a suite's own arguments to pytest that the driver has to know."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-k", dest="keyword", default="", nargs="?", const="")
    parser.add_argument("-m", dest="markexpr", default="", nargs="?", const="")
    parser.add_argument("--deselect", action="append", default=[])
    parser.add_argument("-n", "--numprocesses", nargs="?")
    return parser.parse_known_args(pytest_args)[0]


def job_policy(context: RunContext) -> JobPolicy:
    gate = context.project.gate
    plan, aws, budget = context.plan, gate.aws, gate.budget
    policy = context.backend.job_policy(aws, plan.regions)
    quota_wait = policy.quota_wait if aws.quota_wait is None else aws.quota_wait
    longest = max(suite.time_limit for suite in gate.suites.values())
    return dataclasses.replace(
        policy,
        tags=aws.tags,
        allow=aws.allow,
        strip_debugger=aws.strip_debugger,
        quotas=plan.quotas,
        quota_shares=matrix.quota_shares(plan) if context.options.is_ci_job(plan) else {},
        quota_wait=quota_wait,
        capacity_wait=aws.capacity_wait,
        slot_wait=2 * longest + quota_wait + (aws.capacity_wait or 0) + _STOP_SECONDS,
        backoff=policy.backoff if aws.backoff is None else aws.backoff,
        prices=plan.prices,
        budget_dollars=budget.dollars,
        budget_hours=budget.instance_hours,
    )


def _images(context: RunContext, shard: Shard) -> dict[str, dict[str, ImageUris]]:
    """Return the candidate image by test and region. The test "" stands for all that have the usual one."""
    plan = context.plan
    usual = applicability.image_of(context.project.gate, plan, shard.suite, shard.env)
    names = {"": usual} | {
        test.test: test.image for test in plan.tests_of(shard.suite, shard.env) if test.image != usual
    }
    uris = {
        image.name: {region: ImageUris(image.named[region], uri) for region, uri in image.uris.items()}
        for image in plan.candidate.images
    }
    return {test: uris.get(name, {}) for test, name in names.items()}
