"""Reads the log that a generated suite writes while it runs."""

from pathlib import Path
from typing import NamedTuple

STATE_VARIABLE = "DIFFERENTIAL_STATE"


class Step(NamedTuple):
    process: str
    region: str
    kind: str  # One of: setup, call, teardown, wider teardown error, session failure.
    subject: str

    def __str__(self):
        return f"{self.kind} {self.subject}"


def read(state: Path) -> list[Step]:
    log = state / "log"
    lines = log.read_text().splitlines() if log.exists() else []
    return [Step(*line.split("\t")) for line in lines]


def of_kind(steps: list[Step], *wanted: str) -> list[Step]:
    return [step for step in steps if step.kind in wanted]
