"""Runs jobs and endpoints, each in a thread, and gives each a final status whatever goes wrong."""

import json
import logging
import re
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import boto3
from botocore.config import Config

from pytest_relgate._aws import infra_errors
from relgate.backends.local.errors import (
    JobCancelled,
    JobFailure,
    LocalBackendError,
    failure_reason,
    no_such_bucket,
)
from relgate.backends.local.hosts import toolkit, usage
from relgate.backends.local.hosts.base import ClusterSpec, Hosts
from relgate.backends.local.hosts.cluster import HostPool, evidence_of, run_cluster
from relgate.backends.local.jobs.base import HostedJob
from relgate.backends.local.jobs.logs import HostLog
from relgate.backends.local.jobs.storage import FolderSync, S3Storage
from relgate.backends.local.settings import ServerSettings, remove_scratch

BACKEND_KEY = "LOCALSERVICE"  # The backend signs its calls to its other services with this access key id.
_CLOSE_SECONDS = 8.0
_SYNC_SECONDS = 1.0
_logger = logging.getLogger(__name__)

J = TypeVar("J", bound=HostedJob)


class JobRunner:
    """Holds what the jobs share: the hosts, and the clients of the backend's other services."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.pool = HostPool(settings)
        self.shutting_down = False
        self.running: set[HostedJob] = set()
        self.missing_buckets: dict[
            str, float
        ] = {}  # When a job last asked for each bucket that is not there.
        self._session = boto3.Session(BACKEND_KEY, settings.secret)
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        """Kill every job, with no grace period and no upload."""
        self.shutting_down = True
        deadline = time.monotonic() + _CLOSE_SECONDS
        for job in self.running.copy():
            job.ended.wait(deadline - time.monotonic())

    def storage(self, region: str) -> S3Storage:
        return S3Storage(self.client("s3", region))

    def client(self, service: str, region: str) -> Any:
        """Return a cached client of one of this backend's services."""
        config = Config(
            proxies={},
            s3={"addressing_style": "path"},
            max_pool_connections=50,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._lock:
            if (service, region) not in self._clients:
                self._clients[service, region] = self._session.client(
                    service, region, endpoint_url=self.settings.endpoint, config=config
                )
            return self._clients[service, region]


class JobRun(ABC, Generic[J]):
    """Runs one job or endpoint."""

    def __init__(self, job: J, runner: JobRunner) -> None:
        self.job = job
        self.runner = runner
        self.settings = runner.settings
        self.storage = runner.storage(job.region)

    def start(self) -> None:
        (self.job.folder / "request.json").write_text(json.dumps(self.job.request, indent=2) + "\n")
        self.runner.running.add(self.job)
        threading.Thread(target=self._run_to_end, daemon=True).start()

    @abstractmethod
    def _run(self, stack: ExitStack) -> None:
        """Do the job's work. `stack` is closed only once the job has its final status."""

    def _run_to_end(self) -> None:
        job, failure = self.job, ""
        # The job keeps its cores until it has ended, so the next one never seems to overlap with it.
        with ExitStack() as stack:
            try:
                self._run(stack)
            except JobCancelled:
                pass
            except Exception as error:
                failure = self.explain(error)
                if isinstance(error, JobFailure) and error.script_error:
                    job.add_evidence({"script_error": error.script_error})
            if self.runner.shutting_down:
                job.stopping.set()
            _logger.info("%s in %s ended. %s", job.name, job.region, failure)
            job.end(failure)
        self.runner.running.remove(job)

    def explain(self, error: Exception) -> str:
        """Return the FailureReason for an error. One that is not the job's fault is the backend's."""
        if isinstance(error, JobFailure | LocalBackendError):
            return failure_reason(error)
        if infra_errors.is_denied(error):  # The backend writes the job's log as the execution role.
            return failure_reason(JobFailure(str(error)))
        _logger.error("The backend failed while it ran %s.", self.job.name, exc_info=error)
        log = self.settings.server_log
        return failure_reason(LocalBackendError(f"The backend failed with {error!r}. See {log}."))

    def choose_hosts(self, image: str, *, gpu: bool) -> Hosts:
        """Return the kind of host for the image, once its runtime is installed or it is pulled."""
        hosts = self.runner.pool.choose(env=self.job.env, image=image, on_wait=self.on_wait)
        self.job.add_evidence(evidence_of(hosts, self.job.folder, gpu=gpu))
        return hosts

    def new_scratch(self, stack: ExitStack) -> Path:
        scratch = Path(tempfile.mkdtemp(prefix="job-", dir=self.settings.scratch))
        stack.callback(remove_scratch, scratch)
        return scratch

    def cluster(self, **fields: Any) -> ClusterSpec:
        """Return the cluster with these fields, and with those that every job has."""
        settings, env = self.settings, self.job.env
        return ClusterSpec(
            aws=settings.job_variables(env),
            port=settings.port,
            files=settings.files,
            serve_command=settings.serve_commands.get(env, []),
            **fields,
        )

    def host_log(self, group: str, stream: str) -> HostLog:
        return HostLog(self.runner.client("logs", self.job.region), group, stream)

    def check_not_cancelled(self) -> None:
        if self.job.stopping.is_set() or self.runner.shutting_down:
            raise JobCancelled

    def on_wait(self, reason: str) -> None:
        self.check_not_cancelled()
        self.job.set_pending(reason[:1].upper() + reason[1:])


class ScriptRun(JobRun[J]):
    """Runs a job whose hosts end by themselves. It is their ClusterListener."""

    log_group: str

    def __init__(self, job: J, runner: JobRunner) -> None:
        super().__init__(job, runner)
        self.syncs: list[FolderSync] = []  # These are pushed while the hosts run.
        self._logs: dict[str, HostLog] = {}
        self._started_at = self._synced_at = time.monotonic()

    @property
    def seconds_running(self) -> float:
        """Return for how long the present hosts have run."""
        return time.monotonic() - self._started_at

    def run_hosts(self, hosts: Hosts, cluster: ClusterSpec) -> None:
        """Run the hosts until they end or are stopped. Raise JobFailure or LocalBackendError if one fails."""
        job = self.job
        self.check_not_cancelled()
        for host in cluster.hosts:
            stream = f"{job.name}/{host.name}-{int(time.time())}"
            if host.name not in self._logs or self._logs[host.name].stream != stream:
                self._logs[host.name] = self.host_log(self.log_group, stream)
        if job.note:
            self._logs[cluster.hosts[0].name].add([f"relgate: {job.note}"])
        try:
            run_cluster(hosts, cluster, self, logs=job.folder, grace=self.settings.grace_seconds)
        except JobFailure as failure:
            self._refuse_missing_bucket(failure)
            raise
        finally:
            job.add_evidence(toolkit.imports_of(cluster) | usage.of_cluster(cluster))

    def _refuse_missing_bucket(self, failure: JobFailure) -> None:
        """The reply to a HEAD request does not tell the script that it is the bucket that is missing."""
        if re.search(r"\(404\) when calling the Head", failure.script_error or str(failure)):
            for bucket, asked_at in self.runner.missing_buckets.copy().items():
                if asked_at > self._started_at:
                    raise LocalBackendError(no_such_bucket(bucket)) from failure

    def sync_folders(self) -> None:
        try:
            for sync in self.syncs:
                sync.push()
        finally:
            self._synced_at = time.monotonic()

    def on_start(self) -> None:
        self._started_at = time.monotonic()
        self.job.started.set()

    def on_output(self, host: str, lines: list[str]) -> None:
        self._logs[host].add(lines)

    def should_stop(self) -> bool:
        """Upload the synced folders, and return whether the hosts are to stop."""
        if self.runner.shutting_down:
            raise JobCancelled
        if time.monotonic() - self._synced_at >= _SYNC_SECONDS:
            with suppress(PermissionError):  # A container has not yet given the file to this user.
                self.sync_folders()
        return self.job.stopping.is_set()
