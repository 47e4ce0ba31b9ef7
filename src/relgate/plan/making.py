"""Freezing a plan from gate.toml and the inventories, and holding a frozen one against the project."""

import os
import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from pytest_relgate._protocol import needs
from pytest_relgate._protocol.events import CollectedTest
from pytest_relgate._protocol.shard_config import NO_REGION
from relgate import inventory, patterns, regions
from relgate.candidate import Image, Snapshot, Wheel, source
from relgate.config import Project, VenvRole
from relgate.envs import lockfiles
from relgate.errors import GateError, suggest
from relgate.plan import facts
from relgate.plan.model import RELEASE, Options, Plan, PlannedEnv, PlannedSuite, Required, Selection


def draft(project: Project, scope: str, options: Options, selection: Selection) -> Plan:
    """Plan a release, which a selection never shrinks, or one suite's own session, which it does."""
    check_selection(project, scope, selection)
    own = Selection() if scope == RELEASE else selection
    gpu = facts.machine_has_gpu()
    suites, required = _requirements(project, scope, options, own, gpu)
    whole = _requirements(project, scope, options, Selection(), gpu)[1] if own.regions or own.envs else []
    envs = {env: _planned_env(project, env) for suite in suites.values() for env in suite.envs if env}
    for env in options.images.keys() - envs.keys():
        raise GateError(f'--image: this run has no env "{env}". {suggest(env, envs)}')
    return Plan(
        run_id=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        scope=scope,
        options=options,
        endpoint=endpoint(options),
        gpu=gpu,
        regions=own.regions or project.gate.regions,
        selection=own,
        left_out=len({each.key for each in whole if each.regions} - {each.key for each in required}),
        envs=envs,
        suites=suites,
        exclusions=project.gate.exclusions,
        prices=project.gate.prices,
        required=required,
    )


def freeze(
    project: Project,
    plan: Plan,
    *,
    wheels: list[Wheel],
    images: list[Image],
    quotas: dict[str, dict[str, int]],
    obstacles: list[str],
    less: Sequence[Path],
) -> Plan:
    """Bind a draft to its candidate. `less` names files that are not source, such as the plan's own."""
    files = _snapshot(project, less)
    described = source.describe(project.root, files, wheels, images)
    return replace(plan, candidate=described, files=files, quotas=quotas, obstacles=obstacles).frozen()


def check_selection(project: Project, scope: str, selection: Selection) -> None:
    gate = project.gate
    if scope != RELEASE:
        project.check_suite(scope)
    regions.check(selection.regions, "--region", likely=gate.regions)
    for region in selection.regions:
        if scope == RELEASE and region not in gate.regions:
            raise GateError(
                f"--region: a release covers only the regions of gate.toml, and {region} is not one. "
                f"{suggest(region, gate.regions)} One suite's session takes any region."
            )
    envs = (
        [name for name, env in gate.envs.items() if not env.optional]
        if scope == RELEASE
        else gate.suites[scope].envs
    )
    for env in selection.envs:
        if env not in envs:
            raise GateError(f'--env: {scope} has no env "{env}". {suggest(env, envs)}')


def check_unchanged(project: Project, plan: Plan, *, wheels: list[Wheel], less: Sequence[Path]) -> None:
    """Refuse to add evidence to a plan that was frozen for something else."""
    files = _snapshot(project, less)
    changes = source.changes(plan.files, files)
    commit = source.head_commit(project.root)
    if commit != plan.candidate.commit and not changes and commit and plan.candidate.commit:
        changes.append(f"the commit is {commit[:12]}, not {plan.candidate.commit[:12]}")
    before, after = (
        {f"the wheel {each.file}": f"{each.sha256} {each.envs}" for each in own}
        for own in (plan.candidate.wheels, wheels)
    )
    changes += source.changes(before, after)
    if endpoint(plan.options) != plan.endpoint:
        changes.append(f'AWS_ENDPOINT_URL is "{endpoint(plan.options)}", not "{plan.endpoint}"')
    if changes:
        more = f"; and {len(changes) - 10} more" if len(changes) > 10 else ""
        raise GateError(
            f"The candidate has changed since run {plan.run_id} was planned: "
            f"{'; '.join(changes[:10])}{more}. "
            "Undo that, or start a new run."
        )


