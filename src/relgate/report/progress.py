"""What the terminal shows while shards run: a live table, or plain lines where there is no terminal."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pytest_relgate._protocol.events import CollectedTest, Job, JobStatus
from pytest_relgate._protocol.history import Attempt, History
from pytest_relgate._protocol.journal import DamagedJournal, Journal
from relgate.report import terminal
from relgate.report.terminal import Line
from relgate.text import clipped, counted, duration, sentence, short_name
from relgate.verdict import outcomes
from relgate.verdict.explain import cause
from relgate.verdict.model import Outcome

RUNNING, WAITING, QUEUED, NOT_RUN = "running", "waiting", "queued", "not run"
_MAX_ACTIVITIES = 20
_SHORTEST_WAIT_SECONDS = 3  # A shorter one is not worth a line.
_SKIP_TEARDOWN = "Press Ctrl-C to stop waiting for the fixtures' teardown."


@dataclass
class ShardProgress:
    """How far a running shard has got, as its journals tell."""

    suite: str
    env: str
    starts: list[tuple[str, str]]  # Each test, with the region that it starts in.
    histories: list[History] = field(default_factory=list)  # One for each round so far.
    finished: bool = False

    def follow(self, journal: str) -> None:
        self.histories.append(History(Journal(journal, ignored=[CollectedTest])))

    def name(self, attempt: Attempt) -> str:
        place = ", ".join(filter(None, (self.suite, self.env, attempt.started.region)))
        return f"{short_name(attempt.started.test)} ({place})"

    def attempts(self) -> Iterator[Attempt]:
        return (attempt for history in self.histories for attempt in history.attempts.values())

    def counts(self) -> dict[str, Counter[str]]:
        """Count the tests in each outcome or state, by the region in which they were last tried."""
        starts = set(self.starts)
        first_region = dict(self.starts)
        latest = {}
        for attempt in self.attempts():
            test, region = attempt.started.test, attempt.started.region
            if test:
                latest[test, region if (test, region) in starts else first_region.get(test, region)] = attempt
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for test, region in self.starts:
            if (test, region) not in latest and not any(
                test in history.deselected for history in self.histories
            ):
                counts[region][NOT_RUN if self.finished else QUEUED] += 1
        for attempt in latest.values():
            state = NOT_RUN if self.finished else WAITING if wait_of(attempt) else RUNNING
            judgement = _certain_judgement(attempt)
            counts[attempt.started.region][judgement.outcome if judgement else state] += 1
        return dict(sorted(counts.items()))

    def why_queued(self) -> str:
        return (
            "its shard is starting"
            if self.histories and not self.histories[-1].attempts
            else "no worker is free"
        )

    def activities(self, now: float) -> Iterator[tuple[str, str, str]]:
        """Yield a name, a state and a time for each running test, and below it for its wait and its jobs."""
        for attempt in self.attempts():
            jobs = [job for job in attempt.jobs.values() if not job.ended]
            if attempt.started.test and not (attempt.ended or self.finished):
                wait = wait_of(attempt)
                yield (
                    self.name(attempt),
                    WAITING if wait else RUNNING,
                    duration(now - attempt.started.at),
                )
                if wait:
                    yield f"  for {wait}", "", ""
            for job in jobs:
                state = job.secondary_status if job.status == JobStatus.IN_PROGRESS else ""
                yield f"  job {job.name}", state or job.status, duration(now - job.created)


def _certain_judgement(attempt: Attempt) -> outcomes.Judgement | None:
    """A failure is certain at once, and any other outcome at the attempt's end."""
    judgement = outcomes.of_attempt(attempt)
    return judgement if attempt.ended or judgement.outcome is Outcome.FAILED else None


def wait_of(attempt: Attempt) -> str:
    """Return what the attempt is waiting for, or ""."""
    if attempt.ended:
        return ""
    if attempt.waits and (wait := attempt.waits[-1]).reason:
        is_long = time.time() - wait.at >= _SHORTEST_WAIT_SECONDS
        return wait.reason.removeprefix("waiting for ") if is_long else ""
    return next(filter(None, map(_job_wait, attempt.jobs.values())), "")


