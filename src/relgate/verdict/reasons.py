"""Putting a decision's grounds into plain sentences."""

from collections import defaultdict
from collections.abc import Iterable

from relgate.text import (
    listed,
    sentence,
    short_name,
)
from relgate.verdict.causes import cause
from relgate.verdict.model import Gap, Outcome, Result

_MOST_CAUSES = 12
_VERBS = {
    Outcome.FAILED: ("failed", "failed"),
    Outcome.INFRA: ("could not be served", "could not be served"),
    Outcome.MISSING: ("has no result", "have no result"),
    Outcome.SKIPPED: ("was skipped", "were skipped"),
}


def for_results(blocking: Iterable[Result]) -> list[str]:
    """One sentence for each cause, failures first."""
    causes: defaultdict[tuple[Outcome, str], list[Result]] = defaultdict(list)
    for result in blocking:
        causes[result.outcome, cause(result.detail.message, result.jobs)].append(result)
    sentences = []
    for outcome, (one, many) in _VERBS.items():
        groups = [(why, group) for (kind, why), group in causes.items() if kind is outcome]
        for why, group in groups[:_MOST_CAUSES]:
            names = listed(list(dict.fromkeys(short_name(result.test) for result in group)))
            places = listed(list(dict.fromkeys(result.place for result in group)), separator="; ")
            subject = f"{names} {one}" if len(group) == 1 else f"{len(group)} tests {many}: {names}"
            sentences.append(sentence(f"{subject} ({places}){': ' if why else ''}{why}"))
        if rest := sum(len(group) for _, group in groups[_MOST_CAUSES:]):
            sentences.append(f"{rest} more {one if rest == 1 else many}; the report lists them.")
    return sentences


def for_gap(gap: Gap) -> str:
    subject = f"{short_name(gap.test)} ({gap.suite})" if gap.test else f"The suite {gap.suite}"
    return f"{subject} is not covered{f' in {gap.region}' if gap.region else ''}: {gap.why}."
