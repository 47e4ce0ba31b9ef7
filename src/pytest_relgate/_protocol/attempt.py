"""One run of one test, as the journal tells it, and the outcome that follows from that."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol import events
from pytest_relgate._protocol.events import Job, JobKey

_RUN_STOPPERS = ("interrupt", "deadline", "budget")


class Judgement(NamedTuple):
    outcome: str  # One of passed, failed, skipped, infra and missing.
    message: str = ""
    text: str = ""
    transient: bool = False


@dataclass
class Attempt:
    started: events.AttemptStarted
    phases: list[events.PhaseFinished] = field(default_factory=list)
    # The jobs that started during the attempt, and by fixture those of the wider fixtures that it uses.
    jobs: dict[JobKey, Job] = field(default_factory=dict)
    fixture_jobs: dict[str, dict[JobKey, Job]] = field(default_factory=dict)
    infra_errors: list[events.InfraError] = field(default_factory=list)
    waits: list[events.Waiting] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    properties: list[events.PropertyRecorded] = field(default_factory=list)
    runtimes: list[dict[str, Any]] = field(default_factory=list)
    ended: float | None = None
    # pytest tears a wider fixture down within a test, though that is not the test's own work.
    fixture_teardown_since: float | None = None
    fixture_teardown_seconds: float = 0
    fixture_teardown_failed: bool = False

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.PhaseFinished):
            self._add_phase(event)
        elif isinstance(event, events.AttemptEnded):
            self.ended = event.at
        elif isinstance(event, events.AttemptCrashed):
            self.ended = event.at
            self._add_phase(events.PhaseFinished(event.attempt, events.CRASH, "failed", event.message))
        elif isinstance(event, events.FixtureRunning):
            self.fixture_teardown_seconds += event.at - (self.fixture_teardown_since or event.at)
            self.fixture_teardown_since = event.at if event.teardown else None
        elif isinstance(event, events.InfraError):
            self.infra_errors.append(event)
        elif isinstance(event, events.Waiting):
            self.waits.append(event)
        elif isinstance(event, events.Note):
            self.notes.append(event.text)
        elif isinstance(event, events.WarningRecorded):
            self.warnings.append(event.text)
        elif isinstance(event, events.PropertyRecorded):
            self.properties.append(event)
        elif isinstance(event, events.RuntimeUsed):
            self.runtimes.append(event.ran)

    def _add_phase(self, phase: events.PhaseFinished) -> None:
        self.phases.append(phase)
        in_fixture_teardown = phase.when == events.FIXTURE_TEARDOWN or self.fixture_teardown_since
        if in_fixture_teardown and phase.outcome == "failed" and not phase.trouble:
            self.fixture_teardown_failed = True

    def used_jobs(self) -> list[Job]:
        """Return the test's own jobs, and those of the wider fixtures that it uses."""
        return [job for group in self._jobs_by_owner() for job in group]

    def waited(self, now: float, *, since: float = 0) -> float:
        """Return the seconds spent waiting for quota, cores, an install or a job to stop."""
        ends = [wait.at for wait in self.waits[1:]] + [now]
        jobs = [job for job in self.used_jobs() if not job.parent and job.created >= since]
        waits = [end - wait.at for wait, end in zip(self.waits, ends) if wait.reason and wait.at >= since]
        return sum(job.queued for job in jobs) + sum(waits)

    @property
    def time_limit_failure(self) -> events.PhaseFinished | None:
        return next((phase for phase in self.phases if phase.when == events.TIME_LIMIT), None)

    def judge(self) -> Judgement:
        """Return the outcome so far. A failure is final, but a pass counts only once the attempt ends."""
        failures = self.failures()
        if failures:
            interrupted = [phase for phase in self.phases if phase.outcome == "interrupted"]
            texts = [failure.text for failure in failures] + [phase.text for phase in interrupted]
            return Judgement("failed", failures[0].message, "\n\n".join(filter(None, texts)))
        for job in self.used_jobs():
            if job.stopped_by in _RUN_STOPPERS:
                return Judgement(
                    "missing", job.reason or f"its job was stopped by the run's {job.stopped_by}"
                )
        failed = [phase for phase in self.phases if phase.outcome == "failed"]
        no_job_ran = self._no_job_ran()
        if no_job_ran:
            return no_job_ran._replace(text=failed[0].text if failed else "")
        if failed:
            transient = any(error.transient for error in self.infra_errors)
            return Judgement("infra", failed[0].message, failed[0].text, transient)
        for phase in self.phases:
            if phase.outcome == "skipped":
                return Judgement("skipped", phase.message)
        if not any(phase.when == "call" for phase in self.phases):
            return Judgement("missing")
        return Judgement("passed")

    def failures(self) -> list[Judgement]:
        """Return each failure that is no infrastructure error. What nothing can excuse comes first."""
        explained = ("setup", "call") if self._no_job_ran() else ()
        found = [
            Judgement("failed", phase.message, phase.text)
            for phase in sorted(self.phases, key=lambda phase: phase.when != events.FIXTURE_TEARDOWN)
            if phase.outcome == "failed" and not phase.trouble and phase.when not in explained
        ]
        if found and self.time_limit_failure:  # Its jobs have the same limit.
            return found
        messages = [_job_failure(job) for job in self.used_jobs()]
        return found + [Judgement("failed", message) for message in messages if message]

    def _jobs_by_owner(self) -> list[list[Job]]:
        own = [job for job in list(self.jobs.values()) if not job.fixture]
        return [own, *(list(jobs.values()) for jobs in list(self.fixture_jobs.values()))]

    def _no_job_ran(self) -> Judgement | None:
        """Return infra if every job of the test, or of one of its fixtures, hit an infrastructure error.

        That holds whatever the test made of it, since a retry loop may give up in silence.
        """
        for jobs in self._jobs_by_owner():
            transient = [infra_errors.of_job(job) for job in jobs if not job.parent]
            if transient and None not in transient:
                return Judgement("infra", jobs[-1].reason, transient=any(transient))
        return None


def _job_failure(job: Job) -> str:
    """Return how a job fails its test even though the SDK let it pass, or ""."""
    if job.secondary_status == "MaxRuntimeExceeded" and job.stopped_by not in _RUN_STOPPERS:
        return f"The job {job.name} was stopped at its MaxRuntime."
    if job.status in ("Stopping", "Stopped") and not job.stopped_by:
        return f"The job {job.name} was stopped from outside the test."
    no_objective = job.kind == "tuning" and job.status in ("Completed", "Failed") and not job.objectives
    if no_objective and infra_errors.of_job(job) is None:
        return f"No trial of the tuning job {job.name} gave the objective. {job.reason}".strip()
    return ""
