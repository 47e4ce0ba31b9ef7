"""The state of a shard, its workers and its attempts, as far as its journal has been read."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass, field
from typing import Any, Callable

from pytest_relgate._protocol import events, variables
from pytest_relgate._protocol.events import Job, JobKey, Phase, PhaseResult
from pytest_relgate._protocol.journal import Journal


@dataclass
class Attempt:
    """One run of one test in one region."""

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
    # The last value of each name: that of the test, and by fixture that of the wider fixtures that it uses.
    metrics: dict[str, events.MetricRecorded] = field(default_factory=dict)
    fixture_metrics: dict[str, dict[str, events.MetricRecorded]] = field(default_factory=dict)
    runtimes: list[dict[str, Any]] = field(default_factory=list)
    ended: float | None = None
    # pytest tears a wider fixture down within a test, though that is not the test's own work.
    fixture_teardown_since: float | None = None
    fixture_teardown_seconds: float = 0
    fixture_teardown_failed: bool = False
    # The seconds for which the fixtures' jobs had been pending when the attempt began to use them.
    pending_before: dict[JobKey, int] = field(default_factory=dict)
    unended_at_failure: set[JobKey] = field(default_factory=set)  # Nobody had seen their end by then.

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.PhaseFinished):
            self._add_phase(event)
        elif isinstance(event, events.AttemptEnded):
            self.ended = event.at
        elif isinstance(event, events.AttemptCrashed):
            self.ended = event.at
            self._add_phase(
                events.PhaseFinished(event.attempt, Phase.CRASH, PhaseResult.FAILED, event.message)
            )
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
        if phase.outcome == PhaseResult.FAILED and all(
            other.outcome != phase.outcome for other in self.phases
        ):
            self.unended_at_failure = {job.key for job in self.used_jobs() if not job.ended}
        self.phases.append(phase)
        in_fixture_teardown = phase.when == Phase.FIXTURE_TEARDOWN or self.fixture_teardown_since
        if in_fixture_teardown and phase.outcome == PhaseResult.FAILED and not phase.infra_error:
            self.fixture_teardown_failed = True

    def used_jobs(self) -> list[Job]:
        """Return the test's own jobs, and those of the wider fixtures that it uses."""
        return [job for group in self.jobs_by_owner() for job in group]

    def waited(self, now: float, *, since: float = 0) -> float:
        """Return the seconds spent waiting for quota, capacity, cores, an install or a job to stop."""
        ends = [wait.at for wait in self.waits[1:]] + [now]
        jobs = [job for job in self.used_jobs() if not job.parent and job.created >= since]
        waits = [end - wait.at for wait, end in zip(self.waits, ends) if wait.reason and wait.at >= since]
        pending = (job.pending - self.pending_before.get(job.key, 0) for job in jobs)
        return sum(job.queued for job in jobs) + sum(pending) + sum(waits)

    @property
    def time_limit_failure(self) -> events.PhaseFinished | None:
        return next((phase for phase in self.phases if phase.when == Phase.TIME_LIMIT), None)

    def jobs_by_owner(self) -> list[list[Job]]:
        """Return the jobs of the test itself, and then those of each wider fixture that it uses."""
        of_test = [job for job in list(self.jobs.values()) if not job.fixture]
        return [of_test, *(list(jobs.values()) for jobs in list(self.fixture_jobs.values()))]


@dataclass
class Worker:
    """A process that runs tests, together with its child processes."""

    name: str
    running: Attempt | None = None
    fixture: str = ""  # The wider fixture whose code it is in.
    jobs: dict[JobKey, Job] = field(default_factory=dict)
    definitions: dict[tuple[str, str, str], events.Definition] = field(default_factory=dict)  # None is gone.
    started: events.WorkerStarted | None = None
    collection: events.CollectionFinished | None = None
    exited: events.WorkerExited | None = None

    @property
    def holds_resources(self) -> bool:
        """Whether it has a job or a name that other workers may be waiting for."""
        jobs = list(self.jobs.values())
        return bool(self.definitions) or not all(job.ended or job.stop_error for job in jobs)

    @property
    def attempt_id(self) -> str:
        """What happens outside any test, at import time say, is recorded under the worker's own name."""
        return self.running.started.attempt if self.running else self.name


