"""A whole run: plan, launch, and always judge."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from relgate.config import Project
from relgate.errors import GateError, suggest
from relgate.plan import making, model
from relgate.plan.model import RELEASE, Options, Plan, Selection
from relgate.report import publishing
from relgate.run import assignments, durations, folders, judging, launcher, workshop
from relgate.run.shard import Invocation
from relgate.verdict.model import Verdict


@dataclass(frozen=True, kw_only=True)
class Request:
    scope: str
    backend: str | None = None
    values: dict[str, str]
    selection: Selection
    workers: int | None = None
    resume: bool = False
    plan_file: Path | None = None

    @property
    def options(self) -> Options:
        return Options(backend="aws" if self.backend == "aws" else "local", values=self.values)


def run(project: Project, request: Request) -> Verdict:
    with launcher.halting_on_signals() as halt:
        waivers = judging.find_waivers(None, project.root)
        plan = _plan_for(project, request)
        run_dir = folders.open_run(project.reports, plan, frozen_in=request.plan_file)
        publishing.withdraw(run_dir)
        selection = request.selection if request.selection.arguments() else plan.selection
        suites = list(plan.suites) if request.scope == RELEASE else [request.scope]
        earlier = judging.judge(run_dir, plan, waivers).results if request.resume else None
        if todo := assignments.divide(plan, suites, selection, earlier):
            narrowed = shlex.join(selection.arguments()) if request.scope == RELEASE else ""
            workers = request.workers or launcher.default_workers(plan.backend, todo)
            with workshop.opened(
                project, (each.env for each in todo), backend=plan.backend, backend_folder=run_dir / "local"
            ) as shop:
                launcher.launch(Invocation(plan, run_dir, shop, selection, narrowed, workers, halt), todo)
        if request.scope == plan.scope and (plan.scope == RELEASE or selection == plan.selection):
            verdict = judging.judge(run_dir, plan, waivers)
        else:
            verdict = judging.judge_part(
                run_dir, plan, waivers, request.scope, assignments.divide(plan, suites, selection)
            )
        publishing.publish(verdict, run_dir)
        durations.remember(project.reports, verdict)
        return verdict


def _plan_for(project: Project, request: Request) -> Plan:
    if not request.resume and not request.plan_file:
        return making.make(project, request.scope, request.options, request.selection)
    plan = model.load(request.plan_file) if request.plan_file else folders.find_run(None, project.reports)[1]
    if request.scope != RELEASE:
        project.check_suite(request.scope)
    _check_same(plan, request)
    making.check_unchanged(project, plan, less=[request.plan_file] if request.plan_file else [])
    return plan


def _check_same(plan: Plan, request: Request) -> None:
    """Options may repeat what a frozen plan says, but not change it."""
    subject = f"Run {plan.run_id} was planned"
    if request.scope not in (plan.scope, *plan.suites):
        raise GateError(
            f"{subject} for {plan.scope}, not {request.scope}. Name its plan with --plan, or start a new run."
        )
    wanted = replace(
        plan.options, backend=request.backend or plan.backend, values=plan.options.values | request.values
    )
    if wanted != plan.options:
        had, asked = (shlex.join(each.arguments()) or "--backend local" for each in (plan.options, wanted))
        raise GateError(f"{subject} with {had}, not {asked}. Leave the option out, or start a new run.")
    suites = plan.suites.values() if request.scope == RELEASE else [plan.suites[request.scope]]
    envs = [env for suite in suites for env in suite.envs]
    regions = request.selection.regions if any(suite.spread != "none" for suite in suites) else []
    for noun, asked_for, known in (("env", request.selection.envs, envs), ("region", regions, plan.regions)):
        for name in asked_for:
            if name not in known:
                raise GateError(f'{subject} without the {noun} "{name}". {suggest(name, known)}')
