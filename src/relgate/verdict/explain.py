"""Putting a decision into words: its reasons, its notices, and the command to type next."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from pytest_relgate._protocol.events import Job
from relgate.config import VenvRole
from relgate.plan import frameworks
from relgate.plan.model import Plan, Selection
from relgate.text import counted, listed, sentence, short_name
from relgate.verdict.model import (
    PASSES,
    SCRIPT_FAILED,
    Decision,
    Gap,
    Outcome,
    Problem,
    Result,
    ShardReport,
    Verdict,
)

_MAX_CAUSES = 12
_MAX_CAUSE_LENGTH = 400
_MAX_WARNINGS = 10
_MAX_TESTS_IN_COMMAND = 10
_VERBS = {  # For one test, and for several.
    Outcome.FAILED: ("failed", "failed"),
    Outcome.INFRA: ("hit an infrastructure error", "hit an infrastructure error"),
    Outcome.MISSING: ("has no result", "have no result"),
    Outcome.SKIPPED: ("was skipped", "were skipped"),
}
_ENV_REMEDY = re.compile(r"it with: (relgate lock|(?:\w+=.*? )?relgate install --env [\w-]+)")
# A remedy with these words changes the candidate, and a changed candidate cannot be resumed.
_CHANGES_CANDIDATE = re.compile(r"Correct \S+ in gate\.toml|run: relgate (lock|inventory)")
_SCRIPT_ERROR = re.compile(r'ErrorMessage "(.*?)"?\s*(?:^Command |\Z)', re.DOTALL | re.MULTILINE)
_PYDANTIC_HEADING = re.compile(r"\d+ validation errors? for \S+$")
_EXCEPTION = re.compile(r"^\W*([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)


def cause(message: str, jobs: Iterable[Job] = ()) -> str:
    """Return one line about what went wrong, which is the same for all results with the same fault.

    It is the training script's own error if the message has one, and otherwise the message's first line.
    The names of jobs are left out.
    """
    message = message.strip()
    if "ErrorMessage" in message and (script := _SCRIPT_ERROR.search(message)) and script[1].strip():
        errors = _EXCEPTION.findall(script[1]) or script[1].strip().splitlines()
        line = SCRIPT_FAILED + errors[-1].strip()
    elif (last := message.rpartition("\n")[2]).startswith(SCRIPT_FAILED):
        line = last
    else:
        line, _, rest = message.partition("\n")
        if _PYDANTIC_HEADING.search(line):  # SDK 3 checks its arguments with pydantic.
            line = f"{line}: {' '.join(rest.partition(' [type=')[0].split())}"
        elif line.rstrip().endswith(":"):
            line = " ".join([line.strip(), rest.strip().partition("\n")[0]]).strip()
    for name in sorted((job.name for job in jobs if job.name), key=len, reverse=True):
        line = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "…", line)
    return line if len(line) <= _MAX_CAUSE_LENGTH else f"{line[: _MAX_CAUSE_LENGTH - 1]}…"


def results(unsettled: Iterable[Result]) -> list[str]:
    """Return one sentence for each cause, with failures first."""
    causes: defaultdict[tuple[Outcome, str], list[Result]] = defaultdict(list)
    for result in unsettled:
        causes[result.outcome, cause(result.detail.message, result.jobs)].append(result)
    sentences = []
    for outcome, (one, many) in _VERBS.items():
        groups = [(why, group) for (kind, why), group in causes.items() if kind is outcome]
        for why, group in groups[:_MAX_CAUSES]:
            names = listed(list(dict.fromkeys(short_name(result.test) for result in group)))
            places = listed(list(dict.fromkeys(result.place for result in group)), separator="; ")
            subject = f"{names} {one}" if len(group) == 1 else f"{len(group)} tests {many}: {names}"
            sentences.append(sentence(f"{subject} ({places}){': ' if why else ''}{why}"))
        if rest := sum(len(group) for _, group in groups[_MAX_CAUSES:]):
            sentences.append(f"{rest} more {one if rest == 1 else many}; the report lists them.")
    return sentences


def gap(gap: Gap) -> str:
    subject = f"{short_name(gap.test)} ({gap.suite})" if gap.test else f"The suite {gap.suite}"
    return f"{subject} is not covered{f' in {gap.region}' if gap.region else ''}: {gap.why}."


def success(all_results: list[Result], counts: Counter[Outcome]) -> str:
    """Return the reason for a GO or a PASS."""
    passes = sum(counts[outcome] for outcome in PASSES)
    flaky = f" ({counts[Outcome.FLAKY]} only on a retry)" if counts[Outcome.FLAKY] else ""
    excused = {
        "waived": counts[Outcome.WAIVED],
        "skipped as allowed": sum(1 for result in all_results if result.detail.allowed),
    }
    others = " and ".join(f"{number} {how}" for how, number in excused.items() if number)
    besides = f", with another {others}" if others else ""
    return f"{counted(passes, 'test')} passed{flaky}{besides}, and nothing that is required is missing."


def caveats(plan: Plan, decision: Decision, gaps: list[Gap], left_out: int) -> Iterator[str]:
    """Yield what the reader must know about the limits of the decision."""
    if left_out:
        yield f"The command line left out {counted(left_out, 'test')}."
    if decision.exit_code:
        return
    if plan.is_local:
        yield "This run was local: its jobs trained on this machine, not on SageMaker."
    elif plan.endpoint:
        yield f"This run was not on real AWS: {plan.endpoint} stood in for it."
    if image := plan.options.values.get("image_uri"):
        yield f"The image {image} was only named to the tests. To make it the candidate, use --image."
    if gaps:
        yield not_covered(gaps)


def not_covered(gaps: list[Gap]) -> str:
    names = [f"{short_name(gap.test) or gap.suite} {gap.region}".strip() + f" ({gap.why})" for gap in gaps]
    return f"Not covered: {listed(names)}."


def notices(plan: Plan, reports: list[ShardReport], all_results: list[Result]) -> Iterator[str]:
    """Yield what is worth knowing but does not affect the decision."""
    if why := plan.candidate.git_error:
        yield f"The source may have uncommitted changes, because {why}. relgate verify will refuse this run."
    yield from pins_beyond_locks(plan)
    yield from _other_frameworks(plan, all_results)
    yield from _jobs_without_gpu(all_results)
    jobs = (job for result in all_results for job in result.jobs)
    if unconfined := sum(job.ran.get("hosts") == "processes" for job in jobs):
        yield (
            f"{counted(unconfined, 'job')} ran as plain processes, without isolation, and so could read "
            "files of this machine that a host on SageMaker does not have. relgate doctor says why."
        )
    if unplanned := [short_name(result.test) for result in all_results if result.detail.unplanned]:
        names = listed(list(dict.fromkeys(unplanned)))
        yield f"Not in the inventory, but counted: {names}. Add them with: relgate inventory"
    for reason in results(result for result in all_results if result.unsettled and not result.blocks):
        yield f"For information only: {reason}"

    warnings = [f"pytest warned: {text}" for report in reports for text in report.launch.warnings]
    for result in all_results:
        for tried in result.detail.tries:
            for text in tried.warnings:
                warnings.append(f"pytest warned about {short_name(result.test)} ({result.suite}): {text}")
    warnings = list(dict.fromkeys(warnings))
    yield from warnings[:_MAX_WARNINGS]
    if len(warnings) > _MAX_WARNINGS:
        yield f"pytest gave {len(warnings) - _MAX_WARNINGS:,} more such warnings. The report has them."


def _other_frameworks(plan: Plan, all_results: list[Result]) -> Iterator[str]:
    """Yield each framework version that gate.toml or a job asked for, and that the runtime does not have."""
    tests: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for result in (result for result in all_results if result.env in plan.envs):
        lock = plan.envs[result.env].runtime_lock
        for job in (job for job in result.jobs if job.ran.get("lock") == lock):
            for difference in frameworks.differences(plan, result.env, frameworks.asked_by_image(job.image)):
                tests[difference][short_name(result.test)] = None
    for difference, names in tests.items():
        yield f"The jobs of {listed(list(names))} asked for {difference}."
    in_values = frameworks.differences_in_values(plan)
    yield from (text for text in in_values if not any(difference in text for difference in tests))


def _jobs_without_gpu(all_results: list[Result]) -> Iterator[str]:
    found = [(result, job) for result in all_results for job in result.jobs if job.ran.get("lacks_gpu")]
    if found:
        tests = list(dict.fromkeys(short_name(result.test) for result, _ in found))
        types = sorted({name for _, job in found for name in job.instances})
        yield f"The jobs of {listed(tests)} asked for {listed(types)}, but ran on a CPU for lack of a GPU."


def pins_beyond_locks(plan: Plan) -> Iterator[str]:
    for name, env in plan.envs.items():
        moved = {package: version for package, version in env.moved.items() if package in env.pins}
        new = {package: version for package, version in env.moved.items() if package not in env.pins}
        is_sdk = any(wheel.role is VenvRole.SDK for wheel in plan.candidate.wheels)
        if moved:
            subject = "For the candidate SDK" if is_sdk else "For the candidate"
            yield f"{subject}, {name} used {_versions(moved)} in place of its locked versions."
        for role, pins in ((VenvRole.SDK, new), (VenvRole.RUNTIME, env.added)):
            if pins:
                lock = f"envs/{name}/{role}.txt"
                yield f"The candidate needs more than {lock} holds, so the plan pins {_versions(pins)}."


def _versions(pins: dict[str, str]) -> str:
    return ", ".join(f"{package} {version}" for package, version in pins.items())


def next_command(plan: Plan, verdict: Verdict, problems: list[Problem]) -> str:
    """Return the command that repeats the failures, or that fetches what an INCOMPLETE run lacks."""
    blocking = [result for result in verdict.results if result.blocks]
    if verdict.decision is Decision.NO_GO:
        failed = [result for result in blocking if result.outcome is Outcome.FAILED]
        worse = {(found.test, found.place) for found in verdict.metrics if found.is_regression}
        failed += [result for result in verdict.results if worse and (result.test, result.place) in worse]
        suites = dict.fromkeys(result.suite for result in failed)
        return "; ".join(
            rerun_command(plan, suite, [result for result in failed if result.suite == suite])
            for suite in suites
        )
    if verdict.decision is not Decision.INCOMPLETE:
        return ""
    if remedy := next((problem.command for problem in problems if problem.command), ""):
        return remedy
    missing = [result.detail.message for result in blocking if result.outcome is Outcome.MISSING]
    if env_remedy := next(filter(None, map(_ENV_REMEDY.search, missing)), None):
        return env_remedy[1]
    needs_new_plan = plan.obstacles or any(map(_CHANGES_CANDIDATE.search, missing))
    if blocking and not problems and not needs_new_plan:
        return resume_command(plan)
    return _nox(plan.scope, plan.selection.arguments() + plan.options.arguments())


def resume_command(plan: Plan) -> str:
    return _nox(plan.scope, ["--resume"])


def rerun_command(plan: Plan, suite: str, failed: list[Result]) -> str:
    """Return the command that runs these tests of one suite again."""
    planned = plan.suites[suite]
    envs = list(dict.fromkeys(result.env for result in failed))
    names = list(dict.fromkeys(_keyword(result) for result in failed))
    selection = Selection(
        envs=[env for env in envs if env],
        regions=list(dict.fromkeys(result.region for result in failed if result.region)),
        keyword=" or ".join(names)
        if all(names) and len(names) <= _MAX_TESTS_IN_COMMAND and not planned.command
        else "",
    )
    # A wheel of the SDK's other version would be refused, since no env of this command has it.
    unwanted = {wheel.file for wheel in plan.candidate.wheels if set(envs).isdisjoint(wheel.envs)}
    sdk = [path for path in plan.options.sdk_wheels if path.rpartition("/")[2] not in unwanted]
    return _nox(suite, selection.arguments() + replace(plan.options, sdk=sdk).arguments())


def _keyword(result: Result) -> str:
    """Return the test's name as -k can spell it, or "" for a result that is not a test's."""
    name, bracket, parameters = re.sub(r" #\d+$", "", result.test).partition("[")
    if "::" not in name or not result.detail.waivable:
        return ""
    name = name.rpartition("::")[2]
    return name + bracket + parameters if re.fullmatch(r"[\w.+\[\]-]*", parameters) else name


def _nox(session: str, arguments: list[str]) -> str:
    return shlex.join(["nox", "-s", session, *(["--", *arguments] if arguments else [])])
