"""Runs a training job from its inputs to its artifacts, and again on fresh hosts after an interruption."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from pytest_relgate._protocol.resources import RESOURCES, ResourceKind
from relgate.backends.local.errors import JobFailure
from relgate.backends.local.hosts.base import ClusterSpec, Hosts, HostSpec, has_gpu
from relgate.backends.local.jobs.metrics import JobMetrics
from relgate.backends.local.jobs.runner import JobRunner, ScriptRun
from relgate.backends.local.jobs.storage import (
    FolderSync,
    check_source_archive,
    download_shares,
    upload_merged,
)
from relgate.backends.local.jobs.training import SecondaryStatus, TrainingJob, prepare_host, synced_folders


class TrainingRun(ScriptRun[TrainingJob]):
    log_group = RESOURCES[ResourceKind.TRAINING].log_group

    def __init__(self, job: TrainingJob, runner: JobRunner, interruptions: Iterator[float]) -> None:
        """For each start of the hosts, `interruptions` says after how many seconds they are taken away."""
        super().__init__(job, runner)
        self._interruptions = interruptions
        self._metrics = JobMetrics(job, lambda: runner.client("cloudwatch", job.region))
        self._interrupt_after = math.inf
        self._is_interrupted = False
        self._earlier_seconds = 0.0  # This is how long the hosts ran before they were last interrupted.

    def _run(self, stack: ExitStack) -> None:
        job = self.job
        gpu = any(has_gpu(instance.type) for instance in job.instances)
        hosts = self.choose_hosts(job.request["AlgorithmSpecification"]["TrainingImage"], gpu=gpu)
        disks = stack.enter_context(ExitStack())
        stack.enter_context(self.runner.pool.reserve_cores(len(job.instances), self.on_wait))
        while not self._train(hosts, self.new_scratch(disks)):
            self._earlier_seconds += self.seconds_running
            disks.close()
            job.set_status(SecondaryStatus.STARTING, "Starting the training job")

    def _train(self, hosts: Hosts, scratch: Path) -> bool:
        """Download the inputs, run the hosts, and upload the artifacts. Return False if interrupted."""
        self.job.set_provisioned()
        cluster = self._prepare_cluster(scratch)
        self._download_channels({host.name: host for host in cluster.hosts})
        source = cluster.hyperparameters.get("sagemaker_submit_directory", "")
        check_source_archive(self.storage, source, cluster.hosts[0])
        self._interrupt_after, self._is_interrupted = next(self._interruptions, math.inf), False
        try:
            self.run_hosts(hosts, cluster)
        except JobFailure:
            with suppress(Exception):  # An upload that fails too must not hide why the job failed.
                self._upload(cluster.hosts, {"output": "output/data"})
            raise
        if self._is_interrupted:
            self.sync_folders()
            return False
        self._upload(cluster.hosts, {"output": "output/data", "model": "model"})
        return True

    def _prepare_cluster(self, scratch: Path) -> ClusterSpec:
        """Create the hosts' folders, with their configuration and checkpoints."""
        job, hosts, self.syncs = self.job, [], []
        for instance in job.instances:
            host = prepare_host(job, instance, scratch / instance.name)
            hosts.append(host)
            for field, path in synced_folders(job.request).items():
                host.real_path(path).mkdir(parents=True, exist_ok=True)
                sync = FolderSync(self.storage, host.real_path(path), job.synced_uri(field))
                if field == "CheckpointConfig":
                    sync.pull()
                self.syncs.append(sync)
        algorithm = job.request["AlgorithmSpecification"]
        return self.cluster(
            hosts=hosts,
            image=algorithm["TrainingImage"],
            hyperparameters=job.request.get("HyperParameters", {}),
            entrypoint=algorithm.get("ContainerEntrypoint", []),
            arguments=algorithm.get("ContainerArguments", []),
            isolated=job.request.get("EnableNetworkIsolation", False),
        )

    def _download_channels(self, hosts: dict[str, HostSpec]) -> None:
        for channel in self.job.request.get("InputDataConfig", []):
            receivers = [hosts[instance.name] for instance in self.job.receivers(channel)]
            folders = [host.ml / "input/data" / channel["ChannelName"] for host in receivers]
            download_shares(
                self.storage, channel["DataSource"]["S3DataSource"], folders, self.check_not_cancelled
            )

    def _upload(self, hosts: list[HostSpec], artifacts: dict[str, str]) -> None:
        """Upload the metrics, the synced folders and the artifacts, which are given with their folders."""
        job = self.job
        job.set_status(SecondaryStatus.UPLOADING, "Uploading generated training model")
        self._metrics.publish(force=True)
        self.sync_folders()
        for name, folder in artifacts.items():
            folders = [host.ml / folder for host in hosts]
            archive = hosts[0].folder / f"{name}.tar.gz" if job.compresses_output else None
            upload_merged(self.storage, folders, job.artifact_uri(name), archive=archive)

    def on_start(self) -> None:
        self.job.set_status(
            SecondaryStatus.TRAINING, "Training image download completed. Training in progress."
        )
        super().on_start()

    def on_output(self, host: str, lines: list[str]) -> None:
        super().on_output(host, lines)
        self._metrics.add(lines)

    def should_stop(self) -> bool:
        job = self.job
        self._metrics.publish()
        if self._earlier_seconds and job.wait_time_left < 0:
            job.stop(SecondaryStatus.MAX_WAIT_TIME_EXCEEDED)
        elif self._earlier_seconds + self.seconds_running > job.max_runtime:
            job.stop(SecondaryStatus.MAX_RUNTIME_EXCEEDED)
        if super().should_stop():
            return True
        if self.seconds_running >= self._interrupt_after:
            self._is_interrupted = True
            job.set_status(SecondaryStatus.INTERRUPTED, "The spot instances were taken away.")
        return self._is_interrupted
