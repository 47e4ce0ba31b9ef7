"""Choosing the run that --resume goes on with."""

import contextlib
from pathlib import Path

from relgate.errors import GateError
from relgate.evidence import run_folder, stored_verdict
from relgate.plan import model
from relgate.plan.model import RELEASE, Plan
from relgate.verdict.model import Outcome

_MAX_RUNS = 100


def find_plan(reports: Path, scope: str) -> Plan:
    """Return the plan of the latest run, unless that has only run some tests of an earlier one again.

    A release goes back past the runs of single suites. A suite goes back past those of its runs that were
    narrowed and have nothing left to run, to one of the same source. Neither goes back to a run
    that has succeeded, whose verdict would seem to overrule the later one.
    """
    run_dir, latest = run_folder.find_run(None, reports)
    if latest.scope == RELEASE or (latest.scope == scope and not _is_finished_part(run_dir, latest)):
        return latest
    paths = sorted(reports.glob(f"[0-9]*/{run_folder.PLAN}"), key=lambda path: path.stat().st_mtime)
    for path in reversed(paths[-_MAX_RUNS:]):
        with contextlib.suppress(GateError):
            plan = model.load(path)
            is_same = scope == RELEASE or plan.candidate.source == latest.candidate.source
            if plan.scope == scope and is_same and not _is_finished_part(path.parent, plan):
                return latest if _has_succeeded(path.parent) else plan
    return latest


def _has_succeeded(run_dir: Path) -> bool:
    return (run_dir / run_folder.VERDICT).exists() and not stored_verdict.read(run_dir).decision.exit_code


def _is_finished_part(run_dir: Path, plan: Plan) -> bool:
    if not plan.selection.arguments() or not (run_dir / run_folder.VERDICT).exists():
        return False
    counts = stored_verdict.read(run_dir).counts
    return not counts[Outcome.MISSING] and not counts[Outcome.INFRA]
