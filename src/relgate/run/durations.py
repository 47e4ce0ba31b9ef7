"""How long tests took before, so that the longest can start first. Losing this costs only time."""

from pathlib import Path

import msgspec

from relgate import files
from relgate.verdict.model import Outcome, Verdict

Durations = dict[str, dict[str, float]]  # seconds by test, under each `key`

_FILE = "durations-1.json"


def key(backend: str, suite: str, env: str) -> str:
    return f"{backend} {suite} {env}"


def load(reports: Path) -> Durations:
    try:
        return msgspec.json.decode((reports / _FILE).read_bytes(), type=Durations)
    except (OSError, msgspec.MsgspecError):
        return {}


def remember(reports: Path, verdict: Verdict) -> None:
    durations = load(reports)
    for result in verdict.results:
        for each in result.detail.tries:
            if each.outcome is Outcome.PASSED:
                known = durations.setdefault(key(verdict.backend, result.suite, result.env), {})
                known[result.test] = round(each.seconds - each.waited, 2)
    files.write(reports / _FILE, msgspec.json.encode(durations))
