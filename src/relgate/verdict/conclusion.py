"""From results and problems to a decision. A planned run and loose JUnit files share this step."""

from collections import Counter
from collections.abc import Callable, Mapping
from datetime import date

from msgspec.structs import replace

from relgate import patterns
from relgate.config import Waiver
from relgate.text import (
    counted,
)
from relgate.verdict import reasons, waivers
from relgate.verdict.model import PASSES, Decision, Outcome, Problem, Result, Verdict


def excuse(
    results: list[Result],
    allow_skips: Callable[[str], Mapping[str, str]],
    written: list[Waiver],
    *,
    backend: str,
    today: date,
) -> tuple[list[Waiver], list[str]]:
    """Apply each suite's allowed skips and then the waivers, in place. Return as `waivers.apply`."""
    for index, result in enumerate(results):
        if result.outcome is Outcome.SKIPPED:
            allowed = (
                why
                for pattern, why in allow_skips(result.suite).items()
                if patterns.matches(pattern, result.test)
            )
            if why := next(allowed, ""):
                results[index] = replace(result, detail=replace(result.detail, allowed=why))
    return waivers.apply(written, results, backend=backend, today=today)


def conclude(results: list[Result], problems: list[Problem], *, success: Decision, today: date) -> Verdict:
    counts = Counter(result.outcome for result in results)
    blocking = [result for result in results if result.outcome is not Outcome.PASSED and result.blocks]
    grounds = [problem.reason for problem in problems if problem.failure] + reasons.for_results(blocking)
    grounds += [problem.reason for problem in problems if not problem.failure]
    if any(problem.failure for problem in problems) or any(
        result.outcome is Outcome.FAILED for result in blocking
    ):
        decision = Decision.NO_GO
    elif grounds:
        decision = Decision.INCOMPLETE
    elif not any(result.outcome in PASSES and not result.detail.informing for result in results):
        decision, grounds = Decision.INCOMPLETE, ["No test that decides has passed."]
    else:
        decision, grounds = success, [_praise(results, counts)]
    return Verdict(
        decision=decision,
        judged=today,
        counts={outcome.value: counts[outcome] for outcome in Outcome},
        reasons=grounds,
        results=results,
    )


def _praise(results: list[Result], counts: Counter[Outcome]) -> str:
    passes = sum(counts[outcome] for outcome in PASSES)
    asides = {
        "only on a retry": counts[Outcome.FLAKY],
        "waived": counts[Outcome.WAIVED],
        "skipped as allowed": sum(1 for result in results if result.detail.allowed),
    }
    more = "; ".join(f"{number} {what}" for what, number in asides.items() if number)
    return (
        f"{counted(passes, 'test')} passed{f' ({more})' if more else ''}, "
        "and nothing that is required is missing."
    )