class History:
    """Everything that a journal has said so far. `refresh` catches up with it."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.attempts: dict[str, Attempt] = {}
        self.workers: dict[str, Worker] = {}
        self.fixture_jobs: dict[str, dict[JobKey, Job]] = {}
        self.fixture_runtimes: dict[str, dict[str, Any]] = {}  # What a wider fixture ran its commands in.
        self.fixture_metrics: dict[str, dict[str, events.MetricRecorded]] = {}
        self.open_checks: dict[str, events.JobCheckRequested] = {}
        self.recorder_requests: dict[str, events.RecorderRequested] = {}  # Those with no answer yet.
        self.recorders_added: dict[str, events.RecorderAdded] = {}
        self.environment: events.EnvironmentInfo | None = None
        self.collected: dict[str, events.CollectedTest] = {}
        self.deselected: dict[str, events.Deselected] = {}
        self.collection_problems: dict[str, events.CollectionProblem] = {}
        self.finished: events.SessionFinished | None = None
        self.aborted: events.ShardAborted | None = None
        self.credential_errors = 0  # How many phases have failed for lack of working credentials.
        # The first reason that was given for each of these.
        self.cut_short = ""
        self.session_failure = ""
        self.invalidated = ""

    def refresh(self) -> History:
        for event in self.journal.read():
            self.add(event)
        return self

    def add(self, event: events.Event) -> None:
        """Take an event into account, without writing it to the journal."""
        if not self._add_job_event(event) and not self.aborted:
            self._add(event)  # Results that come after an abort are not evidence.

    def worker(self, name: str) -> Worker:
        if name not in self.workers:
            self.workers[name] = Worker(name)
        return self.workers[name]

    def attempt(self, name: str) -> Attempt:
        """Return that attempt. A name that none has is a worker's, for what happens outside its tests."""
        if name not in self.attempts:
            self.attempts[name] = Attempt(events.AttemptStarted(name, "", "", worker=name))
        return self.attempts[name]

    def jobs(self) -> list[Job]:
        return [job for attempt in self.attempts.values() for job in attempt.jobs.values()]

    def _add_job_event(self, event: events.Event) -> bool:
        """Add the event if it is one that counts after an abort too, and return whether it is."""
        if isinstance(event, Job):
            self._add_job(event)
        elif isinstance(event, events.Definition):
            self.worker(event.worker).definitions[event.key] = event
            if event.is_gone:
                del self.worker(event.worker).definitions[event.key]
        elif isinstance(event, events.JobCheckRequested):
            self.open_checks[event.check] = event
        elif isinstance(event, events.JobCheckFinished):
            self.open_checks.pop(event.check, None)
        elif isinstance(event, events.RecorderRequested):
            self.recorder_requests[event.check] = event
        elif isinstance(event, events.RecorderAdded):
            self.recorder_requests.pop(event.check, None)
            self.recorders_added[event.check] = event
        elif isinstance(event, events.ResultsInvalidated):
            self.invalidated = self.invalidated or event.reason
        else:
            return False
        return True

    def _add_job(self, job: Job) -> None:
        attempt = self.attempt(job.attempt)
        job = attempt.jobs[job.key] = _merged(attempt.jobs.get(job.key), job)
        self.worker(attempt.started.worker).jobs[job.key] = job
        if job.fixture:
            attempt.fixture_jobs[job.fixture] = self.fixture_jobs.setdefault(job.fixture, {})
            self.fixture_jobs[job.fixture][job.key] = job

    def _add(self, event: events.Event) -> None:
        if isinstance(event, events.AttemptStarted):
            self.worker(event.worker).running = self.attempts[event.attempt] = Attempt(event)
        elif isinstance(event, events.FixturesUsed):
            jobs = {name: self.fixture_jobs.setdefault(name, {}) for name in event.fixtures}
            user = self.attempt(event.attempt)
            user.fixture_jobs.update(jobs)
            for job in (job for job in user.used_jobs() if job.attempt != event.attempt):
                user.pending_before.setdefault(job.key, job.pending)
            user.runtimes += filter(None, map(self.fixture_runtimes.get, jobs))
            user.fixture_metrics.update({name: self.fixture_metrics.setdefault(name, {}) for name in jobs})
        elif isinstance(event, events.MetricRecorded):
            self._add_metric(event)
        elif hasattr(event, "attempt"):
            attempt = self.attempt(event.attempt)
            attempt.add(event)
            self.credential_errors += isinstance(event, events.InfraError) and event.about_credentials
            worker = self.worker(attempt.started.worker)
            if isinstance(event, events.RuntimeUsed) and worker.fixture:
                self.fixture_runtimes[worker.fixture] = event.ran
            if attempt.ended and worker.running is attempt:
                worker.running = None
        elif hasattr(event, "worker"):
            self._add_to_worker(self.worker(event.worker), event)
        else:
            self._add_to_session(event)

    def _add_metric(self, event: events.MetricRecorded) -> None:
        attempt = self.attempt(event.attempt)
        fixture = self.worker(attempt.started.worker).fixture
        (self.fixture_metrics.setdefault(fixture, {}) if fixture else attempt.metrics)[event.name] = event

    def _add_to_worker(self, worker: Worker, event: events.Event) -> None:
        if isinstance(event, events.FixtureRunning):
            worker.fixture = event.fixture
            self.attempt(worker.attempt_id).add(event)
        elif isinstance(event, events.WorkerStarted):
            worker.started = event
        elif isinstance(event, events.CollectionFinished):
            worker.collection = event
        elif isinstance(event, events.WorkerExited):
            worker.exited = event

    def _add_to_session(self, event: events.Event) -> None:
        if isinstance(event, events.CollectedTest):
            self.collected[event.test] = event
        elif isinstance(event, events.Deselected):
            self.deselected[event.test] = event
        elif isinstance(event, events.CollectionProblem):
            self.collection_problems[event.node] = event
        elif isinstance(event, events.EnvironmentInfo):
            self.environment = event
        elif isinstance(event, events.SessionCutShort):
            self.cut_short = self.cut_short or event.reason
        elif isinstance(event, events.SessionFailed):
            self.session_failure = self.session_failure or event.reason
        elif isinstance(event, events.SessionFinished):
            self.finished = event
            self.cut_short = self.cut_short or event.cut_short
        elif isinstance(event, events.ShardAborted):
            self.aborted = event


def parent_worker() -> tuple[Journal, Worker] | None:
    """Return the journal and the state of the worker whose test started this process, if one did."""
    path, name = os.environ.get(variables.JOURNAL), os.environ.get(variables.WORKER)
    return (Journal(path), History(Journal(path)).refresh().worker(name)) if path and name else None


def follow_parent_worker() -> Callable[[], Worker] | None:
    """Return a function that gives the present state of that worker, if there is one."""
    path, name = os.environ.get(variables.JOURNAL), os.environ.get(variables.WORKER)
    if not path or not name:
        return None
    history = History(Journal(path))
    return lambda: history.refresh().worker(name)


def _merged(known: Job | None, reported: Job) -> Job:
    """Keep a job's end and who stopped it, since the worker and the driver both write its state."""
    if known is None or known.created != reported.created:
        return reported
    newest = known if known.ended and not reported.ended else reported
    return dataclasses.replace(newest, stopped_by=known.stopped_by or reported.stopped_by)
