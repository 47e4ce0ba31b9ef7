"""The settings that a shard's processes get."""

from pathlib import Path

from pytest_relgate._aws.client import AwsClient
from pytest_relgate._protocol.shard_config import ImageUris, JobPolicy, ShardConfig
from relgate.config import Project
from relgate.errors import GateError
from relgate.plan import facts, making
from relgate.plan.model import Plan
from relgate.run import planning
from relgate.run.assignments import Assignment
from relgate.run.invocation import Invocation

# Seconds of first back-off, and of waiting for others' jobs to free the account's quota.
_PATIENCE_WITH_AWS = (30, 1800)
_PATIENCE_WITH_STAND_IN = (0.3, 5)


def settings(
    invocation: Invocation, each: Assignment, journal: Path, durations: dict[str, float]
) -> ShardConfig:
    plan, workshop = invocation.plan, invocation.workshop
    project = workshop.project
    return ShardConfig(
        run_id=plan.run_id,
        shard=each.name,
        suite=each.suite,
        backend=plan.backend,
        journal=str(journal),
        facts=facts.by_region(
            project, plan.options, each.suite, each.env, regions=each.regions, gpu=plan.gpu
        ),
        failover=each.failover,
        planned=each.planned,
        select=plan.suites[each.suite].select,
        keyword=invocation.selection.keyword,
        markexpr=invocation.selection.markexpr,
        retries=plan.suites[each.suite].retries,
        policy=_policy(project, plan, invocation.quota_sharers),
        time_limit=project.gate.suites[each.suite].time_limit,
        durations=durations,
        values=facts.values(project, plan.options, each.suite, each.env),
        images=_images(project, plan, each),
        runtime=workshop.runtimes[each.env],
        root=str(project.root),
        workers=invocation.workers,
        shared=str(workshop.scratch),
        lifeline=str(workshop.lifeline),
    )


def pytest_arguments(project: Project, brief: ShardConfig) -> list[str]:
    """The suite's own arguments, with their placeholders filled."""
    region = next(iter(brief.facts))
    image = brief.image("", region)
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
        quotas=plan.quotas,
        quota_sharers=quota_sharers,
        quota_wait=quota_wait if aws.quota_wait is None else aws.quota_wait,
        rounds=aws.infra_retries,
        backoff=backoff if aws.backoff is None else aws.backoff,
        prices=plan.prices,
        budget_dollars=budget.dollars,
        budget_hours=budget.instance_hours,
    )
