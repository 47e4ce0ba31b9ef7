"""Keeping a running pytest to its time limits, and stopping its jobs, from outside its processes.

Nothing that a test patches can reach this, and it goes on working when a worker hangs or dies.
"""

import contextlib
import dataclasses
import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from pytest_relgate._aws import infra_errors
from pytest_relgate._process.unpatched import now
from pytest_relgate._protocol import events
from pytest_relgate._protocol.events import Job, JobStatus, Phase, PhaseResult, StopCause
from pytest_relgate._protocol.history import Attempt, History, Worker
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.redaction import redact
from relgate.backends import definitions
from relgate.backends.client import AwsClient
from relgate.backends.job_imports import JobRecorder
from relgate.backends.job_tracker import JobTracker
from relgate.verdict import outcomes
from relgate.verdict.model import Outcome

UNWIND_SECONDS = 20  # How long a test has to end after its time limit, before its worker is killed.
GRACE_SECONDS = 60  # How long pytest has to exit, and to collect beyond the suite's time limit.
POLL_SECONDS = 0.05
_REPLY_SECONDS = 3  # How long past a time limit a request to start a job may take to be answered.
_MAX_THREADS = 64

_logger = logging.getLogger(__name__)


class Supervisor:
    """Call `poll` often while pytest runs. Leaving the context stops every job that is left.

    With no `time_limit`, as when debugging, it only looks after the jobs. The limit is for each test, or
    with `is_command` for the whole of a suite that is a command. `capacity_wait` takes a test's limit, and
    returns for how long that test's job may be pending.
    """

    def __init__(
        self,
        journal: Journal,
        client: AwsClient,
        time_limit: float | None,
        *,
        is_command: bool = False,
        recorder: JobRecorder | None = None,
        capacity_wait: Callable[[float], float] = lambda time_limit: time_limit,
        on_credential_error: Callable[[], None] = lambda: None,
        is_in_a_hurry: Callable[[], bool] = lambda: False,
    ) -> None:
        self.history = History(journal)
        self._time_limit = time_limit
        self._is_command = is_command
        self._recorder = recorder
        self._command_started: float | None = None
        self._capacity_wait = capacity_wait
        self._on_credential_error = on_credential_error
        self._credential_errors = 0
        self._client = client
        self._tracker = JobTracker(journal.write, client, is_in_a_hurry)
        self._threads = ThreadPoolExecutor(_MAX_THREADS)  # A call to AWS must not hold up the other workers.
        self._tasks: dict[object, Future[object]] = {}
        self._lookups: dict[tuple[str, float | None], Future[str]] = {}
        self._losses_seen: dict[str, str] = {}  # Why an attempt lacked a job, before the driver looked.
        self._overrun_at_signal: dict[tuple[str, float | None], float] = {}
        self._started = now()
        self._finished: float | None = None
        self._stopped_by = StopCause.NONE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown()
        self._report_credential_errors(self.history.refresh())
        self._stop(self.history.jobs(), self._stopped_by or StopCause.CLEANUP)
        for worker in self.history.refresh().workers.values():
            self._delete_definitions(list(worker.definitions.values()))
        attempts = self.history.attempts.values()
        failed = [
            attempt
            for attempt in attempts
            if attempt.jobs and outcomes.of_attempt(attempt).outcome is Outcome.FAILED
        ]
        for job in (job for attempt in failed for job in attempt.jobs.values()):
            if job.is_billed and job.resource.log_group and not job.refused and not job.log_tail:
                self._tracker.add_log_tail(job)

    def poll(self) -> str:
        """Do what is due, and return why pytest must be ended, if it must."""
        answered = {check for check in self._lookups.values() if check.done()}
        history = self.history.refresh()
        self._report_credential_errors(history)
        for request in history.open_checks.values():
            self._once(
                request, self._check, request, self._running_jobs(request.worker), self._cause(request)
            )
        for wanted in history.recorder_requests.values():
            self._once(wanted, self._add_recorder, wanted)
        for worker in history.workers.values():
            if worker.exited:
                cause = self._stopped_by or (StopCause.CRASH if worker.exited.crashed else StopCause.CLEANUP)
                self._once(worker.exited, self._stop, self._running_jobs(worker.name), cause)
                self._once(
                    (worker.name, "definitions"), self._delete_definitions, list(worker.definitions.values())
                )
            elif worker.running and worker.running.started.pid and self._time_limit and not history.aborted:
                self._enforce_time_limit(worker.running, self._time_limit, answered)
        return self._why_stuck(self._time_limit) if self._time_limit else ""

    def wait_for(self, process: subprocess.Popen[bytes]) -> None:
        """Look after the jobs until the process has ended, or must be ended."""
        while process.poll() is None and not self.poll():
            time.sleep(POLL_SECONDS)

    def stop_all_jobs(self, *, by: StopCause) -> None:
        """Start stopping the jobs now, without waiting for the tests' own teardown."""
        self._stopped_by = by
        self._once("all jobs", self._stop, list(filter(_can_describe, self.history.refresh().jobs())), by)

    def _report_credential_errors(self, history: History) -> None:
        if history.credential_errors > self._credential_errors:
            self._credential_errors = history.credential_errors
            self._on_credential_error()

    def _once(self, key: object, task: Callable[..., object], *arguments: object) -> None:
        if key not in self._tasks:
            self._tasks[key] = self._threads.submit(task, *arguments)
        elif self._tasks[key].done():
            self._tasks[key].result()  # If the journal cannot be written, a worker would wait for ever.

    def _running_jobs(self, worker: str) -> list[Job]:
        return [job for job in self.history.worker(worker).jobs.values() if not job.ended]

    def _cause(self, request: events.JobCheckRequested) -> StopCause:
        attempt = self.history.worker(request.worker).running
        return self._stopped_by or (
            StopCause.TIME_LIMIT if attempt and attempt.time_limit_failure else StopCause.CLEANUP
        )

    def _check(self, request: events.JobCheckRequested, jobs: list[Job], cause: StopCause) -> None:
        try:
            self._refresh(job for job in jobs if job.owner != request.stop_owner)
            self._stop([job for job in filter(_can_describe, jobs) if job.owner == request.stop_owner], cause)
        finally:
            self.history.journal.write(events.JobCheckFinished(request.check))

    def _add_recorder(self, request: events.RecorderRequested) -> None:
        try:
            assert self._recorder
            answer = self._recorder.add(request)
        except Exception as error:
            answer = events.RecorderAdded(request.check, error=redact(str(error)))
        self.history.journal.write(answer)

    def _stop(self, jobs: list[Job], cause: StopCause) -> None:
        for job in (job for job in jobs if not job.ended):
            _logger.info("Stopping the job %s in %s (%s).", job.name, job.region, cause)
        if self._tracker.stop(jobs, by=cause):
            self._on_credential_error()  # They are the likeliest cause, and checking them costs little.

    def _delete_definitions(self, left: list[events.Definition]) -> None:
        for definition in left:
            definitions.delete_recorded(self._client, definition)
            with contextlib.suppress(OSError):
                self.history.journal.write(dataclasses.replace(definition, is_gone=True))

    def _refresh(self, jobs: Iterable[Job]) -> None:
        for job in filter(_can_describe, jobs):
            try:
                self._tracker.refresh_with_trials(job)
            except Exception as error:  # Its last state stands, and stopping it asks again.
                if infra_errors.is_about_credentials(infra_errors.root_code(error)):
                    self._on_credential_error()

    def _enforce_time_limit(self, attempt: Attempt, suite_limit: float, answered: set[Future[str]]) -> None:
        """A wider fixture's teardown is not the test's own work, and has a limit to itself."""
        started, since = attempt.started, attempt.fixture_teardown_since
        limit = max(started.time_limit, suite_limit) if since else started.time_limit
        if since:
            overrun = now() - since - attempt.waited(now(), since=since) - limit
        else:
            overrun = now() - started.at - attempt.waited(now()) - attempt.fixture_teardown_seconds - limit
        key, allowed = (started.attempt, since), self._capacity_wait(limit)
        waits_too_long = any(job.is_pending and job.pending > allowed for job in attempt.used_jobs())
        if key in self._overrun_at_signal:
            if overrun - self._overrun_at_signal[key] > UNWIND_SECONDS:
                _send(started.pid, signal.SIGKILL)
        elif overrun <= 0 and not waits_too_long:
            self._lookups.pop(key, None)
        elif key not in self._lookups:
            is_requesting = any(job.status == JobStatus.REQUESTED for job in attempt.used_jobs())
            if is_requesting and 0 < overrun < _REPLY_SECONDS:
                return  # The reply shows whether the test is only being refused again and again.
            self._losses_seen[started.attempt] = "" if since else outcomes.why_job_is_lacking(attempt)
            # Its jobs may have waited for cores or for capacity, which the clock does not count.
            self._lookups[key] = self._threads.submit(self._look_up, attempt.used_jobs())
        elif self._lookups[key] in answered:
            self._overrun_at_signal[key] = overrun
            self._expire(attempt, limit, allowed, lookup_error=self._lookups.pop(key).result())

    def _look_up(self, jobs: list[Job]) -> str:
        """Bring the jobs' records up to date. Return the infrastructure error that prevents that, or ""."""
        try:
            for job in filter(_can_describe, jobs):
                self._tracker.refresh_with_trials(job)
        except Exception as error:
            return redact(str(error)) if infra_errors.of_error(error, []) else ""
        return ""

    def _expire(self, attempt: Attempt, limit: float, allowed: float, *, lookup_error: str) -> None:
        """End the test. That is an infrastructure error if AWS gave no answer, or its jobs no instances.

        A test that has seen a job hit such an error may go on polling it, or trying to start another.
        """
        name, subject = attempt.started.attempt, f"time limit of {limit:g} s"
        running = [job for job in attempt.used_jobs() if not job.ended]
        overdue = [job for job in running if job.is_pending and job.pending > allowed]
        if lookup_error:
            cause = f"At the {subject}, its jobs could not be looked up: {lookup_error}"
        elif overdue:
            cause = (
                f"The job {overdue[0].name} was still pending after {allowed:g} s of waiting for capacity."
            )
        elif running and all(job.is_pending for job in running):
            cause = f"The job {running[0].name} was still pending at the {subject}."
        elif self._losses_seen[name] and all(job.status == JobStatus.REQUESTED for job in running):
            cause = f"The test went on until its {subject} after this error: {self._losses_seen[name]}"
        else:
            cause = ""
        self.history.journal.write(
            events.PhaseFinished(
                name,
                Phase.TIME_LIMIT,
                PhaseResult.FAILED,
                cause or f"Past its {subject}.",
                infra_error=bool(cause),
            )
        )
        _send(attempt.started.pid, signal.SIGUSR2)
        of_test = [job for job in attempt.jobs.values() if job.owner == name and _can_describe(job)]
        self._once((name, "stop"), self._stop, of_test, StopCause.TIME_LIMIT)

    def _expire_command(self, time_limit: float) -> str:
        """Fail the command as a whole, since none of its tests is known before it has ended."""
        message = f"Past its time limit of {time_limit:g} s."
        self.history.journal.write(events.CollectionProblem("(command)", False, message))
        return "the command was stopped at its time limit"

    def _why_stuck(self, time_limit: float) -> str:
        history = self.history
        if history.finished:
            self._finished = self._finished or now()
            return "pytest did not exit after its last test" if now() - self._finished > GRACE_SECONDS else ""
        if self._is_command and history.environment:
            self._command_started = self._command_started or now()
            return self._expire_command(time_limit) if now() - self._command_started > time_limit else ""
        workers = [worker for worker in history.workers.values() if worker.started]
        exits = [worker.exited.at for worker in workers if worker.exited]
        if exits and len(exits) == len(workers) and now() - max(exits) > time_limit + GRACE_SECONDS:
            return f"ending pytest's session took longer than the time limit of {time_limit:g} s"
        since = [worker.started.at for worker in workers if worker.started and _collects(worker)]
        since += [] if history.environment else [self._started]
        if since and now() - min(since) > time_limit + GRACE_SECONDS:
            return f"collecting the tests took longer than the time limit of {time_limit:g} s"
        return ""


def _collects(worker: Worker) -> bool:
    return not worker.collection and not worker.exited


def _can_describe(job: Job) -> bool:
    """While its request is still on its way, the service would say that there is no such job."""
    return not job.ended and job.is_billed and (job.status != JobStatus.REQUESTED or bool(job.error_code))


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
