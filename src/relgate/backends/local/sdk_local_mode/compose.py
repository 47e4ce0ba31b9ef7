"""`docker compose up`: runs what the SDK's compose file describes, and records it in the test's journal."""

import dataclasses
import json
import os
import re
import signal
import socket
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_relgate._process.locks import is_locked
from pytest_relgate._protocol import history, variables
from pytest_relgate._protocol.events import Event, Job, JobStatus, StopCause, Waiting
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.resources import ResourceKind
from pytest_relgate._protocol.shard_config import JobPolicy, ShardConfig
from relgate.backends.local.errors import (
    FailureCode,
    JobCancelled,
    JobFailure,
    LocalBackendError,
    failure_reason,
)
from relgate.backends.local.hosts import toolkit, usage
from relgate.backends.local.hosts.base import Hosts, Task, try_to_lock, wait_for
from relgate.backends.local.hosts.cluster import HostPool, evidence_of, run_cluster
from relgate.backends.local.hosts.inside.relay import relay
from relgate.backends.local.sdk_local_mode import account_source, compose_file
from relgate.backends.local.sdk_local_mode.compose_file import ComposeFile
from relgate.backends.local.settings import LOOPBACK, ServerSettings, remove_scratch
from relgate.errors import Undecidable
from relgate.text import as_displayed

_BACKEND_STOPPED = "The local backend has stopped. Run this again."
# A stopped job never exits with 130, even after SIGINT, because the SDK takes that for success.
_EXIT_CODES = {JobStatus.COMPLETED: 0, JobStatus.FAILED: 1, JobStatus.STOPPED: 143}


def up(file: Path, *, scratch: Path, env: str, caller_pid: int, detach: bool) -> int:
    """Run the job and return docker's exit code. Raise LocalBackendError if it cannot run here."""
    settings = ServerSettings.load(scratch)
    folder = Path(tempfile.mkdtemp(prefix="job-", dir=scratch))
    try:
        described = compose_file.read(file, folder, settings, env)
        kind = _LocalModeServer if described.port else _LocalModeRun
        return _EXIT_CODES[kind(described, settings, env, caller_pid).run(detach=detach)]
    finally:
        remove_scratch(folder)


