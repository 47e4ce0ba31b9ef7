"""A journal folded into attempts, and what each attempt came to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol import events
from pytest_relgate._protocol.journal import Journal

_RUN_STOPPERS = ("interrupt", "deadline", "budget")


class Judgement(NamedTuple):
    outcome: str  # passed, failed, skipped, infra or missing
    message: str = ""
    text: str = ""
    transient: bool = False


@dataclass
class Attempt:
    began: events.AttemptStarted
    phases: list[events.PhaseFinished] = field(default_factory=list)
    jobs: dict[tuple[str, str, str], events.Job] = field(default_factory=dict)
    troubles: list[events.InfraError] = field(default_factory=list)
    waits: list[events.Waiting] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    runtimes: list[dict[str, Any]] = field(default_factory=list)
    ended: float | None = None
    crashed: bool = False

    def waited(self, now: float) -> float:
        """The seconds spent waiting for quota, cores or an install."""
        ends = [wait.at for wait in self.waits[1:]] + [now]
        queued = sum(job.queued for job in list(self.jobs.values()) if not job.parent)
        return queued + sum(end - wait.at for wait, end in zip(self.waits, ends) if wait.reason)

    def judge(self) -> Judgement:
        """What the attempt came to so far. A failure is final; a pass counts only once it has ended."""
        jobs = list(self.jobs.values())
        failed = [phase for phase in self.phases if phase.outcome == "failed"]
        unserved = self._unserved(jobs)
        if failures := self.failures():
            return Judgement(
                "failed", failures[0].message, "\n\n".join(filter(None, (each.text for each in failures)))
            )
        for job in jobs:
            if job.stopped_by in _RUN_STOPPERS:
                return Judgement(
                    "missing", job.reason or f"its job was stopped by the run's {job.stopped_by}"
                )
        if unserved:
            return unserved._replace(text=failed[0].text if failed else "")
        if failed:
            transient = any(each.transient for each in self.troubles)
            return Judgement("infra", failed[0].message, failed[0].text, transient)
        for phase in self.phases:
            if phase.outcome == "skipped":
                return Judgement("skipped", phase.message)
        if not any(phase.when == "call" for phase in self.phases):
            return Judgement("missing")
        return Judgement("passed")

    def failures(self) -> list[Judgement]:
        """Each way in which the attempt really failed, first to last."""
        jobs = list(self.jobs.values())
        unserved = self._unserved(jobs)
        found = [
            Judgement("failed", phase.message, phase.text)
            for phase in self.phases
            if phase.outcome == "failed"
            and not phase.trouble
            and not (unserved and phase.when in ("setup", "call"))
        ]
        timed_out = any(phase.when == "time limit" for phase in self.phases)  # which its jobs share
        if found and timed_out:
            return found
        return found + [Judgement("failed", _job_failure(job)) for job in jobs if _job_failure(job)]

    def _unserved(self, jobs: list[events.Job]) -> Judgement | None:
        """Infra, if every job that the test tried met with trouble, whatever it made of that."""
        verdicts = [infra_errors.of_job(job) for job in jobs if not job.parent]
        if verdicts and None not in verdicts:
            return Judgement("infra", jobs[-1].reason, transient=any(verdicts))
        return None


def _job_failure(job: events.Job) -> str:
    """How a job fails its test even though the SDK let it pass, or ""."""
    if job.secondary_status == "MaxRuntimeExceeded" and job.stopped_by not in _RUN_STOPPERS:
        return f"The job {job.name} was stopped at its MaxRuntime."
    if job.status in ("Stopping", "Stopped") and not job.stopped_by:
        return f"The job {job.name} was stopped from outside the test."
    barren = job.kind == "tuning" and job.status in ("Completed", "Failed") and not job.objectives
    if barren and infra_errors.of_job(job) is None:
        return f"No trial of the tuning job {job.name} gave the objective. {job.reason}".strip()
    return ""


class History:
    """Everything that a journal has said so far. `refresh` catches up with it."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.attempts: dict[str, Attempt] = {}
        self.observed: list[events.EnvironmentInfo] = []
        self.collected: dict[str, events.CollectedTest] = {}
        self.dropped: dict[str, events.Deselected] = {}
        self.not_collected: dict[str, events.CollectionProblem] = {}
        self.finished: events.SessionFinished | None = None
        self.aborted: events.ShardAborted | None = None
        self.doubt = ""

    def refresh(self) -> History:
        for record in self.journal.read():
            self._add(record)
        return self

    def _add(self, record: events.Event) -> None:
        if isinstance(record, events.Job):
            self._attempt(record.attempt).jobs[record.key] = record
        elif isinstance(record, events.ResultsInvalidated):
            self.doubt = self.doubt or record.reason
        elif self.aborted:
            return  # what tests make of being killed is no evidence
        elif isinstance(record, events.ShardAborted):
            self.aborted = record
        elif isinstance(record, events.EnvironmentInfo):
            self.observed.append(record)
        elif isinstance(record, events.CollectedTest):
            self.collected[record.test] = record
        elif isinstance(record, events.Deselected):
            self.dropped[record.test] = record
        elif isinstance(record, events.CollectionProblem):
            self.not_collected[record.node] = record
        elif isinstance(record, events.SessionFinished):
            self.finished = record
        elif isinstance(record, events.AttemptStarted):
            self.attempts[record.attempt] = Attempt(record)
        else:
            _add_to(self._attempt(record.attempt), record)

    def _attempt(self, name: str) -> Attempt:
        """Jobs can also start outside any test, at import time say; they belong to the test ""."""
        return self.attempts.setdefault(name, Attempt(events.AttemptStarted(name, "", "")))


def _add_to(attempt: Attempt, record: events.Event) -> None:
    if isinstance(record, events.PhaseFinished):
        attempt.phases.append(record)
    elif isinstance(record, events.InfraError):
        attempt.troubles.append(record)
    elif isinstance(record, events.Waiting):
        attempt.waits.append(record)
    elif isinstance(record, events.Note):
        attempt.notes.append(record.text)
    elif isinstance(record, events.RuntimeUsed):
        attempt.runtimes.append(record.ran)
    elif isinstance(record, events.AttemptEnded):
        attempt.ended = record.at
    elif isinstance(record, events.AttemptCrashed):
        attempt.ended, attempt.crashed = record.at, True
        attempt.phases.append(events.PhaseFinished(record.attempt, "crash", "failed", record.message))
