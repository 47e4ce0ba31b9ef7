"""Reading the run that a new plan is to be compared with, and refusing one that cannot serve."""

from pathlib import Path

from relgate import files
from relgate.backends.base import get_backend
from relgate.config import Project
from relgate.errors import GateError
from relgate.evidence import run_folder, stored_verdict
from relgate.evidence.stored_verdict import StoredResult
from relgate.plan.model import Baseline, BaselineResult, Options, Plan
from relgate.verdict.model import Decision

_REMEDY = 'Name the folder of a release that was GO on this backend, or run without one: --baseline ""'


def load(project: Project, options: Options) -> Baseline | None:
    """Return the baseline that the command line names, or else gate.toml."""
    named = project.gate.baseline if options.baseline is None else options.baseline
    if not named:
        return None
    base = project.root if options.baseline is None else Path()
    folder = base / named.replace("{backend}", options.backend)
    run_dir, plan = _find(folder)
    try:
        verdict = stored_verdict.read(run_dir)
    except GateError as error:
        raise _refusal(folder, str(error)) from error
    if verdict.plan_hash != plan.hash:
        raise _refusal(folder, f"Its plan is of the run {plan.run_id}, and its verdict of another. {_REMEDY}")
    real_aws = not get_backend(options.backend).stand_in()
    where = stored_verdict.backend_label(options.backend, real_aws=real_aws)
    if verdict.decision is not Decision.GO:
        only_part = ", which is for only a part of a release," if verdict.decision is Decision.PASS else ""
        raise _refusal(folder, f"Its decision is {verdict.decision}{only_part} and not GO. {_REMEDY}")
    if verdict.where != where:
        raise _refusal(folder, f"Its backend is {verdict.where}, and this run's is {where}. {_REMEDY}")
    return Baseline(
        folder=files.shown(run_dir),
        run_id=plan.run_id,
        plan_hash=plan.hash,
        sha256=files.sha256(run_dir / run_folder.VERDICT),
        commit=plan.candidate.commit,
        has_metrics=bool(verdict.metrics),
        packages=plan.packages(),
        results=[_for_plan(result) for result in verdict.results],
    )


def check_is_that_of(plan: Plan, named: str | None) -> None:
    """Refuse a --baseline other than that of a stored plan. The plan has its content, so it may be gone."""
    if named in (None, plan.options.baseline):
        return
    planned = plan.baseline.run_id if plan.baseline else ""
    given = _find(Path(named.replace("{backend}", plan.backend)))[1].run_id if named else ""
    # If the first command named reports/latest, that has since moved on to the plan's own run.
    if given != planned and not (planned and given == plan.run_id):
        raise GateError(
            f"Run {plan.run_id} was planned with {f'the baseline {planned}' if planned else 'no baseline'}. "
            "Leave --baseline out, or start a new run."
        )


def _find(folder: Path) -> tuple[Path, Plan]:
    if folder.is_file() and folder.name in (run_folder.PLAN, run_folder.VERDICT):
        folder = folder.parent
    if not folder.is_dir():
        raise _refusal(folder, f"There is no such folder. {_REMEDY}")
    try:
        return run_folder.find_run(folder, folder)
    except GateError as error:
        raise _refusal(folder, str(error)) from error


def _refusal(folder: Path, why: str) -> GateError:
    return GateError(f"{files.shown(folder)} cannot be the baseline. {why}")


def _for_plan(result: StoredResult) -> BaselineResult:
    return BaselineResult(
        suite=result.suite,
        env=result.env,
        region=result.region,
        test=result.test,
        outcome=(result.detail.excused or result.outcome).value,
        metrics=result.detail.metrics,
        machine=result.detail.machine,
    )
