"""The shard and the worker that this process belongs to."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from typing import Any, Iterator

from pytest_relgate._process.unpatched import now, random_id, real
from pytest_relgate._protocol import variables
from pytest_relgate._protocol.events import (
    CollectedTest,
    Definition,
    Deselected,
    Job,
    JobCheckRequested,
    RecorderAdded,
    RecorderRequested,
    RuntimeUsed,
    StopCause,
    Waiting,
)
from pytest_relgate._protocol.history import Attempt, History, Worker
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.runtime import Runtime
from pytest_relgate._protocol.shard_config import ShardConfig, WorkerSpec

_POLL_SECONDS = 0.02
_STOP_SERVER_SECONDS = 30


class WorkerContext:
    """What a worker, or a process that a test started, knows of its shard.

    The running attempt and fixture come from the journal, so child processes see them too, and no
    change to the environment can hide them.
    """

    def __init__(self, config: ShardConfig, worker_name: str, spec: WorkerSpec) -> None:
        self.config = config
        self.worker_name = worker_name
        self.spec = spec
        self.journal = Journal(config.journal, ignored=(CollectedTest, Deselected))
        self._skimmed = Journal(config.journal)
        self._has_work = False
        self._history = History(self.journal)
        self._reading = threading.RLock()

    def export(self, config_path: str) -> None:
        """Tell this process's children which worker they belong to."""
        os.environ.update(
            {
                variables.CONFIG: config_path,
                variables.JOURNAL: self.config.journal,
                variables.WORKER: self.worker_name,
                **self.config.aws_suite_variables.get(self.spec.region, {}),
                **self.spec.environment(),
            }
        )

    def history(self) -> History:
        with self._reading:
            return self._history.refresh()

    def has_work(self) -> bool:
        """Return whether a test of the shard has made anything in AWS, or has run a command in a runtime.

        Until one has, nothing needs following, and quick tests are spared the cost of reading the history.
        """
        with self._reading:
            self._has_work = self._has_work or self._skimmed.skim_for(Job, Definition, RuntimeUsed)
        return self._has_work

    def worker(self) -> Worker:
        with self._reading:
            return self.history().worker(self.worker_name)

    @property
    def attempt_id(self) -> str:
        return self.worker().attempt_id

    def attempt(self) -> Attempt:
        """Return the running attempt, up to date with the journal."""
        with self._reading:
            return self._history.attempt(self.attempt_id)

    @contextlib.contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        """Show the wait, and keep it off the test's clock."""
        attempt = self.attempt_id
        self.journal.write(Waiting(attempt, reason))
        try:
            yield
        finally:
            self.journal.write(Waiting(attempt, ""))

    def check_jobs(self, *, stop_owner: str = "") -> None:
        """Have the driver look up this worker's running jobs, and wait until it has.

        The driver makes the gate's own calls to AWS, since in this process a test may have
        mocked botocore or changed the credentials. Its work is bounded, and if it dies so does the shard.
        """
        check = random_id()
        self.journal.write(JobCheckRequested(check, self.worker_name, stop_owner))
        while check in self.history().open_checks:
            real.sleep(_POLL_SECONDS)

    def add_recorder(self, region: str, source: str, *, is_archive: bool) -> RecorderAdded:
        """Have the driver add the import recorder to a job's source, and wait until it has."""
        check = random_id()
        with self.waiting("its job's source to be copied"):
            self.journal.write(RecorderRequested(check, region, source, is_archive))
            while check not in self.history().recorders_added:
                real.sleep(_POLL_SECONDS)
        return self.history().recorders_added[check]

    def update_job(self, job: Job, **changes: Any) -> None:
        changed = job.updated(**changes)
        if changed is not job:
            self.journal.write(changed)

    def stop_jobs(self, owner: str) -> None:
        """Stop the jobs that an attempt or a fixture has left running."""
        if not self.has_work():
            return
        jobs = list(self.worker().jobs.values())
        for server in (job for job in jobs if job.owner == owner and job.port and not job.ended):
            self._stop_local_server(server)
        if any(job.owner == owner and not job.ended and job.is_billed for job in jobs):
            with self.waiting("its jobs to stop"):
                self.check_jobs(stop_owner=owner)
        elif self.holds_quota():  # A fixture's job may have ended unseen, while others wait for its quota.
            self.check_jobs()

    def _stop_local_server(self, server: Job) -> None:
        """The stand-in docker follows the journal. Left running, it would keep pytest from exiting."""
        self.update_job(server, stopped_by=StopCause.CLEANUP)
        deadline = now() + _STOP_SERVER_SECONDS
        with self.waiting("its server to stop"):
            while not self.worker().jobs[server.key].ended and now() < deadline:
                real.sleep(_POLL_SECONDS)

    def holds_quota(self) -> bool:
        return any(job.holds_quota for job in list(self.worker().jobs.values()))

    @functools.cached_property
    def runtime(self) -> Runtime:
        if self.config.runtime.installed:
            return self.config.runtime.installed
        with self.waiting("the runtime to be installed"):
            return self.config.runtime.get()
