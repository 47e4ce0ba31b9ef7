"""What tests took and used before, so that the longest start first and a plan can say what it will cost.

Losing this file costs only time.
"""

from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_relgate._aws.limits import instance_hours
from relgate import files
from relgate.errors import GateError
from relgate.plan.model import Plan
from relgate.report import terminal
from relgate.run.sharding import Shard
from relgate.verdict.model import Outcome, Verdict

_FILE = "estimates.json"


class Estimates(Struct):
    """The keys are "BACKEND SUITE ENV", and then the test."""

    format: int = 1
    seconds: dict[str, dict[str, float]] = {}
    instance_hours: dict[str, dict[str, dict[str, float]]] = {}

    def durations(self, backend: str, shard: Shard) -> dict[str, float]:
        return self.seconds.get(f"{backend} {shard.suite} {shard.env}", {})

    def hours_of(self, plan: Plan) -> tuple[dict[str, float], int]:
        """Return the plan's instance-hours by type, and how many of its tests have no estimate yet."""
        hours: Counter[str] = Counter()
        unknown = 0
        for required in (required for required in plan.required if required.regions):
            used = self.instance_hours.get(f"{plan.backend} {required.suite} {required.env}", {}).get(
                required.test
            )
            unknown += used is None
            hours.update(used or {})
        return dict(hours), unknown


def load(reports: Path) -> Estimates:
    try:
        return msgspec.json.decode((reports / _FILE).read_bytes(), type=Estimates)
    except (OSError, msgspec.MsgspecError):
        return Estimates()


def remember(reports: Path, verdict: Verdict) -> None:
    known = load(reports)
    for result in verdict.results:
        place = f"{verdict.backend} {result.suite} {result.env}"
        for tried in result.detail.tries:
            if tried.outcome is Outcome.PASSED:
                known.seconds.setdefault(place, {})[result.test] = round(tried.seconds - tried.waited, 2)
                known.instance_hours.setdefault(place, {})[result.test] = instance_hours(tried.jobs)
    try:
        files.write(reports / _FILE, msgspec.json.encode(known))
    except GateError as error:
        terminal.echo(f"Warning: the next run will not know these tests' durations. {error}")
