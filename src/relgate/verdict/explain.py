"""Putting a decision into words: its reasons and its notices."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from pytest_relgate._protocol.events import Job
from relgate.backends import script_errors
from relgate.config import VenvRole
from relgate.plan import frameworks
from relgate.plan.model import Plan
from relgate.text import clipped, counted, listed, sentence, short_name
from relgate.verdict import outcomes
from relgate.verdict.model import (
    PASSES,
    SCRIPT_FAILED,
    Decision,
    Gap,
    Outcome,
    Result,
    ShardReport,
)

_MAX_CAUSES = 12
_MAX_CAUSE_LENGTH = 500
_MAX_WARNINGS = 10
_VERBS = {  # For one test, and for several.
    Outcome.FAILED: ("failed", "failed"),
    Outcome.INFRA: ("hit an infrastructure error", "hit an infrastructure error"),
    Outcome.MISSING: ("has no result", "have no result"),
    Outcome.SKIPPED: ("was skipped", "were skipped"),
}
_SCRIPT_ERROR = re.compile(r'ErrorMessage "(.*?)"?\s*(?:^Command |\Z)', re.DOTALL | re.MULTILINE)
_PYDANTIC_HEADING = re.compile(r"\d+ validation errors? for \S+$")
_EXCEPTION = re.compile(r"^\W*([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
_ASSERTION = re.compile(r"AssertionError\b|assert |Failed: ")
_QUOTED_ERROR = re.compile(r"^\s*([\w.]*(?:Error|Exception): .*|\S+: error: .*)")


def cause(message: str, jobs: Iterable[Job] = ()) -> str:
    """Return one line about what went wrong, which is the same for all results with the same fault.

    It is the training script's own error if the message has one, or the error in the output that an
    assertion quotes, and otherwise the message's first line. The names of jobs are left out.
    """
    message = message.strip()
    if (last := message.rpartition("\n")[2]).startswith(SCRIPT_FAILED):
        line = last
    elif "ErrorMessage" in message and (script := _SCRIPT_ERROR.search(message)) and script[1].strip():
        errors = _EXCEPTION.findall(script[1]) or script[1].strip().splitlines()
        line = SCRIPT_FAILED + errors[-1].strip()
    elif "\n" in message and _ASSERTION.match(message) and (quoted := _quoted_error(message)):
        line = quoted
    else:
        line, _, rest = message.partition("\n")
        if _PYDANTIC_HEADING.search(line):  # SDK 3 checks its arguments with pydantic.
            line = f"{line}: {' '.join(rest.partition(' [type=')[0].split())}"
        elif line.rstrip().endswith(":"):
            line = " ".join([line.strip(), rest.strip().partition("\n")[0]]).strip()
    for name in sorted((job.name for job in jobs if job.name), key=len, reverse=True):
        line = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "…", line)
    return clipped(line, _MAX_CAUSE_LENGTH)


def _quoted_error(message: str) -> str:
    if found := script_errors.find(message.splitlines()):
        return str(found)
    quoted = re.split(r"(?m)^ *assert ", message)[0].strip().splitlines()  # pytest's explanation follows it.
    return quoted[-1].strip() if len(quoted) > 1 and _QUOTED_ERROR.match(quoted[-1]) else ""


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
    yield from _unused_retries(plan, reports, all_results)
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


def _unused_retries(plan: Plan, reports: list[ShardReport], all_results: list[Result]) -> Iterator[str]:
    """Yield why failed tests did not get the retries that they are allowed, since they may only be flaky."""
    tests: defaultdict[str, dict[str, None]] = defaultdict(dict)
    commands = outcomes.commands_by_launch(reports)
    for result in (result for result in all_results if result.outcome is Outcome.FAILED):
        retries = outcomes.retries_of(result.detail.tries, plan.suites[result.suite].retries)
        tries = outcomes.tries_of_failing_command(result.detail.tries, retries, commands)
        if result.detail.waivable and sum(tried.outcome is Outcome.FAILED for tried in tries) <= retries:
            last = tries[-1]
            if last.outcome is Outcome.FAILED:
                why = "The shard ended before the retry."
            else:
                why = f"The retry {_VERBS[last.outcome][0]}: {sentence(cause(last.message, last.jobs))}"
            tests[why][short_name(result.test)] = None
    for why, names in list(tests.items())[:_MAX_CAUSES]:
        yield f"{listed(list(names))} did not get every retry that is allowed. {why}"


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
