"""What the terminal shows while shards run: a live table, or plain lines where there is no terminal."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, Self

from pytest_relgate._protocol.history import Attempt
from pytest_relgate._protocol.journal import DamagedJournal
from relgate.report import standing, terminal
from relgate.report.standing import ShardView
from relgate.report.terminal import Line
from relgate.text import (
    clipped,
    counted,
    duration,
)
from relgate.verdict import outcomes
from relgate.verdict.causes import cause
from relgate.verdict.model import Outcome

__all__ = ["Progress", "ShardView"]

_MOST_ACTIVITIES = 20
_SKIP_TEARDOWN = "Press Ctrl-C to stop waiting for the fixtures' teardown."


class Display(Protocol):
    period: float  # seconds from one `draw` to the next
    logs_routine: bool  # whether passes and waits get a line each

    def write(self, lines: list[Line]) -> None: ...

    def draw(self, shards: list[ShardView], elapsed: float) -> None: ...

    def close(self) -> None: ...


class PlainLines:
    period = 60.0
    logs_routine = True

    def write(self, lines: list[Line]) -> None:
        terminal.say("\n".join(line for line, _ in lines))

    def draw(self, shards: list[ShardView], elapsed: float) -> None:
        total = sum((counts for shard in shards for counts in shard.counts().values()), Counter[str]())
        tally = ", ".join(f"{number} {state}" for state, number in total.items())
        under_way = [each for shard in shards for each in shard.activities(time.time())]
        lines = [f"  {name}  {state}  {took}".rstrip() for name, state, took in under_way[:_MOST_ACTIVITIES]]
        terminal.say("\n".join([f"After {duration(elapsed)}: {tally}", *lines]))

    def close(self) -> None:
        pass


class Progress:
    def __init__(self, shards: list[ShardView], installs: Path) -> None:
        self._shards = shards
        self._installs = installs
        self._install_lines = 0
        self._said: set[object] = set()
        self._settled: set[str] = set()
        self._display: Display = PlainLines()
        self._started = self._drawn = time.monotonic()

    def __enter__(self) -> Self:
        tests = sum(len(shard.starts) for shard in self._shards)
        self.say(f"Running {counted(tests, 'test')} in {counted(len(self._shards), 'shard')}.")
        if terminal.is_live():
            from relgate.report.live import LiveTable

            self._display = LiveTable()
            self._drawn -= self._display.period
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.update()
        finally:
            self._display.close()

    def say(self, line: str) -> None:
        self._display.write([(line, "")])

    def update(self, *, halting: str = "") -> None:
        news = [(line, "") for line in self._new_install_lines()]
        if halting and self._is_new(halting):
            news.append(
                (
                    f"Stopping the tests and their jobs: {halting}. {_SKIP_TEARDOWN}",
                    "yellow",
                )
            )
        for shard in self._shards:
            for history in list(shard.histories):
                with contextlib.suppress(DamagedJournal):
                    history.refresh()
            news += self._news_of(shard)
        if news:
            self._display.write(news)
        if (now := time.monotonic()) - self._drawn >= self._display.period:
            self._drawn = now
            self._display.draw(self._shards, now - self._started)

    def _new_install_lines(self) -> list[str]:
        written = self._installs.read_text("utf-8", "replace") if self._installs.exists() else ""
        lines = written.split("\n")[self._install_lines : -1]
        self._install_lines += len(lines)
        return lines

    def _news_of(self, shard: ShardView) -> Iterator[Line]:
        routine = self._display.logs_routine
        for error in (error for history in shard.histories for error in history.collection_problems.values()):
            if not error.skipped and self._is_new((shard.suite, shard.env, error.node)):
                yield f"failed  collecting {error.node} ({shard.suite}): {cause(error.message)}", "red"
        for attempt in shard.attempts():
            name = attempt.started.attempt
            if name in self._settled or not attempt.started.test:
                continue
            if outcome := standing.outcome_of(attempt):
                self._settled.add(name)
                if routine or outcome != "passed":
                    yield _line(shard, attempt), terminal.colour(Outcome(outcome))
            elif routine and (wait := standing.wait_of(attempt)) and self._is_new((name, wait)):
                yield f"waiting {shard.name(attempt)} for {wait}", ""

    def _is_new(self, key: object) -> bool:
        new = key not in self._said
        self._said.add(key)
        return new


def _line(shard: ShardView, attempt: Attempt) -> str:
    judgement = outcomes.of_attempt(attempt)
    why = clipped(cause(judgement.message), 200)
    took = duration((attempt.ended or time.time()) - attempt.started.at)
    return f"{judgement.outcome:<8}{shard.name(attempt)} {took}{': ' if why else ''}{why}"
