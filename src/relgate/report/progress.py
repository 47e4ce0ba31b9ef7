"""What the terminal shows while shards run."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_relgate.history import Attempt, History
from pytest_relgate.journal import DamagedJournal
from relgate.report import terminal
from relgate.verdict import reasons


@dataclass(frozen=True)
class ShardView:
    suite: str
    env: str
    tickets: list[tuple[str, str]]  # each test with the region that it starts in
    history: History


class Progress:
    def __init__(self, shards: list[ShardView], installs: Path) -> None:
        self._shards = shards
        self._installs = installs
        self._install_lines = 0
        self._shown: set[str] = set()

    def __enter__(self) -> Self:
        tests = sum(len(shard.tickets) for shard in self._shards)
        self.say(
            f"Running {reasons.counted(tests, 'test')} in {reasons.counted(len(self._shards), 'shard')}."
        )
        return self

    def __exit__(self, *_: object) -> None:
        self.update()

    def say(self, line: str) -> None:
        terminal.say(line)

    def update(self, *, halting: str = "") -> None:
        if halting and halting not in self._shown:
            self._shown.add(halting)
            self.say(f"Stopping the tests and their jobs: {halting}.")
        lines = self._installs.read_text(encoding="utf-8").splitlines() if self._installs.exists() else []
        for line in lines[self._install_lines :]:
            self.say(line)
        self._install_lines = len(lines)
        for shard in self._shards:
            with contextlib.suppress(DamagedJournal):
                shard.history.refresh()
            for name, attempt in shard.history.attempts.items():
                if attempt.ended and name not in self._shown:
                    self._shown.add(name)
                    self.say(_line(shard, attempt))


def _line(shard: ShardView, attempt: Attempt) -> str:
    began, judgement = attempt.began, attempt.judge()
    place = ", ".join(filter(None, (shard.suite, shard.env, began.region)))
    why = judgement.message.strip().partition("\n")[0][:200]
    seconds = (attempt.ended or began.at) - began.at
    return (
        f"{judgement.outcome:<8}{reasons.short_name(began.test)} ({place}) {seconds:.1f} "
        f"s{': ' if why else ''}{why}"
    )
