"""The plan for a request: a new one, with its wheels, images and quotas looked up, or a frozen one."""

import contextlib
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from relgate.aws import account
from relgate.backends.client import AwsClient
from relgate.backends.local import faults
from relgate.backends.local.settings import ACCOUNT
from relgate.candidate import Image, Wheel
from relgate.candidate import wheels as candidate_wheels
from relgate.config import Project
from relgate.errors import GateError, Undecidable, suggest
from relgate.plan import making, model
from relgate.plan.model import RELEASE, Options, Plan
from relgate.run import folders, workshop
from relgate.run.request import Request


def new(project: Project, request: Request, *, less: Sequence[Path] = ()) -> Plan:
    """An image that cannot be pinned becomes one of the plan's obstacles, so there is still a verdict."""
    options = request.options
    plan = making.draft(project, request.scope, options, request.selection)
    wheels = find_wheels(project, options, list(plan.envs))
    if options.sdk:
        sdk = Path(options.sdk).resolve()
        plan = replace(
            plan,
            envs={
                name: replace(env, moved=candidate_wheels.pins_moved_by_sdk(project, name, sdk))
                for name, env in plan.envs.items()
            },
        )
    service, obstacles = AwsClient(), []
    images = []
    for name in dict.fromkeys(
        filter(None, (*options.images.values(), *(each.image for each in plan.required if each.regions)))
    ):
        try:
            images.append(_pin(project, plan, name, service))
        except Undecidable as error:
            obstacles.append(str(error))
    quotas = {region: _account_quotas(plan, region, service) | project.gate.quotas for region in plan.regions}
    return making.freeze(
        project,
        plan,
        wheels=list(wheels.values()),
        images=images,
        quotas=quotas,
        obstacles=obstacles,
        less=[*less, *(path for path, _ in wheels)],
    )


def frozen(project: Project, request: Request) -> tuple[Plan, Options]:
    """The plan of --plan or --resume, and its options with the wheels where they are on this machine."""
    plan = model.load(request.plan_file) if request.plan_file else folders.find_run(None, project.reports)[1]
    if request.scope != RELEASE:
        project.check_suite(request.scope)
    _check_selection(plan, request)
    options = plan.options.overridden_by(request.options, backend=request.backend_given)
    if options.without_paths() != plan.options.without_paths():
        had, asked = (shlex.join(each.arguments()) or "no options" for each in (plan.options, options))
        raise GateError(
            f"Run {plan.run_id} was planned with {had}, not {asked}. Leave the option out, "
            "or start a new run."
        )
    wheels = find_wheels(project, options, list(plan.envs))
    less = [*(path for path, _ in wheels), *filter(None, [request.plan_file])]
    making.check_unchanged(project, plan, wheels=list(wheels.values()), less=less)
    _check_images(project, plan)
    return plan, options


def find_wheels(project: Project, options: Options, envs: list[str]) -> dict[tuple[Path, str], Wheel]:
    found = candidate_wheels.examine(project, envs, sdk=options.sdk, runtime=options.wheels)
    return {(path, wheel.role): wheel for path, wheel in found}


def check_faults(plan: Plan, request: Request) -> None:
    if faults.read(request.faults, request.faults_file) and plan.backend != "local":
        raise GateError("--fault needs --backend local. Give it to relgate serve, or leave --backend out.")


def order(
    project: Project, plan: Plan, request: Request, options: Options, envs: list[str]
) -> workshop.Order:
    """Return what the plan needs set up in these envs."""
    return workshop.Order(
        envs=envs,
        backend=plan.backend,
        wheels=find_wheels(project, options, list(plan.envs)),
        moved={name: env.moved for name, env in plan.envs.items()},
        images=plan.candidate.images,
        faults=request.faults,
        faults_file=request.faults_file,
    )


def fill(template: str, region: str, account: Callable[[], str]) -> str:
    named = template.replace("{region}", region)
    return named.replace("{account}", account()) if "{account}" in named else named


def caller_account(project: Project, backend: str, service: AwsClient) -> str:
    return account.identify(project.home_region, service) if backend == "aws" else ACCOUNT


def _pin(project: Project, plan: Plan, name: str, service: AwsClient) -> Image:
    regions = dict.fromkeys(region for each in plan.required if each.image == name for region in each.regions)
    given = (
        plan.options.values.get("account") or project.gate.aws.account or project.gate.values.get("account")
    )
    named = {
        region: fill(
            name,
            region or project.home_region,
            lambda: given or caller_account(project, plan.backend, service),
        )
        for region in regions or [""]
    }
    if plan.backend == "aws":
        from relgate.aws import images

        digest, pinned = images.pin(named, service)
    else:
        from relgate.backends.local.images import pin

        digest, pinned = pin(named)
    return Image(name=name, digest=digest, named=named, uris=pinned)


def _check_images(project: Project, plan: Plan) -> None:
    """Jobs run by digest, but a tag that has moved means that the user is testing something else."""
    for image in plan.candidate.images:
        with contextlib.suppress(Undecidable):
            if (now := _pin(project, plan, image.name, AwsClient()).digest) != image.digest:
                raise GateError(
                    f"The candidate has changed since run {plan.run_id} was planned: the image {image.name} "
                    f"is {now}, not {image.digest}. Undo that, or start a new run."
                )


def _account_quotas(plan: Plan, region: str, service: AwsClient) -> dict[str, int]:
    """None where they cannot be read; the preflight says why."""
    if plan.backend == "aws" and any(region in each.regions for each in plan.required):
        from relgate.aws import quotas

        with contextlib.suppress(Exception):
            return quotas.read(region, service)
    return {}


def _check_selection(plan: Plan, request: Request) -> None:
    subject = f"Run {plan.run_id} was planned"
    if request.scope not in (plan.scope, *plan.suites):
        raise GateError(
            f"{subject} for {plan.scope}, not {request.scope}. Name its plan with --plan, or start a new run."
        )
    suites = plan.suites.values() if request.scope == RELEASE else [plan.suites[request.scope]]
    envs = [env for suite in suites for env in suite.envs]
    regions = request.selection.regions if any(suite.spread != "none" for suite in suites) else []
    for noun, asked_for, known in (("env", request.selection.envs, envs), ("region", regions, plan.regions)):
        for name in asked_for:
            if name not in known:
                raise GateError(f'{subject} without the {noun} "{name}". {suggest(name, known)}')
