"""waivers.toml, and excusing results with it."""

from datetime import date, timedelta

from msgspec.structs import replace

from relgate import patterns
from relgate.config import Waiver
from relgate.verdict.model import Outcome, Result

SOON = timedelta(days=14)
_EXCUSABLE = (Outcome.FAILED, Outcome.SKIPPED, Outcome.INFRA)


def apply(
    waivers: list[Waiver], results: list[Result], *, backend: str, today: date
) -> tuple[list[Waiver], list[str]]:
    """Excuse results in place. Return the waivers that were used, and notices about all of them."""
    used: set[Waiver] = set()
    wanted: set[Waiver] = set()
    for index, result in enumerate(results if waivers else ()):
        if result.outcome not in _EXCUSABLE or result.detail.allowed or not result.detail.waivable:
            continue
        # A waiver for one message must not hide another failure of the same test.
        fitting = [
            [each for each in waivers if _fits(each, result, backend, text)]
            for text in (result.detail.message, *result.detail.also)
        ]
        wanted.update(each for group in fitting for each in group)
        live = [next((each for each in group if each.expires >= today), None) for group in fitting]
        if all(live):
            excusing = list(dict.fromkeys(filter(None, live)))
            used.update(excusing)
            detail = replace(result.detail, excused=result.outcome, waivers=excusing)
            results[index] = replace(result, outcome=Outcome.WAIVED, detail=detail)
    notices = [_notice(each, today, used=each in used, wanted=each in wanted) for each in waivers]
    return [each for each in waivers if each in used], list(filter(None, notices))


def _fits(waiver: Waiver, result: Result, backend: str, message: str) -> bool:
    narrowings = (
        (waiver.suite, result.suite),
        (waiver.env, result.env),
        (waiver.region, result.region),
        (waiver.backend, backend),
    )
    return (
        all(not wanted or wanted.strip().casefold() == actual.casefold() for wanted, actual in narrowings)
        and waiver.message in message
        and patterns.matches(waiver.test, result.test)
    )


def _notice(waiver: Waiver, today: date, *, used: bool, wanted: bool) -> str:
    subject = f'The waiver for "{waiver.test}" ({waiver.owner})'
    if waiver.expires < today:
        return f"{subject} expired on {waiver.expires} and excuses nothing{'' if wanted else '; remove it'}."
    soon = f"expires on {waiver.expires}" if waiver.expires - today <= SOON else ""
    remarks = " and ".join(filter(None, ("" if used else "is unused", soon)))
    return f"{subject} {remarks}." if remarks else ""