def image_of(project: Project, options: Options, suite: str, env: str, test: str) -> str:
    """The command line outranks a test's image, a test's its suite's, and a suite's its env's."""
    own = project.gate.suites[suite]
    of_test = next(
        (image for pattern, image in own.images.items() if test and patterns.matches(pattern, test)), ""
    )
    return options.images.get(env) or of_test or own.image or (project.gate.envs[env].image if env else "")


def _snapshot(project: Project, less: Sequence[Path]) -> Snapshot:
    folders = [project.root / "envs", *map(project.suite_path, project.gate.suites)]
    folders += [(project.root / suite.workdir).resolve() for suite in project.gate.suites.values()]
    return source.snapshot(project.root, include=folders, exclude=less)


def endpoint(options: Options) -> str:
    override = os.environ.get("AWS_ENDPOINT_URL_SAGEMAKER") or os.environ.get("AWS_ENDPOINT_URL", "")
    return override if options.backend == "aws" else ""


def _planned_env(project: Project, env: str) -> PlannedEnv:
    sdk, runtime = (lockfiles.read(project.lock_path(env, half)) for half in VenvRole)
    return PlannedEnv(
        python=project.gate.envs[env].python, sdk_lock=sdk.sha256, runtime_lock=runtime.sha256, pins=sdk.pins
    )


def _requirements(
    project: Project, scope: str, options: Options, selection: Selection, gpu: bool
) -> tuple[dict[str, PlannedSuite], list[Required]]:
    gate = project.gate
    suites: dict[str, PlannedSuite] = {}
    required: list[Required] = []
    for name in gate.suites if scope == RELEASE else [scope]:
        suite = gate.suites[name]
        envs = (
            selection.envs or [env for env in suite.envs if not gate.envs[env].optional] or [inventory.NO_ENV]
        )
        listed = inventory.read(project.inventory_path(name), suite.envs)
        planned = suites[name] = PlannedSuite(
            envs=envs,
            spread=suite.regions,
            blocking=suite.blocking or scope != RELEASE,
            retries=suite.retries,
            select=suite.select if scope == RELEASE else "",
            command=bool(suite.command),
            one_region=bool(suite.command)
            or any("{region}" in word or "{image}" in word for word in suite.pytest_args),
            allow_skips=gate.allow_skips | suite.allow_skips,
            without_inventory=[env for env in envs if not listed.get(env)],
        )
        usual = [env for env in suite.envs if not gate.envs[env].optional]
        at_home = {
            entry.test for env in usual for entry in listed.get(env, []) if needs.is_for(entry.needs, env)
        }
        for env in envs:
            where = facts.by_region(
                project, options, name, env, regions=selection.regions or gate.regions, gpu=gpu
            )
            for entry in listed.get(env, []):
                # Another env's test is no result here. One that is no env's stays, as not covered.
                own = needs.is_for(entry.needs, env) or entry.test not in at_home
                if own and entry.is_selected(planned.select):
                    image = image_of(project, options, name, env, entry.test)
                    placed = _place(name, env, entry, where, each_region=suite.regions == "all")
                    required += (replace(each, image=image) for each in placed)
    return suites, required


def _place(
    suite: str, env: str, entry: CollectedTest, where: dict[str, needs.Capabilities], *, each_region: bool
) -> Iterator[Required]:
    reasons = {region: needs.why_not(entry.needs, known) for region, known in where.items()}
    for group in [[region] for region in where] if each_region else [list(where)]:
        able = [region for region in group if not reasons[region]]
        why_not = (
            "" if able else max((reasons[region] for region in group), key=lambda why: why == needs.NO_GPU)
        )
        region = group[0] if each_region else NO_REGION
        yield Required(
            suite=suite,
            env=env,
            region=region,
            test=entry.test,
            regions=able,
            why_not=why_not,
            labels=entry.labels,
            types=needs.instance_types(entry.needs, where[group[0]]),
        )
