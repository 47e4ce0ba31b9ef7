"""A whole run: plan, launch, and always judge."""

import dataclasses
import shlex
from dataclasses import dataclass
from pathlib import Path

from pytest_relgate._protocol.events import StopCause
from relgate import config
from relgate.config import Project, Waiver
from relgate.plan import matrix
from relgate.plan.model import RELEASE, Options, Plan, Selection
from relgate.report import publishing
from relgate.run import assignments, estimates, folders, judging, launcher, planning, preflight, workshop
from relgate.run.assignments import Assignment
from relgate.run.invocation import Halt, Invocation
from relgate.run.request import Request
from relgate.verdict.model import Verdict


def run(project: Project, request: Request) -> Verdict:
    with launcher.halting(project.gate.deadline) as halt:
        waivers = config.find_waivers(None, project.root)
        if request.resume or request.plan_file:
            plan, options = planning.frozen(project, request)
        else:
            plan, options = planning.new(project, request), request.options
        planning.check_faults(plan, request)
        run_dir = folders.open_run(project.reports, plan, frozen_in=request.plan_file)
        publishing.withdraw(run_dir)
        this = _Run(project, request, plan, options, run_dir, waivers)
        if todo := this.divide(resume=request.resume):
            this.launch(todo, halt)
        verdict = this.judge()
        publishing.publish(verdict, run_dir)
        estimates.remember(project.reports, verdict)
        return verdict


@dataclass(frozen=True)
class _Run:
    project: Project
    request: Request
    plan: Plan
    options: Options
    run_dir: Path
    waivers: list[Waiver]

    @property
    def selection(self) -> Selection:
        return self.request.selection if self.request.selection.arguments() else self.plan.selection

    @property
    def is_ci_job(self) -> bool:
        """Whether this runs one part of a plan that is for more."""
        same = self.plan.scope == RELEASE or self.selection == self.plan.selection
        return self.request.scope != self.plan.scope or not same

    def divide(self, *, resume: bool) -> list[Assignment]:
        results = judging.judge(self.run_dir, self.plan, self.waivers).results if resume else []
        launches = judging.launches(self.run_dir, self.plan) if resume else []
        return assignments.divide(self.plan, self.request.scope, self.selection, results, launches)

    def judge(self) -> Verdict:
        if self.is_ci_job:
            return judging.judge_part(
                self.run_dir, self.plan, self.waivers, self.request.scope, self.divide(resume=False)
            )
        return judging.judge(self.run_dir, self.plan, self.waivers)

    def launch(self, todo: list[Assignment], halt: Halt) -> None:
        plan, request = self.plan, self.request
        order = planning.order(self.project, plan, request, self.options, [shard.env for shard in todo])
        order = dataclasses.replace(order, folder=self.run_dir / "local")
        with workshop.opened(self.project, order) as shop:
            if obstacle := preflight.before_run(shop, plan, todo):
                halt.call(obstacle, by=StopCause.INTERRUPT)
            invocation = Invocation(
                plan=plan,
                run_dir=self.run_dir,
                workshop=shop,
                selection=self.selection,
                narrowed=shlex.join(self.selection.arguments()) if request.scope == RELEASE else "",
                workers=request.workers or launcher.default_workers(plan, todo),
                short_of_cores=plan.backend == "local" and not request.workers,
                quota_sharers=matrix.at_once(plan) if self.is_ci_job else 1,
                halt=halt,
            )
            launcher.launch(invocation, todo)
