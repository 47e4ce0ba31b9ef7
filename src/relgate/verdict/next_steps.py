"""The commands that a verdict says to type next."""

import re
import shlex

from msgspec.structs import replace

from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR
from relgate.plan.model import RELEASE, Options, Plan, Selection
from relgate.verdict.model import Decision, Outcome, Problem, Result, Try, Verdict

_MAX_TESTS_IN_COMMAND = 10
_ENV_REMEDY = re.compile(r"it with: (relgate lock|(?:\w+=.*? )?relgate install --env [\w-]+)")
# A remedy with these words changes the candidate, and a changed candidate cannot be resumed.
_CHANGES_CANDIDATE = re.compile(r"Correct \S+ in gate\.toml|run:? relgate (lock|inventory)")
# These say that the suite itself has kept a test from running, as it will next time.
_NOT_RUN_BY_SUITE = re.compile(
    r"during collection: |pytest deselected it|: \w*(Import|NotFound|Syntax|Name)Error\b"
)


def next_command(plan: Plan, verdict: Verdict, problems: list[Problem]) -> str:
    """Return the command that repeats the failures, or that fetches what an INCOMPLETE run lacks."""
    blocking = [result for result in verdict.results if result.blocks]
    if verdict.decision is Decision.NO_GO:
        failed = [result for result in blocking if result.outcome is Outcome.FAILED]
        worse = {(found.test, found.place) for found in verdict.metrics if found.is_regression}
        failed += [result for result in verdict.results if worse and (result.test, result.place) in worse]
        return _rerun_commands(plan, failed)
    if verdict.decision is not Decision.INCOMPLETE:
        return ""
    if remedy := next((problem.command for problem in problems if problem.command), ""):
        return remedy
    missing = [result.detail.message for result in blocking if result.outcome is Outcome.MISSING]
    if env_remedy := next(filter(None, map(_ENV_REMEDY.search, missing)), None):
        return env_remedy[1]
    if not blocking or problems or plan.obstacles or any(map(_CHANGES_CANDIDATE.search, missing)):
        return _run(plan, plan.scope, plan.selection.arguments() + plan.options.arguments())
    # Resuming would only repeat these, so the command is the one that shows whether a change has helped.
    if all(map(_needs_a_change, blocking)):
        return _rerun_commands(plan, blocking)
    return resume_command(plan)


def resume_command(plan: Plan) -> str:
    return _run(plan, plan.scope, ["--resume"])


def rerun_command(plan: Plan, suite: str, results: list[Result]) -> str:
    """Return the command that runs these tests of one suite again."""
    names = list(dict.fromkeys(_keyword(result) for result in results))
    can_select = all(names) and len(names) <= _MAX_TESTS_IN_COMMAND and not plan.suites[suite].command
    selection = replace(_places(results), keyword=" or ".join(names) if can_select else "")
    # It may be only other tests that use the candidate, and these must still be able to pass by themselves.
    candidates = [*plan.candidate.wheels, *plan.candidate.images]
    options = replace(_options_for(plan, selection.envs), allow_unexercised=bool(candidates))
    return _run(plan, suite, selection.arguments() + options.arguments())


def debug_command(plan: Plan, result: Result) -> str:
    """Return the command that runs this test in the foreground, or "" if its suite is not pytest's."""
    if plan.suites[result.suite].command:
        return ""
    selection = replace(_places([result]), keyword=_keyword(result))
    options = replace(_options_for(plan, selection.envs), baseline=None, allow_unexercised=False)
    return shlex.join(["relgate", "debug", result.suite, *selection.arguments(), *options.arguments()])


def backend_lacks_something(tried: Try) -> bool:
    causes = [tried.message, *(job.reason for job in tried.jobs)]
    return not tried.transient and any(LOCAL_BACKEND_ERROR in cause for cause in causes)


def _needs_a_change(result: Result) -> bool:
    if result.outcome is Outcome.INFRA:
        return (
            any(map(backend_lacks_something, result.detail.tries[-1:]))
            and "is unavailable" not in result.detail.message
        )
    return result.outcome is Outcome.SKIPPED or bool(_NOT_RUN_BY_SUITE.search(result.detail.message))


def _rerun_commands(plan: Plan, results: list[Result]) -> str:
    suites = dict.fromkeys(result.suite for result in results)
    return "; ".join(
        rerun_command(plan, suite, [result for result in results if result.suite == suite])
        for suite in suites
    )


def _places(results: list[Result]) -> Selection:
    return Selection(
        envs=list(dict.fromkeys(result.env for result in results if result.env)),
        regions=list(dict.fromkeys(result.region for result in results if result.region)),
    )


def _options_for(plan: Plan, envs: list[str]) -> Options:
    """Leave out the wheels and images of other envs, which a command for only these would refuse."""
    options = plan.options
    unwanted = {wheel.file for wheel in plan.candidate.wheels if set(envs).isdisjoint(wheel.envs)}
    return replace(
        options,
        sdk=[path for path in options.sdk_wheels if path.rpartition("/")[2] not in unwanted],
        wheels=[(env, path) for env, path in options.wheels if env in envs],
        images={env: image for env, image in options.images.items() if env in envs},
    )


def _keyword(result: Result) -> str:
    """Return the test's name as -k can spell it, or "" for a result that is not a test's."""
    name, bracket, parameters = re.sub(r" #\d+$", "", result.test).partition("[")
    if "::" not in name or not result.detail.waivable:
        return ""
    name = name.rpartition("::")[2]
    if not re.fullmatch(r"[\w.+-]+", name) or name in ("and", "or", "not"):
        return ""
    return name + bracket + parameters if re.fullmatch(r"[\w.+\[\]-]*", parameters) else name


def _run(plan: Plan, scope: str, arguments: list[str]) -> str:
    if plan.has_nox_sessions:
        return shlex.join(["nox", "-s", scope, *(["--", *arguments] if arguments else [])])
    return shlex.join(["relgate", "run", *([] if scope == RELEASE else [scope]), *arguments])
