"""Putting the comparisons of metrics into words: the reasons that they give, and their notices."""

from collections import defaultdict
from collections.abc import Iterator

from relgate.plan.model import RELEASE, Plan
from relgate.text import counted, listed, short_name
from relgate.verdict.baseline import NO_BASELINE
from relgate.verdict.model import Comparison, MetricStatus, Problem, Verdict

_MAX_SENTENCES = 12


def problems(comparisons: list[Comparison]) -> list[Problem]:
    """Return what blocks. A value that is worse or not finite is a failure, and an absent one is not."""
    blocking = [found for found in comparisons if found.unsettled and not found.informing]
    return [
        Problem(reason, failure=is_failure)
        for is_failure in (True, False)
        for reason in _sentences([found for found in blocking if found.status.is_failure == is_failure])
    ]


def summary(plan: Plan, verdict: Verdict) -> Iterator[str]:
    """Yield how much was compared, if gate.toml has rules for this run."""
    if not verdict.metrics and not (plan.rules and plan.scope == RELEASE):
        return
    if not plan.baseline:
        yield f"Nothing was compared, because {NO_BASELINE}. Give one with --baseline RUN_DIR."
    elif verdict.decision.exit_code:
        return
    elif all(found.status is MetricStatus.NOT_COMPARED for found in verdict.metrics):
        yield f"Nothing was compared, because the baseline {plan.baseline.run_id} has none of these metrics."
    else:
        within = sum(found.status is MetricStatus.WITHIN for found in verdict.metrics)
        others = {
            "waived": sum(bool(found.waivers) for found in verdict.metrics),
            "not compared": sum(found.status is MetricStatus.NOT_COMPARED for found in verdict.metrics),
        }
        besides = " and ".join(f"{number:,} {how}" for how, number in others.items() if number)
        yield (
            f"Against the baseline {plan.baseline.run_id}, {counted(within, 'metric')} "
            f"{'is' if within == 1 else 'are'} within tolerance{f', with {besides}' if besides else ''}."
        )


def notices(comparisons: list[Comparison]) -> Iterator[str]:
    not_compared: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for found in comparisons:
        if found.status is MetricStatus.NOT_COMPARED and found.message != NO_BASELINE:
            not_compared[found.message][f"{found.name} of {short_name(found.test)}"] = None
    for why, names in not_compared.items():
        yield f"Not compared, because {why}: {listed(list(names))}."
    for reason in _sentences([found for found in comparisons if found.unsettled and found.informing]):
        yield f"For information only: {reason}"
    for reason in _sentences([found for found in comparisons if found.waivers]):
        yield f"Waived: {reason}"


def _sentences(comparisons: list[Comparison]) -> list[str]:
    """Return one sentence for each message, with the tests that have it."""
    by_message = defaultdict(list)
    for found in comparisons:
        by_message[found.message].append(found)
    sentences = []
    for message, group in list(by_message.items())[:_MAX_SENTENCES]:
        tests = listed(list(dict.fromkeys(short_name(found.test) for found in group)))
        places = listed(list(dict.fromkeys(found.place for found in group)), separator="; ")
        sentences.append(f"{tests} ({places}): {message}")
    if rest := [found.name for group in list(by_message.values())[_MAX_SENTENCES:] for found in group]:
        sentences.append(f"The report has {len(rest):,} more, for {listed(list(dict.fromkeys(rest)))}.")
    return sentences
