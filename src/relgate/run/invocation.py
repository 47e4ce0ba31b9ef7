"""What the shards of one command have in common."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from pytest_relgate._protocol.events import StopCause
from relgate.plan.model import Plan, Selection
from relgate.run.workshop import Workshop


@dataclass
class Halt:
    """Tells every shard to end now."""

    reason: str = ""
    by: StopCause = StopCause.NONE
    at_once: bool = False  # Whether a second signal has said not to wait for the fixtures' teardown.

    def call(self, reason: str, *, by: StopCause) -> None:
        if not self.reason:
            self.reason, self.by = reason, by


@dataclass(frozen=True)
class Invocation:
    """What is the same for all shards that one command launches."""

    plan: Plan
    run_dir: Path
    workshop: Workshop
    selection: Selection
    halt: Halt
    narrowed: str = ""
    workers: int = 1
    short_of_cores: bool = False  # the cores set the number of workers
    quota_sharers: int = 1
    id: str = field(default_factory=lambda: secrets.token_hex(6))
