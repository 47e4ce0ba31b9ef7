"""What tests took and used before: the longest start first, and a plan can say what it will cost.

Losing this file costs only time.
"""

from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_relgate._aws import limits
from relgate import files
from relgate.plan.model import Plan
from relgate.verdict.model import Outcome, Verdict

_FILE = "estimates.json"


class Estimates(Struct):
    """Each by `key`, then by test."""

    format: int = 1
    seconds: dict[str, dict[str, float]] = {}
    instance_hours: dict[str, dict[str, dict[str, float]]] = {}


def key(backend: str, suite: str, env: str) -> str:
    return f"{backend} {suite} {env}"


def load(reports: Path) -> Estimates:
    try:
        return msgspec.json.decode((reports / _FILE).read_bytes(), type=Estimates)
    except (OSError, msgspec.MsgspecError):
        return Estimates()


def remember(reports: Path, verdict: Verdict) -> None:
    known = load(reports)
    for result in verdict.results:
        place = key(verdict.backend, result.suite, result.env)
        for each in result.detail.tries:
            if each.outcome is Outcome.PASSED:
                known.seconds.setdefault(place, {})[result.test] = round(each.seconds - each.waited, 2)
                known.instance_hours.setdefault(place, {})[result.test] = limits.instance_hours(each.jobs)
    files.write(reports / _FILE, msgspec.json.encode(known))


def instance_hours(reports: Path, plan: Plan) -> tuple[dict[str, float], int]:
    """What the plan should use, by type, and how many of its tests have not passed on this backend yet."""
    known = load(reports).instance_hours
    hours: Counter[str] = Counter()
    unknown = 0
    for each in (each for each in plan.required if each.regions):
        used = known.get(key(plan.backend, each.suite, each.env), {}).get(each.test)
        unknown += used is None
        hours.update(used or {})
    return dict(hours), unknown
