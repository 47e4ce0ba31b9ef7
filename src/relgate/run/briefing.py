"""The settings that a shard's processes get."""

import argparse
import dataclasses
from collections import Counter
from pathlib import Path

from pytest_relgate._protocol.shard_config import ImageUris, JobPolicy, ShardConfig, WorkerSpec, starts
from relgate.backends.client import AwsClient
from relgate.config import Project
from relgate.errors import GateError
from relgate.plan import facts, making
from relgate.plan.model import Plan
from relgate.run import planning
from relgate.run.assignments import Assignment
from relgate.run.invocation import Invocation
from relgate.run.rounds import RetryPolicy, Round

# Seconds of first back-off, and of waiting for others' jobs to free the account's quota.
_PATIENCE_WITH_AWS = (30, 1800)
_PATIENCE_WITH_STAND_IN = (0.3, 5)


def settings(
    invocation: Invocation,
    shard: Assignment,
    upcoming: Round,
    journal: Path,
    durations: dict[str, float],
    processes: int,
) -> ShardConfig:
    """With no `processes`, pytest stays in one process."""
    plan, workshop = invocation.plan, invocation.workshop
    project = workshop.project
    config = ShardConfig(
        run_id=plan.run_id,
        shard=shard.name,
        suite=shard.suite,
        backend=plan.backend,
        journal=str(journal),
        regions=facts.by_region(
            project, plan.options, shard.suite, shard.env, regions=upcoming.regions, gpu=plan.gpu
        ),
        failover=shard.failover,
        planned=upcoming.planned,
        whole_suite=upcoming.whole_suite,
        check_coverage=upcoming.check_coverage,
        loopback_only=plan.backend == "local",
        select=plan.suites[shard.suite].select,
        keyword=invocation.selection.keyword,
        markexpr=invocation.selection.markexpr,
        policy=_policy(project, plan, invocation.quota_sharers),
        time_limit=project.gate.suites[shard.suite].time_limit,
        durations=durations,
        values=facts.values(project, plan.options, shard.suite, shard.env),
        images=_images(project, plan, shard),
        runtime=workshop.runtimes[shard.env],
        root=str(project.root),
        workers=invocation.workers,
        shared=str(workshop.scratch),
        driver_lock=str(workshop.lifeline),
    )
    if not processes:
        return config
    serial = own_options(project.gate.suites[shard.suite].pytest_args).numprocesses in ("0", "1")
    specs = _worker_specs(config, 1 if serial else processes)
    return dataclasses.replace(
        config, worker_specs=specs, cache_dir=str(workshop.scratch / "cache" / journal.parent.name)
    )


def _worker_specs(config: ShardConfig, processes: int) -> list[WorkerSpec]:
    """Give each region and image one worker, and any further ones to those with the most left to do."""
    regions = list(config.regions)
    tests = Counter(config.spec_of(*start) for start in starts(config.planned, failover=config.failover))
    # These also run the tests that no inventory lists.
    usual = [config.spec_of("", region) for region in regions]
    if config.failover:
        usual = usual[:1] if config.whole_suite or not tests else []
    workers = Counter(dict.fromkeys([*usual, *tests], 1))
    for _ in range(processes - len(workers)):
        busiest = max(workers, key=lambda spec: tests[spec] / workers[spec])
        if tests[busiest] > workers[busiest]:
            workers[busiest] += 1
    return sorted(workers.elements(), key=lambda spec: regions.index(spec.region))


def own_options(pytest_args: list[str]) -> argparse.Namespace:
    """Return those of a suite's own arguments to pytest that the driver has to know."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-k", dest="keyword", default="", nargs="?", const="")
    parser.add_argument("-m", dest="markexpr", default="", nargs="?", const="")
    parser.add_argument("--deselect", action="append", default=[])
    parser.add_argument("-n", "--numprocesses", nargs="?")
    return parser.parse_known_args(pytest_args)[0]


def retry_policy(project: Project, plan: Plan, suite: str) -> RetryPolicy:
    backoff = _policy(project, plan, quota_sharers=1).backoff
    return RetryPolicy(plan.suites[suite].retries, project.gate.aws.infra_retries, backoff)


def pytest_arguments(project: Project, brief: ShardConfig) -> list[str]:
    """The suite's own arguments, with their placeholders filled."""
    region = next(iter(brief.regions))
    image = brief.spec_of("", region).image
    account = brief.values.get("account")
    region = region or project.home_region

    def find_account() -> str:
        return account or planning.caller_account(project, brief.backend, AwsClient())

    def fill(word: str) -> str:
        if "{image}" in word:
            stand_in = f"{{account}}.dkr.ecr.{{region}}.amazonaws.com/{brief.suite.lower()}:latest"
            if not image and brief.backend == "aws":
                raise GateError(
                    f"gate.toml: suites.{brief.suite}.pytest_args has {{image}}, "
                    "but no image is given. Add --image ENV=IMAGE."
                )
            word = word.replace("{image}", image.named if image else stand_in)
        return planning.fill(word, region, find_account)

    return [fill(word) for word in project.gate.suites[brief.suite].pytest_args]


def _images(project: Project, plan: Plan, each: Assignment) -> dict[str, dict[str, ImageUris]]:
    uris = {
        image.name: {region: ImageUris(image.named[region], uri) for region, uri in image.uris.items()}
        for image in plan.candidate.images
    }
    usual = making.image_of(project, plan.options, each.suite, each.env, "")
    own = {
        one.test: one.image
        for one in plan.required
        if (one.suite, one.env) == (each.suite, each.env) and one.image != usual
    }
    return {test: uris.get(name, {}) for test, name in ({"": usual} | own).items()}


def _policy(project: Project, plan: Plan, quota_sharers: int) -> JobPolicy:
    aws, budget = project.gate.aws, project.gate.budget
    on_aws = plan.backend == "aws"
    backoff, quota_wait = _PATIENCE_WITH_AWS if on_aws and not plan.endpoint else _PATIENCE_WITH_STAND_IN
    keys = aws.kms_key if isinstance(aws.kms_key, dict) else dict.fromkeys(plan.regions, aws.kms_key)
    return JobPolicy(
        tags=aws.tags,
        vpc={
            region: {"Subnets": vpc.subnets, "SecurityGroupIds": vpc.security_groups}
            for region, vpc in aws.vpc.items()
            if on_aws
        },
        kms_keys={region: key.replace("{region}", region) for region, key in keys.items() if key and on_aws},
        allow=list(aws.allow),
        strip_debugger=aws.strip_debugger,
        cap_tuning_jobs=on_aws,
        quotas=plan.quotas,
        quota_sharers=quota_sharers,
        quota_wait=quota_wait if aws.quota_wait is None else aws.quota_wait,
        backoff=backoff if aws.backoff is None else aws.backoff,
        prices=plan.prices,
        budget_dollars=budget.dollars,
        budget_hours=budget.instance_hours,
    )