class _LocalModeRun:
    """Runs one job in this process. It is the ClusterListener of the job's hosts."""

    def __init__(self, described: ComposeFile, settings: ServerSettings, env: str, caller_pid: int) -> None:
        self._cluster = cluster = described.cluster
        self._port = described.port
        self._settings = settings
        self._env = env
        self._caller_pid = caller_pid
        self._journal: Journal | None
        self._journal, worker = history.parent_worker() or (None, history.Worker(""))
        self._job = Job(
            worker.attempt_id,
            ResourceKind.LOCAL_MODE,
            described.name,
            "",
            image=cluster.image,
            instances={"local_gpu" if cluster.hosts[0].gpu else "local": len(cluster.hosts)},
            fixture=worker.fixture,
            port=described.port,
            local_task="" if cluster.task is Task.TRAIN else cluster.task.value,
        )
        self._log_tails = {host.name: deque[str](maxlen=40) for host in cluster.hosts}
        self._print_lock = threading.Lock()
        self._wait_reason = ""
        self._signalled = False

    def run(self, *, detach: bool) -> JobStatus:
        """Run the job to its end, and return its status."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        self._update(status=JobStatus.IN_PROGRESS.value)
        try:
            if detach:
                raise LocalBackendError("The stand-in docker runs no job in the background. Use wait=True.")
            self._end(JobStatus.COMPLETED if self._prepare_and_run() else JobStatus.STOPPED)
        except JobCancelled:
            self._end(JobStatus.STOPPED)
        except (JobFailure, LocalBackendError) as error:
            self._fail(error)
        except Undecidable as error:
            self._fail(LocalBackendError(str(error)))
        except OSError as error:
            self._fail(LocalBackendError(f"{error}. Check the disk that holds {self._settings.scratch}."))
        except Exception as error:
            self._fail(LocalBackendError.of_crash(error))
        return JobStatus(self._job.status)

    def _prepare_and_run(self) -> bool:
        """Run the hosts. Return False if they were stopped."""
        cluster, settings = self._cluster, self._settings
        folder = settings.new_job_folder("local", re.sub(r"[^\w-]", "_", self._job.name)[:100] or "job")
        request = {"image": cluster.image, "instances": self._job.instances, **cluster.hyperparameters}
        (folder / "request.json").write_text(json.dumps(request, indent=2) + "\n")
        if os.environ.get(variables.IMAGE) == cluster.image and cluster.image not in settings.images:
            raise LocalBackendError(
                f"{variables.IMAGE} names {cluster.image}, which is not an image of this run. "
                "Leave that variable to relgate, and give the image with --image ENV=IMAGE."
            )
        account_source.copy_to_backend(cluster.hyperparameters, settings, self._env)
        pool = HostPool(settings)
        hosts = pool.choose(env=self._env, image=cluster.image, on_wait=self.on_wait)
        self._update(ran=evidence_of(hosts, folder, gpu=cluster.hosts[0].gpu))
        try:
            return self._run_hosts(pool, hosts, folder)
        finally:
            self._update(ran=self._job.ran | toolkit.imports_of(cluster) | usage.of_cluster(cluster))

    def _run_hosts(self, pool: HostPool, hosts: Hosts, folder: Path) -> bool:
        with pool.reserve_cores(len(self._cluster.hosts), self.on_wait):
            return run_cluster(hosts, self._cluster, self, logs=folder, grace=self._settings.grace_seconds)

    def on_wait(self, reason: str) -> None:
        if self.should_stop():
            raise JobCancelled
        self._set_wait_reason(reason)

    def on_start(self) -> None:
        self._update(started=True)
        self._set_wait_reason("")

    def on_output(self, host: str, lines: list[str]) -> None:
        labelled = [f"{host}  | {line}\n" for line in lines]
        self._log_tails[host].extend(f"{host}  | {as_displayed(line)}\n" for line in lines)
        self._print("".join(labelled))

    def should_stop(self) -> bool:
        if os.getppid() != self._caller_pid:
            raise JobCancelled
        if not is_locked(self._settings.server_lock):
            raise LocalBackendError(_BACKEND_STOPPED)
        return self._signalled

    def _on_signal(self, *_: object) -> None:
        self._signalled = True

    def _print(self, text: str) -> None:
        """Write to standard output unbuffered, so that nothing fails at exit if the caller has died."""
        data = text.encode()
        with self._print_lock, suppress(BrokenPipeError):
            while data:
                data = data[os.write(1, data) :]

    def _set_wait_reason(self, reason: str) -> None:
        if reason != self._wait_reason:
            self._wait_reason = reason
            self._write(Waiting(self._job.attempt, reason))
            if reason:
                self._print(f"relgate: {reason}\n")

    def _fail(self, error: JobFailure | LocalBackendError) -> None:
        """Record the failure. Print it if it is the job's, and raise it if it is the backend's."""
        if not is_locked(self._settings.server_lock):
            error = LocalBackendError(_BACKEND_STOPPED)  # The job may have failed only for lack of its files.
        if isinstance(error, JobFailure):
            # The failed host's log moves to the end, where people start reading.
            self._log_tails[error.host] = self._log_tails.pop(error.host)
            self._job = dataclasses.replace(self._job, script_error=error.script_error)
        self._end(JobStatus.FAILED, failure_reason(error))
        if isinstance(error, LocalBackendError):
            raise error
        self._print(f"{failure_reason(error)}\n")

    def _end(self, status: JobStatus, reason: str = "") -> None:
        self._set_wait_reason("")
        log_tail, stopped_by = "", StopCause.NONE
        if status != JobStatus.COMPLETED:
            log_tail = "".join("".join(lines)[-8000:] for lines in self._log_tails.values())
        if status == JobStatus.STOPPED:
            stopped_by = self._stopped_by()
        self._update(status=status.value, reason=reason, log_tail=log_tail, stopped_by=stopped_by)

    def _stopped_by(self) -> StopCause:
        return StopCause.INTERRUPT if os.getppid() == self._caller_pid else StopCause.CRASH

    def _update(self, **changes: Any) -> None:
        self._job = dataclasses.replace(self._job, at=time.time(), **changes)
        self._write(self._job)

    def _write(self, event: Event) -> None:
        if self._journal:
            self._journal.write(event)


class _LocalModeServer(_LocalModeRun):
    """Runs a model's server until the SDK or the gate stops it. It holds no core.

    The SDK always calls the same port, so servers take turns at it.
    """

    def __init__(self, described: ComposeFile, settings: ServerSettings, env: str, caller_pid: int) -> None:
        super().__init__(described, settings, env, caller_pid)
        self._follow_worker = history.follow_parent_worker()
        config = os.environ.get(variables.CONFIG)
        self._allowed_wait = (ShardConfig.load(config).policy if config else JobPolicy()).slot_wait

    def run(self, *, detach: bool) -> JobStatus:
        """To be stopped is the usual end of a server."""
        status = super().run(detach=detach)
        return JobStatus.COMPLETED if status is JobStatus.STOPPED else status

    def _run_hosts(self, pool: HostPool, hosts: Hosts, folder: Path) -> bool:
        cluster = self._cluster
        if len(cluster.hosts) > 1:
            raise LocalBackendError("A server of local mode can have only one instance. Ask for one.")
        with socket.socket(socket.AF_UNIX) as turn:
            wait_for(
                lambda: try_to_lock(turn, f"port-{self._port}"),
                f"waiting for port {self._port}",
                self._wait_for_port,
            )
            with self._listen() as listener, relay(listener, cluster.hosts[0].connect_to_server):
                if not run_cluster(hosts, cluster, self, logs=folder, grace=self._settings.grace_seconds):
                    return False
        raise JobFailure(
            "The server exited with the code 0.", code=FailureCode.ALGORITHM, host=cluster.hosts[0].name
        )

    def _wait_for_port(self, reason: str) -> None:
        """A test would wait for ever for a server of its own, or of a fixture that it uses."""
        for other in self._jobs_of_worker():
            if other.port == self._port and other.started and not other.ended:
                raise LocalBackendError(
                    f"Port {self._port} is taken by an endpoint of local mode that has not been deleted. "
                    "Delete that first, or give this one another local.serving_port."
                )
        if time.time() - self._job.created > self._allowed_wait:
            raise LocalBackendError(
                f"Another endpoint of local mode has held port {self._port} for {self._allowed_wait:g} s. "
                "End the run that has it, or set local.serving_port in the config of the SDK's session."
            )
        self.on_wait(reason)

    def _listen(self) -> socket.socket:
        try:
            return socket.create_server((LOOPBACK, self._port))
        except OSError as error:
            raise LocalBackendError(
                f"Local mode cannot serve on port {self._port}: {error.strerror}. "
                "Free that port, or set local.serving_port in the config of the SDK's session."
            ) from error

    def _jobs_of_worker(self) -> list[Job]:
        return list(self._follow_worker().jobs.values()) if self._follow_worker else []

    def _cause_of_stop(self) -> StopCause:
        """The plugin records a cause when the test or the fixture that started the server has ended."""
        recorded = (job.stopped_by for job in self._jobs_of_worker() if job.key == self._job.key)
        return next(filter(None, recorded), StopCause.TEST if self._signalled else StopCause.NONE)

    def should_stop(self) -> bool:
        return super().should_stop() or bool(self._cause_of_stop())

    def _stopped_by(self) -> StopCause:
        return self._cause_of_stop() or super()._stopped_by()
