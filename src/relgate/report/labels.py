"""The words and symbols that all reports share."""

import re
import sys
from collections.abc import Iterator, Mapping

from pytest_relgate._protocol.events import Job
from relgate.plan.model import RELEASE
from relgate.text import counted, figure, listed
from relgate.verdict.model import Changes, Comparison, Decision, MetricStatus, Outcome, Result, Use, Verdict

WORST_FIRST = (
    Outcome.FAILED,
    Outcome.INFRA,
    Outcome.MISSING,
    Outcome.SKIPPED,
    Outcome.FLAKY,
    Outcome.WAIVED,
    Outcome.PASSED,
    Outcome.NOT_APPLICABLE,
)
SIGNS = dict(zip(WORST_FIRST, "✕!?»↻≈✓·", strict=True))
_LOG_STREAM = re.compile(r"^--- \S+/(\S+)-\d+ ---$\n?", re.MULTILINE)
_ESCAPE = re.compile(r"(?<!\\)\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_SIGN_OF_FAILURE = re.compile(r"Traceback \(most|\bERROR\b")


def word(outcome: str) -> str:
    return outcome.replace("_", " ")


def tally(counts: Mapping[Outcome, int]) -> str:
    return ", ".join(f"{counts[outcome]:,} {word(outcome)}" for outcome in Outcome if counts.get(outcome))


def meaning(verdict: Verdict) -> str:
    """Return what the decision means for the release."""
    if verdict.decision is Decision.GO:
        where = "" if verdict.real_aws else ", as far as a run without AWS can tell"
        return f"The candidate may be released{where}."
    if verdict.decision is Decision.PASS:
        return "These tests passed. Only a whole release run can give a GO."
    if verdict.decision is Decision.NO_GO:
        return "Do not release: something failed."
    return "Do not release yet: some required evidence is missing."


def subject(verdict: Verdict) -> str:
    if not verdict.scope:
        return "JUnit reports"
    return "Release" if verdict.scope == RELEASE else f"Suite {verdict.scope}"


def caveat(verdict: Verdict) -> tuple[str, str] | None:
    """Return a label and a sentence for a run that must not be taken for one on AWS."""
    if verdict.is_local:
        return "Local run", "Its jobs trained on one machine, not on SageMaker."
    if verdict.backend and not verdict.real_aws:
        return "Not real AWS", "Another endpoint stood in for it."
    return None


def candidate(verdict: Verdict) -> Iterator[tuple[str, str, str]]:
    """Yield each part of the candidate as a label, an identifier and a remark."""
    parts = verdict.candidate
    changes = parts.uncommitted
    if parts.commit:
        remark = f"with {counted(len(changes), 'uncommitted change')}: {listed(changes)}"
        yield (
            "Commit",
            parts.commit,
            "not checked for uncommitted changes" if parts.git_error else remark if changes else "",
        )
    if parts.source:
        yield "Source hash", parts.source[:12], ""
    by = {found.digest: use(found) for found in verdict.exercised}
    for wheel in parts.wheels:
        yield (
            "Wheel",
            wheel.file,
            f"sha256 {wheel.sha256[:12]}, in {', '.join(wheel.envs)}; {by[wheel.sha256]}",
        )
    for image in parts.images:
        yield "Image", image.name, f"{image.digest}; {by[image.digest]}"


def use(found: Use) -> str:
    jobs = f", and imported by {counted(found.jobs, 'job')}" if found.jobs else ""
    return f"exercised by {', '.join(found.suites) or 'no suite'}{jobs}"


def cost(verdict: Verdict) -> str:
    label = "Cost" if verdict.real_aws else "Cost, had this been AWS"
    return f"{label}: {verdict.cost}" if verdict.cost else ""


def readable(test: str) -> str:
    """Return a test's id with the letters that pytest has escaped in its parameters."""

    def letter(escape: re.Match[str]) -> str:
        character = chr(min(int(escape[0][2:], 16), sys.maxunicode))
        return character if character.isprintable() and not character.isascii() else escape[0]

    if "\\" not in test:
        return test
    name, bracket, parameters = test.partition("[")
    return name + bracket + _ESCAPE.sub(letter, parameters)


def changed_tests(changes: Changes) -> dict[str, list[str]]:
    return {
        "New failures": changes.new_failures,
        "Fixed tests": changes.fixed,
        "Added tests": changes.added,
        "Removed tests": changes.removed,
    }


def worst_first(comparisons: list[Comparison]) -> list[Comparison]:
    return sorted(
        comparisons, key=lambda found: (not found.unsettled, -list(MetricStatus).index(found.status))
    )


def metric_value(value: float | None) -> str:
    return "" if value is None else figure(value)


def metric_status(found: Comparison) -> str:
    excuse = ", waived" if found.waivers else ", not blocking" if found.unsettled and found.informing else ""
    return word(found.status) + excuse


def job_state(job: Job) -> str:
    detail = job.secondary_status if job.secondary_status != job.status else ""
    stopped_by = f"by {job.stopped_by}" if job.stopped_by else ""
    return ", ".join(filter(None, (job.status, detail, job.error_code, stopped_by)))


def remark(result: Result) -> str:
    """Return why a result that went wrong does not block, or else what is unusual about it."""
    detail = result.detail
    if detail.excused:
        return f"{detail.excused}, and waived by {', '.join(waiver.owner for waiver in detail.waivers)}"
    if detail.allowed:
        return f"allowed: {detail.allowed}"
    return "not blocking" if detail.informing else "not in the inventory" if detail.unplanned else ""


def traceback(result: Result) -> str:
    text, message = result.detail.text, result.detail.message
    return text or (message if "\n" in message.strip() or len(message) > 400 else "")


def host_logs(result: Result) -> list[tuple[str, str]]:
    """Return a title and the end of each host's log, for the last job with logs. Failed hosts are first."""
    whole = next((job.log_tail for job in reversed(result.jobs) if job.log_tail), "")
    untitled, *parts = _LOG_STREAM.split(whole)
    logs = [("the job", untitled), *zip(parts[::2], parts[1::2], strict=True)]
    titled = [(f"End of the log of {host}", log) for host, log in logs if log.strip()]
    return sorted(titled, key=lambda pair: not _SIGN_OF_FAILURE.search(pair[1]))
