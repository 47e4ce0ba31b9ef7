"""Runs training jobs, each in a thread, from their inputs to their artifacts."""

import json
import logging
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from pytest_relgate._aws import infra_errors
from relgate.backends.local.errors import JobCancelled, JobFailure, LocalBackendError, failure_reason
from relgate.backends.local.hosts import toolkit
from relgate.backends.local.hosts.base import ClusterSpec, Hosts, HostSpec
from relgate.backends.local.hosts.cluster import HostPool, run_cluster
from relgate.backends.local.jobs.base import SageMakerJob
from relgate.backends.local.jobs.logs import JobLog
from relgate.backends.local.jobs.storage import (
    FolderSync,
    S3Storage,
    check_source_archive,
    list_channel,
    upload_merged,
)
from relgate.backends.local.jobs.training import SecondaryStatus, TrainingJob, prepare_host, synced_folders
from relgate.backends.local.settings import ServerSettings, remove_scratch

BACKEND_KEY = "LOCALSERVICE"  # The backend signs its calls to S3 and Logs with this access key id.
_CLOSE_SECONDS = 8.0
_SYNC_SECONDS = 1.0
_logger = logging.getLogger(__name__)


class JobRunner:
    """Starts jobs, and holds what they share: the hosts, and the clients of S3 and Logs."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.pool = HostPool(settings)
        self.shutting_down = False
        self.running: set[SageMakerJob] = set()
        self._session = boto3.Session(BACKEND_KEY, settings.secret)
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()

    def start_training(self, job: TrainingJob) -> None:
        (job.folder / "request.json").write_text(json.dumps(job.request, indent=2) + "\n")
        training = _TrainingRun(job, self)
        self.running.add(job)
        threading.Thread(target=training.run, daemon=True).start()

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


class _TrainingRun:
    """Runs one training job. It is the ClusterListener of the job's hosts."""

    def __init__(self, job: TrainingJob, runner: JobRunner) -> None:
        self._job = job
        self._runner = runner
        self._settings = runner.settings
        self._storage = runner.storage(job.region)
        self._log = JobLog(job, runner.client("logs", job.region))
        self._syncs: list[FolderSync] = []
        self._started_at = self._synced_at = time.monotonic()

    def run(self) -> None:
        """Run the job, and give it a final status whatever goes wrong."""
        job, failure = self._job, ""
        # The job keeps its cores until it has ended, so the next one never seems to overlap with it.
        with ExitStack() as stack:
            try:
                self._train(*self._wait_for_hosts(stack))
            except JobCancelled:
                pass
            except (JobFailure, LocalBackendError) as error:
                failure = failure_reason(error)
            except Exception as error:
                failure = failure_reason(self._explain(error))
            if self._runner.shutting_down:
                job.stop()
            _logger.info("%s in %s ended. %s", job.name, job.region, failure)
            job.end(failure)
        self._runner.running.remove(job)

    def _explain(self, error: Exception) -> JobFailure | LocalBackendError:
        if infra_errors.is_denied(error):  # The backend writes the job's log as the execution role.
            return JobFailure(str(error))
        _logger.exception("The backend failed while it ran %s in %s.", self._job.name, self._job.region)
        return LocalBackendError(f"The backend failed with {error!r}. See {self._settings.server_log}.")

    def _wait_for_hosts(self, stack: ExitStack) -> tuple[Hosts, Path]:
        """Return the job's kind of host and its scratch folder, once it has cores."""
        job, pool = self._job, self._runner.pool
        image = job.request["AlgorithmSpecification"]["TrainingImage"]
        hosts = pool.choose(env=job.env, image=image, on_wait=self.on_wait)
        job.ran = hosts.evidence() | {"folder": str(job.folder)}
        scratch = Path(tempfile.mkdtemp(prefix="job-", dir=self._settings.scratch))
        stack.callback(remove_scratch, scratch)
        stack.enter_context(pool.reserve_cores(len(job.instances), self.on_wait))
        return hosts, scratch

    def _train(self, hosts: Hosts, scratch: Path) -> None:
        """Download the inputs, run the hosts, and upload the artifacts."""
        job = self._job
        job.set_status(SecondaryStatus.DOWNLOADING, "Downloading input data")
        job.record(TrainingStartTime=time.time())
        cluster = self._prepare_cluster(scratch)
        self._download_channels({host.name: host for host in cluster.hosts})
        source = cluster.hyperparameters.get("sagemaker_submit_directory", "")
        check_source_archive(self._storage, source, cluster.hosts[0])
        self._check_not_cancelled()
        try:
            run_cluster(hosts, cluster, self, logs=job.folder, grace=self._settings.grace_seconds)
        except JobFailure:
            with suppress(Exception):  # An upload that fails too must not hide why the job failed.
                self._upload(cluster.hosts, {"output": "output/data"})
            raise
        else:
            self._upload(cluster.hosts, {"output": "output/data", "model": "model"})
        finally:
            job.ran = job.ran | toolkit.imports_of(cluster)
            self._log.flush()

    def _prepare_cluster(self, scratch: Path) -> ClusterSpec:
        """Create the hosts' folders, with their configuration and checkpoints."""
        job, hosts = self._job, []
        for instance in job.instances:
            host = prepare_host(job, instance, scratch / instance.name)
            hosts.append(host)
            for field, path in synced_folders(job.request).items():
                host.real_path(path).mkdir(parents=True, exist_ok=True)
                sync = FolderSync(self._storage, host.real_path(path), job.synced_uri(field))
                if field == "CheckpointConfig":
                    sync.pull()
                self._syncs.append(sync)
        algorithm = job.request["AlgorithmSpecification"]
        return ClusterSpec(
            hosts=hosts,
            image=algorithm["TrainingImage"],
            hyperparameters=job.request.get("HyperParameters", {}),
            entrypoint=algorithm.get("ContainerEntrypoint", []),
            arguments=algorithm.get("ContainerArguments", []),
            aws=self._settings.job_variables(job.env),
            port=self._settings.port,
            isolated=job.request.get("EnableNetworkIsolation", False),
        )

    def _download_channels(self, hosts: dict[str, HostSpec]) -> None:
        """Give each host its share of every channel. A stop ends the download early."""
        for channel in self._job.request.get("InputDataConfig", []):
            source, receivers = channel["DataSource"]["S3DataSource"], self._job.receivers(channel)
            objects = list_channel(self._storage, source)
            sharded = source.get("S3DataDistributionType") == "ShardedByS3Key"
            for number, instance in enumerate(receivers):
                folder = hosts[instance.name].ml / "input/data" / channel["ChannelName"]
                folder.mkdir(exist_ok=True)
                share = objects[number :: len(receivers)] if sharded else objects
                for uri, name in share:
                    if self._job.stopping.is_set():
                        return
                    self._storage.download(uri, folder, name)

    def _upload(self, hosts: list[HostSpec], artifacts: dict[str, str]) -> None:
        """Upload the synced folders and the artifacts, which are given with their folders in /opt/ml."""
        job = self._job
        job.set_status(SecondaryStatus.UPLOADING, "Uploading generated training model")
        self._sync_folders()
        for name, folder in artifacts.items():
            folders = [host.ml / folder for host in hosts]
            archive = hosts[0].folder / f"{name}.tar.gz" if job.compresses_output else None
            upload_merged(self._storage, folders, job.artifact_uri(name), archive=archive)

    def _sync_folders(self) -> None:
        try:
            for sync in self._syncs:
                sync.push()
        finally:
            self._synced_at = time.monotonic()

    def _check_not_cancelled(self) -> None:
        if self._job.stopping.is_set() or self._runner.shutting_down:
            raise JobCancelled

    def on_wait(self, reason: str) -> None:
        self._check_not_cancelled()
        self._job.set_status(SecondaryStatus.PENDING, reason[:1].upper() + reason[1:])

    def on_start(self) -> None:
        self._started_at = time.monotonic()
        message = "Training image download completed. Training in progress."
        self._job.set_status(SecondaryStatus.TRAINING, message)

    def on_output(self, host: str, lines: list[str]) -> None:
        self._log.add(host, lines)

    def should_stop(self) -> bool:
        """Send logs and synced folders to the backend, and return whether the job is to stop."""
        if self._runner.shutting_down:
            raise JobCancelled
        self._log.flush()
        if time.monotonic() - self._synced_at >= _SYNC_SECONDS:
            with suppress(PermissionError):  # A container has not yet given the file to this user.
                self._sync_folders()
        if time.monotonic() - self._started_at > self._job.max_runtime:
            self._job.stop(SecondaryStatus.MAX_RUNTIME_EXCEEDED)
        return self._job.stopping.is_set()
