"""How a running shard stands, read from its journal."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.history import Attempt, History
from relgate.text import (
    duration,
    short_name,
)
from relgate.verdict import outcomes

RUNNING, WAITING, QUEUED, NOT_RUN = "running", "waiting", "queued", "not run"


@dataclass
class ShardView:
    suite: str
    env: str
    starts: list[tuple[str, str]]  # each test with the region that it starts in
    histories: list[History] = field(default_factory=list)  # one for each round so far
    over: bool = False

    def name(self, attempt: Attempt) -> str:
        place = ", ".join(filter(None, (self.suite, self.env, attempt.started.region)))
        return f"{short_name(attempt.started.test)} ({place})"

    def attempts(self) -> Iterator[Attempt]:
        return (attempt for history in self.histories for attempt in history.attempts.values())

    def counts(self) -> dict[str, Counter[str]]:
        """By region, how many tests have each outcome or state. A test counts where it was last tried."""
        starts = set(self.starts)
        first_region = dict(self.starts)
        latest = {}
        for attempt in self.attempts():
            test, region = attempt.started.test, attempt.started.region
            if test:
                latest[test, region if (test, region) in starts else first_region.get(test, region)] = attempt
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for test, region in self.starts:
            if (test, region) not in latest and not any(test in each.deselected for each in self.histories):
                counts[region][NOT_RUN if self.over else QUEUED] += 1
        for attempt in latest.values():
            state = NOT_RUN if self.over else WAITING if wait_of(attempt) else RUNNING
            counts[attempt.started.region][outcome_of(attempt) or state] += 1
        return dict(sorted(counts.items()))

    def why_queued(self) -> str:
        return (
            "its shard is starting"
            if self.histories and not self.histories[-1].attempts
            else "no worker is free"
        )

    def activities(self, now: float) -> Iterator[tuple[str, str, str]]:
        """A name, a state and a time for each test under way; below it, its wait and its live jobs."""
        for attempt in self.attempts():
            jobs = [job for job in attempt.jobs.values() if not job.ended]
            if attempt.started.test and not (attempt.ended or self.over):
                wait = wait_of(attempt)
                yield (
                    self.name(attempt),
                    WAITING if wait else RUNNING,
                    duration(now - attempt.started.at),
                )
                if wait:
                    yield f"  for {wait}", "", ""
            for job in jobs:
                state = job.secondary_status if job.status == "InProgress" else ""
                yield f"  job {job.name}", state or job.status, duration(now - job.created)


def outcome_of(attempt: Attempt) -> str:
    """The outcome once it is certain: a failure at once, any other when the attempt has ended."""
    outcome = outcomes.of_attempt(attempt).outcome
    return outcome if attempt.ended or outcome == "failed" else ""


def wait_of(attempt: Attempt) -> str:
    """What the attempt is waiting for, if anything."""
    if attempt.ended:
        return ""
    if attempt.waits and attempt.waits[-1].reason:
        return attempt.waits[-1].reason.removeprefix("waiting for ")
    return next(filter(None, map(_job_wait, attempt.jobs.values())), "")


def _job_wait(job: Job) -> str:
    """Only the local backend sets `ran`, once it has a runtime, and `queued`."""
    if job.ended or job.secondary_status != "Pending":
        return ""
    if job.ran:
        return "room on this machine"
    return "the runtime to be installed" if job.queued else f"capacity in {job.region}"