def _job_wait(job: Job) -> str:
    """Return what a pending job waits for. Only the local backend sets `ran` and `queued`."""
    if job.ended or job.secondary_status not in ("Pending", "Interrupted"):
        return ""
    if job.ran:
        return "room on this machine"
    return "the runtime to be installed" if job.queued else f"capacity in {job.region}"


class PlainLines:
    """The display for a log. In a terminal, its subclass `LiveTable` takes its place."""

    period = 60.0  # The seconds from one `draw` to the next.
    logs_routine = True  # Whether passes and waits get a line each.

    def write(self, lines: list[Line]) -> None:
        terminal.echo("\n".join(line for line, _ in lines))

    def draw(self, shards: list[ShardProgress], elapsed: float) -> None:
        total = sum((counts for shard in shards for counts in shard.counts().values()), Counter[str]())
        tally = ", ".join(f"{number} {state}" for state, number in total.items())
        under_way = [row for shard in shards for row in shard.activities(time.time())]
        lines = [f"  {name}  {state}  {took}".rstrip() for name, state, took in under_way[:_MAX_ACTIVITIES]]
        terminal.echo("\n".join([f"After {duration(elapsed)}: {tally}", *lines]))

    def close(self) -> None:
        pass


class Progress:
    def __init__(self, shards: list[ShardProgress], installs: Path, *, is_narrowed: bool = False) -> None:
        self._is_narrowed = is_narrowed
        self._shards = shards
        self._installs = installs
        self._install_lines = 0
        self._shown: set[object] = set()
        self._display = PlainLines()
        self._started = self._drawn = time.monotonic()

    def __enter__(self) -> Self:
        tests = sum(len(shard.starts) for shard in self._shards)
        which = "the selected tests" if self._is_narrowed else counted(tests, "test")
        self.log(f"Running {which} in {counted(len(self._shards), 'shard')}.")
        if terminal.is_live():
            from relgate.report.live_table import LiveTable

            self._display = LiveTable()
            self._drawn -= self._display.period
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.update()
        finally:
            self._display.close()

    def log(self, line: str) -> None:
        self._display.write([(line, "")])

    def update(self, *, cancelled: str = "") -> None:
        news = [(line, "") for line in self._new_install_lines()]
        if cancelled and self._is_new(cancelled):
            news.append(
                (
                    f"Stopping the tests and their jobs: {sentence(cancelled)} {_SKIP_TEARDOWN}",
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

    def _news_of(self, shard: ShardProgress) -> Iterator[Line]:
        routine = self._display.logs_routine
        for error in (error for history in shard.histories for error in history.collection_problems.values()):
            if not error.skipped and self._is_new((shard.suite, shard.env, error.node)):
                outcome = "infra" if error.infra_error else "failed"
                yield f"{outcome:<7} collecting {error.node} ({shard.suite}): {cause(error.message)}", "red"
        for attempt in shard.attempts():
            name = attempt.started.attempt
            if name in self._shown or not attempt.started.test:
                continue
            if judgement := _certain_judgement(attempt):
                self._shown.add(name)
                if routine or judgement.outcome is not Outcome.PASSED:
                    yield _line(shard, attempt, judgement), terminal.colour(judgement.outcome)
            elif routine and (wait := wait_of(attempt)) and self._is_new((name, wait)):
                yield f"waiting {shard.name(attempt)} for {wait}", ""

    def _is_new(self, key: object) -> bool:
        new = key not in self._shown
        self._shown.add(key)
        return new


def _line(shard: ShardProgress, attempt: Attempt, judgement: outcomes.Judgement) -> str:
    why = clipped(cause(judgement.message), 200)
    took = duration((attempt.ended or time.time()) - attempt.started.at)
    return f"{judgement.outcome:<8}{shard.name(attempt)} {took}{': ' if why else ''}{why}"
