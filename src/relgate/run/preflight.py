"""What a run needs of this machine and of the account, checked before anything is spent."""

import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_relgate._protocol import variables
from relgate.aws import account, quotas
from relgate.backends.client import AwsClient
from relgate.backends.local import launch
from relgate.config import Project, VenvRole
from relgate.envs import interpreters, lockfiles, venvs
from relgate.errors import Undecidable
from relgate.plan import facts
from relgate.plan.model import Plan
from relgate.report import terminal
from relgate.run import planning
from relgate.run.assignments import Assignment
from relgate.run.workshop import Workshop

_GIB = 2**30
_ROOM = {"sdk": _GIB // 2, "runtime": 4 * _GIB}  # with a framework, and with uv's cache


@dataclass(frozen=True)
class Finding:
    """A problem with its remedy. One that does not block may cost some tests their result."""

    text: str
    blocks: bool = True


def everything(project: Project, plan: Plan) -> list[Finding]:
    places = [(name, env) for name, suite in plan.suites.items() for env in suite.envs]
    found = [*map(Finding, plan.obstacles), *_machine(project, plan, places), *_namespaces(plan, places)]
    found += _account(project, plan, places) if plan.backend == "aws" else ()
    found += _quotas(plan)
    return list(dict.fromkeys(found))


def before_run(workshop: Workshop, plan: Plan, todo: list[Assignment]) -> str:
    """Print what is amiss, and return why the run cannot start, if it cannot.

    On `local` nothing is spent, so what ails one env is left to that env's shards.
    """
    project, places = workshop.project, [(each.suite, each.env) for each in todo]
    found = [*map(Finding, plan.obstacles), *_quotas(plan)]
    if plan.backend == "aws":
        found += [
            *_machine(project, plan, places),
            *_namespaces(plan, places),
            *_account(project, plan, places),
        ]
    found += _wheels(workshop, plan, places)
    for finding in dict.fromkeys(found):
        terminal.say(f"{'Problem' if finding.blocks else 'Warning'}: {finding.text}")
    blocking = " ".join(dict.fromkeys(finding.text for finding in found if finding.blocks))
    return f"the run did not start. {blocking}" if blocking else ""


def _runs_here(plan: Plan, suite: str) -> bool:
    return plan.backend == "local" or plan.suites[suite].spread == "none"


def _wheels(workshop: Workshop, plan: Plan, places: list[tuple[str, str]]) -> Iterator[Finding]:
    """Install the halves that hold a candidate now, so that a conflict is refused before any test."""
    for (env, kind), half in workshop.halves.items():
        if not half.wheels:
            continue
        used = kind == "sdk" or any(_runs_here(plan, suite) for suite, own in places if own == env)
        if kind == "runtime" and plan.backend == "aws":
            yield Finding(
                f"Jobs on SageMaker run their image, not the runtime of {env} with its wheel. "
                "To test the wheel there, build it into an image and give --image.",
                blocks=False,
            )
        try:
            if used:
                venvs.install(half, terminal.say)
        except Undecidable as error:
            yield Finding(str(error))


def _machine(project: Project, plan: Plan, places: list[tuple[str, str]]) -> Iterator[Finding]:
    wanted = {
        (env, kind)
        for suite, env in places
        if env
        for kind in VenvRole
        if kind == "sdk" or _runs_here(plan, suite)
    }
    for env in dict.fromkeys(env for suite, env in places if not plan.suites[suite].command):
        if problem := lockfiles.why_pytest_unsupported(project.lock_path(env, VenvRole.SDK)):
            yield Finding(problem)
    lacking = []
    for env, kind in sorted(wanted):
        try:
            interpreters.find(project.gate.envs[env].python)
            lacking += [] if venvs.locate(project, env, kind).installed else [kind]
        except Undecidable as error:
            lacking.append(kind)
            yield Finding(str(error))
    compiler = shlex.split(os.environ.get("CC") or "cc")[0]
    if "runtime" in lacking and not shutil.which(compiler):
        yield Finding(
            f'There is no C compiler "{compiler}", and sagemaker-training is built from '
            "source. Install one: apt-get install build-essential"
        )
    folder = next(each for each in (venvs.home(project), *venvs.home(project).parents) if each.exists())
    free, needed = shutil.disk_usage(folder).free, sum(_ROOM[kind] for kind in lacking) + _GIB // 2
    if free < needed:
        text = f"{folder} has {free / _GIB:.1f} GiB free, and the envs may need {needed / _GIB:.1f}."
        yield Finding(f"{text} Free some, or set {variables.ENVS_DIR}.", blocks=free < _GIB // 2)


def _namespaces(plan: Plan, places: list[tuple[str, str]]) -> Iterator[Finding]:
    if any(_runs_here(plan, suite) for suite, _ in places) and (why := launch.why_no_namespaces()):
        yield Finding(why, blocks=False)


def _account(project: Project, plan: Plan, places: list[tuple[str, str]]) -> Iterator[Finding]:
    in_cloud = [(suite, env) for suite, env in places if not _runs_here(plan, suite)]
    if not in_cloud:
        return
    service = AwsClient()
    try:
        caller = account.identify(plan.regions[0], service)
    except Undecidable as error:
        yield Finding(str(error))
        return
    if project.gate.aws.account not in ("", caller):
        yield Finding(
            f"The credentials are for the account {caller}, "
            f"but gate.toml names {project.gate.aws.account}. Log in to that one."
        )
    values = [facts.values(project, plan.options, suite, env) for suite, env in in_cloud]
    for role in dict.fromkeys(each["role"] for each in values):
        yield from map(Finding, account.role_problems(role, plan.regions[0], service))
    for region in plan.regions:
        for bucket in dict.fromkeys(each["bucket"] for each in values if each.get("bucket")):
            yield from map(
                Finding,
                account.bucket_problems(planning.fill(bucket, region, lambda: caller), region, service),
            )
        try:
            if plan.quotas.get(region) == project.gate.quotas:  # planning has read none
                quotas.read(region, service)
        except Exception as error:
            yield Finding(
                f"The quotas of {region} cannot be read: {error}. Allow that, or list them under [quotas].",
                blocks=False,
            )


def _quotas(plan: Plan) -> Iterator[Finding]:
    needed = {(region, name) for each in plan.required for region in each.regions for name in each.types}
    for region, name in sorted(needed):
        if plan.quotas.get(region, {}).get(name) == 0:
            yield Finding(
                f"The quota for {name} in {region} is 0. "
                f'Ask for "{name} for training job usage" in Service Quotas.',
                blocks=False,
            )
