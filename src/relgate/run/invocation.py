"""What the shards of one command have in common."""

from dataclasses import dataclass
from pathlib import Path

from relgate.plan.model import Plan, Selection
from relgate.run.workshop import Workshop


@dataclass
class Halt:
    """Tells every shard to end now."""

    reason: str = ""
    by: str = ""  # as a job's `stopped_by`

    def call(self, reason: str, *, by: str) -> None:
        if not self.reason:
            self.reason, self.by = reason, by


@dataclass(frozen=True)
class Invocation:
    """What is the same for all shards that one command launches."""

    plan: Plan
    run_dir: Path
    workshop: Workshop
    selection: Selection
    narrowed: str
    workers: int
    short_of_cores: bool  # the cores set the number of workers
    quota_sharers: int
    halt: Halt
