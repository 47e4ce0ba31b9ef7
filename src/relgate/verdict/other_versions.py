"""Venvs that hold another version of the candidate's package. A release that has used one is not GO."""

from relgate.config import VenvRole
from relgate.plan.model import RELEASE, Plan
from relgate.text import sentence
from relgate.verdict.model import Problem, ShardReport


def find(plan: Plan, reports: list[ShardReport]) -> tuple[list[Problem], list[str]]:
    """Return a problem, or else a notice, for each such venv that was used."""
    problems, notices = [], []
    for other in plan.other_versions:
        suites = {
            report.launch.suite
            for report in reports
            if report.launch.env == other.env and report.launch.suite in plan.suites
            for tried in report.tries
            if other.role is VenvRole.SDK or tried.jobs or tried.runtimes
        }
        reason = plan.candidate_config.allow_other_versions.get(other.env)
        is_required = plan.scope == RELEASE and any(plan.suites[suite].blocking for suite in suites)
        if other.blocks and is_required and not reason:
            allow = "If that is intended, give the reason under candidate.allow_other_versions."
            problems.append(Problem(f"{other} {other.remedy} {allow}"))
        elif suites:
            notices.append(
                sentence(f"{other} gate.toml allows that: {reason}" if reason else f"{other} {other.remedy}")
            )
    return problems, notices
