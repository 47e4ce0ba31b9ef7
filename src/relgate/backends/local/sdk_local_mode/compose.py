"""`docker compose up`: runs the job in the SDK's compose file, and records it in the test's journal."""

import dataclasses
import json
import os
import re
import signal
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from pytest_relgate._process.locks import is_locked
from pytest_relgate._protocol import history, variables
from pytest_relgate._protocol.events import Event, Job, JobStatus, StopCause, Waiting
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.resources import ResourceKind
from relgate.backends.local.errors import JobCancelled, JobFailure, LocalBackendError, failure_reason
from relgate.backends.local.hosts import toolkit
from relgate.backends.local.hosts.base import OPT_ML, ClusterSpec, HostSpec
from relgate.backends.local.hosts.cluster import HostPool, run_cluster
from relgate.backends.local.sdk_local_mode import account_source
from relgate.backends.local.settings import ServerSettings, remove_scratch
from relgate.errors import Undecidable

_USE_DOCKER = "Run this outside relgate, with a Docker engine."
_BACKEND_STOPPED = "The local backend has stopped. Run this again."
_SUPPORTED_KEYS = {"image", "container_name", "stdin_open", "tty", "volumes", "environment", "networks"}
_SUPPORTED_KEYS |= {"command", "entrypoint", "deploy", "shm_size"}
# A stopped job never exits with 130, even after SIGINT, because the SDK takes that for success.
_EXIT_CODES = {JobStatus.COMPLETED: 0, JobStatus.FAILED: 1, JobStatus.STOPPED: 143}


def up(file: Path, *, scratch: Path, env: str, caller_pid: int, detach: bool) -> int:
    """Run the job and return docker's exit code. Raise LocalBackendError if it cannot run here."""
    settings = ServerSettings.load(scratch)
    folder = Path(tempfile.mkdtemp(prefix="job-", dir=scratch))
    try:
        cluster = read_compose_file(file, folder, aws=settings.aws_variables(env), port=settings.port)
        return _EXIT_CODES[_LocalModeRun(cluster, settings, env, caller_pid).run(detach=detach)]
    finally:
        remove_scratch(folder)


def read_compose_file(path: Path, folder: Path, *, aws: dict[str, str], port: int) -> ClusterSpec:
    """Return the cluster that the file describes, and create its hosts' folders in `folder`."""
    try:
        services = yaml.safe_load(path.read_text())["services"]
        hosts = []
        for number, (name, service) in enumerate(services.items()):
            hosts.append(_read_host(name, service, folder / str(number)))
        if "TRAINING_JOB_NAME" not in hosts[0].environment:
            raise LocalBackendError(
                f"The stand-in docker runs only training jobs of local mode. {_USE_DOCKER}"
            )
        service = services[hosts[0].name]
        hyperparameters = hosts[0].real_path(f"{OPT_ML}/input/config/hyperparameters.json")
        return ClusterSpec(
            hosts=hosts,
            image=os.environ.get(variables.IMAGE) or service["image"],
            hyperparameters=json.loads(hyperparameters.read_text()),
            entrypoint=service.get("entrypoint", []),
            arguments=[],
            aws=aws,
            port=port,
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise LocalBackendError(
            f"The stand-in docker cannot read {path}: {error!r}. {_USE_DOCKER}"
        ) from error


def _read_host(name: str, service: dict[str, Any], folder: Path) -> HostSpec:
    """Return the host that one service of the compose file describes."""
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"{name} is not a valid host name")
    if unknown := service.keys() - _SUPPORTED_KEYS:
        raise LocalBackendError(
            f"The stand-in docker does not support the setting {min(unknown)}. {_USE_DOCKER}"
        )
    mounts = {}
    for volume in service["volumes"]:
        source, _, target = volume.removesuffix(":z").rpartition(":")
        mounts[target] = Path(source).absolute()
    for path in mounts.values():
        if not path.exists():
            path.mkdir(parents=True)  # Docker creates a missing source too.
    environment = dict(entry.split("=", 1) for entry in service["environment"])
    host = HostSpec(name=name, folder=folder, environment=environment, gpu="deploy" in service, mounts=mounts)
    host.ml.mkdir(parents=True)
    return host


class _LocalModeRun:
    """Runs one job in this process. It is the ClusterListener of the job's hosts."""

    def __init__(self, cluster: ClusterSpec, settings: ServerSettings, env: str, caller_pid: int) -> None:
        self._cluster = cluster
        self._settings = settings
        self._env = env
        self._caller_pid = caller_pid
        self._journal: Journal | None
        self._journal, worker = history.parent_worker() or (None, history.Worker(""))
        self._job = Job(
            worker.attempt_id,
            ResourceKind.LOCAL_MODE,
            cluster.hosts[0].environment["TRAINING_JOB_NAME"],
            "",
            image=cluster.image,
            instances={"local_gpu" if cluster.hosts[0].gpu else "local": len(cluster.hosts)},
            fixture=worker.fixture,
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
            self._end(JobStatus.COMPLETED if self._train() else JobStatus.STOPPED)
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

    def _train(self) -> bool:
        """Run the hosts. Return False if they were stopped."""
        cluster, settings = self._cluster, self._settings
        folder = settings.new_job_folder("local", re.sub(r"[^\w-]", "_", self._job.name)[:100] or "job")
        request = {"image": cluster.image, "instances": self._job.instances, **cluster.hyperparameters}
        (folder / "request.json").write_text(json.dumps(request, indent=2) + "\n")
        if os.environ.get(variables.IMAGE) and cluster.image not in settings.images:
            raise LocalBackendError(
                f"{variables.IMAGE} names {cluster.image}, which is not an image of this run. "
                "Leave that variable to relgate, and give the image with --image ENV=IMAGE."
            )
        account_source.copy_to_backend(cluster.hyperparameters, settings, self._env)
        pool = HostPool(settings)
        hosts = pool.choose(env=self._env, image=cluster.image, on_wait=self.on_wait)
        self._update(ran=hosts.evidence() | {"folder": str(folder)})
        with pool.reserve_cores(len(cluster.hosts), self.on_wait):
            try:
                return run_cluster(hosts, cluster, self, logs=folder, grace=settings.grace_seconds)
            finally:
                self._update(ran=self._job.ran | toolkit.imports_of(cluster))

    def on_wait(self, reason: str) -> None:
        if self.should_stop():
            raise JobCancelled
        self._set_wait_reason(reason)

    def on_start(self) -> None:
        self._update(started=True)
        self._set_wait_reason("")

    def on_output(self, host: str, lines: list[str]) -> None:
        labelled = [f"{host}  | {line}\n" for line in lines]
        self._log_tails[host].extend(labelled)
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
            stopped_by = StopCause.INTERRUPT if os.getppid() == self._caller_pid else StopCause.CRASH
        self._update(status=status.value, reason=reason, log_tail=log_tail, stopped_by=stopped_by)

    def _update(self, **changes: Any) -> None:
        self._job = dataclasses.replace(self._job, at=time.time(), **changes)
        self._write(self._job)

    def _write(self, event: Event) -> None:
        if self._journal:
            self._journal.write(event)
