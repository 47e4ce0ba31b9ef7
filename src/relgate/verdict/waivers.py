"""Excusing results in writing: the skips that gate.toml allows, and the waivers of waivers.toml."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta

from msgspec.structs import replace

from relgate import patterns
from relgate.config import Waiver
from relgate.text import short_name
from relgate.verdict.model import Comparison, Outcome, Result

_EXPIRY_WARNING = timedelta(days=14)
_WAIVABLE = (Outcome.FAILED, Outcome.SKIPPED, Outcome.INFRA)


def allow_skips(results: list[Result], allowed_in: Callable[[str], Mapping[str, str]]) -> None:
    """Mark the allowed skips, in place. `allowed_in(suite)` gives the reason for each test pattern."""
    for index, result in enumerate(results):
        for pattern, reason in allowed_in(result.suite).items() if result.outcome is Outcome.SKIPPED else ():
            if patterns.matches(pattern, result.test):
                results[index] = replace(result, detail=replace(result.detail, allowed=reason))
                break


def apply(
    waivers: list[Waiver],
    results: list[Result],
    comparisons: list[Comparison],
    *,
    backend: str,
    today: date,
    is_whole: bool = True,
) -> tuple[list[Waiver], list[str]]:
    """Waive results and metrics, in place. Return the waivers that were used, and notices about them.

    Unless the run `is_whole`, a waiver for none of its tests is not remarked on.
    """
    used: set[Waiver] = set()
    matched: set[Waiver] = set()  # These include the expired ones.

    def excuse(subject: Result | Comparison, *messages: str) -> list[Waiver]:
        """Each failure needs a waiver, so that one for a known message cannot hide another failure."""
        for_failures = []
        for message in messages:
            matching = [waiver for waiver in waivers if _matches(waiver, subject, backend, message)]
            matched.update(matching)
            for_failures.append(next((waiver for waiver in matching if waiver.expires >= today), None))
        excusing = list(dict.fromkeys(filter(None, for_failures))) if all(for_failures) else []
        used.update(excusing)
        return excusing

    for index, result in enumerate(results if waivers else ()):
        if result.outcome not in _WAIVABLE or result.detail.allowed or not result.detail.waivable:
            continue
        if excusing := excuse(result, result.detail.message, *result.detail.also):
            detail = replace(result.detail, excused=result.outcome, waivers=excusing)
            results[index] = replace(result, outcome=Outcome.WAIVED, detail=detail)
    for index, comparison in enumerate(comparisons):
        if comparison.unsettled:
            comparisons[index] = replace(comparison, waivers=excuse(comparison, comparison.message))
    notices = []
    for waiver in waivers:
        of_waiver = [] if waiver in matched else _results_of(waiver, results, backend)
        other = next(filter(_could_be_waived, of_waiver), None)
        if other and waiver.expires >= today:
            notices.append(
                f"{_subject(waiver)} is unused: "
                f'the message of {short_name(other.test)} lacks "{waiver.message}".'
            )
        elif is_whole or of_waiver or waiver in matched:
            notices.append(_notice(waiver, today, used=waiver in used, matched=waiver in matched))
    return [waiver for waiver in waivers if waiver in used], list(filter(None, notices))


def _results_of(waiver: Waiver, results: list[Result], backend: str) -> list[Result]:
    """Return the results of the waiver's tests, whatever their messages are."""
    return [result for result in results if _matches(waiver, result, backend, waiver.message)]


def _could_be_waived(result: Result) -> bool:
    return result.outcome in _WAIVABLE and result.unsettled and result.detail.waivable


def _matches(waiver: Waiver, result: Result | Comparison, backend: str, message: str) -> bool:
    conditions = (
        (waiver.suite, result.suite),
        (waiver.env, result.env),
        (waiver.region, result.region),
        (waiver.backend, backend),
    )
    return (
        all(not wanted or wanted.strip().casefold() == actual.casefold() for wanted, actual in conditions)
        and waiver.message in message
        and patterns.matches(waiver.test, result.test)
    )


def _subject(waiver: Waiver) -> str:
    return f'The waiver for "{waiver.test}" ({waiver.owner})'


def _notice(waiver: Waiver, today: date, *, used: bool, matched: bool) -> str:
    subject = _subject(waiver)
    if waiver.expires < today:
        return f"{subject} expired on {waiver.expires} and excuses nothing{'' if matched else '; remove it'}."
    soon = f"expires on {waiver.expires}" if waiver.expires - today <= _EXPIRY_WARNING else ""
    remarks = " and ".join(filter(None, ("" if used else "is unused", soon)))
    return f"{subject} {remarks}." if remarks else ""
