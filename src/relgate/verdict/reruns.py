"""The command to type next."""

import re
import shlex

from msgspec.structs import replace

from relgate.plan.model import Plan, Selection
from relgate.verdict.model import Decision, Outcome, Problem, Result, Verdict


def attach(plan: Plan, result: Result) -> Result:
    """Give a result that went wrong the command that runs it again, alone."""
    if result.outcome in (Outcome.PASSED, Outcome.NOT_APPLICABLE):
        return result
    return replace(result, detail=replace(result.detail, rerun=_rerun(plan, result.suite, [result])))


def next_command(plan: Plan, verdict: Verdict, problems: list[Problem]) -> str:
    blocking = [result for result in verdict.results if result.blocks]
    if verdict.decision is Decision.NO_GO:
        failed = [result for result in blocking if result.outcome is Outcome.FAILED]
        suites = dict.fromkeys(result.suite for result in failed)
        return "; ".join(
            _rerun(plan, suite, [result for result in failed if result.suite == suite]) for suite in suites
        )
    if verdict.decision is not Decision.INCOMPLETE:
        return ""
    if remedy := next((problem.command for problem in problems if problem.command), ""):
        return remedy
    if blocking and not problems:
        return resume_command(plan)
    return _nox(plan.scope, plan.selection.arguments() + plan.options.arguments())


def resume_command(plan: Plan) -> str:
    return _nox(plan.scope, ["--resume"])


def _rerun(plan: Plan, suite: str, results: list[Result]) -> str:
    planned = plan.suites[suite]
    envs = list(dict.fromkeys(result.env for result in results))
    names = list(dict.fromkeys(_keyword(result) for result in results))
    selection = Selection(
        envs=[env for env in envs if env],
        regions=list(dict.fromkeys(result.region for result in results if result.region)),
        keyword=" or ".join(names) if all(names) and len(names) <= 10 and not planned.command else "",
    )
    return _nox(suite, selection.arguments() + plan.options.arguments())


def _keyword(result: Result) -> str:
    """The test's name as -k can spell it; "" for what is no test."""
    name, bracket, parameters = re.sub(r" #\d+$", "", result.test).partition("[")
    if "::" not in name or not result.detail.waivable:
        return ""
    name = name.rpartition("::")[2]
    return name + bracket + parameters if re.fullmatch(r"[\w.+\[\]-]*", parameters) else name


def _nox(session: str, arguments: list[str]) -> str:
    return shlex.join(["nox", "-s", session, *(["--", *arguments] if arguments else [])])
