"""One training job from its inputs to its artifacts, once it has hosts and cores."""

import time
from contextlib import suppress
from pathlib import Path

from relgate.backends.local.errors import JobCancelled, JobFailure
from relgate.backends.local.hosts.base import OPT_ML, ClusterSpec, Hosts, HostSpec
from relgate.backends.local.hosts.cluster import run_cluster
from relgate.backends.local.settings import ServerSettings
from relgate.backends.local.training import archives, inputs
from relgate.backends.local.training.job import Instance, TrainingJob
from relgate.backends.local.training.logs import JobLog
from relgate.backends.local.training.storage import Mirror, Storage

_MIRROR_SECONDS = 1.0


class Lifecycle:
    def __init__(self, job: TrainingJob, settings: ServerSettings, storage: Storage, log: JobLog) -> None:
        self._job = job
        self._settings = settings
        self._storage = storage
        self._log = log
        self._mirrors: list[Mirror] = []
        self._began = self._mirrored = time.monotonic()
        self.killed = False

    def run(self, hosts: Hosts, scratch: Path) -> None:
        job = self._job
        job.move("Downloading", "Downloading input data")
        job.record(TrainingStartTime=time.time())
        specs = [self._prepare(instance, scratch / instance.name) for instance in job.instances]
        inputs.download_channels(job, {spec.name: spec for spec in specs}, self._storage)
        archives.check_source(job, specs[0], self._storage)
        self.check_wanted()
        try:
            run_cluster(
                hosts,
                self._cluster(specs),
                self,
                logs=job.folder,
                grace=self._settings.grace_seconds,
            )
        except JobFailure as failure:
            try:
                self._upload(specs, model=False)
            finally:
                raise failure  # an upload that fails as well must not hide the cause
        else:
            self._upload(specs, model=True)
        finally:
            self._log.flush()

    def check_wanted(self) -> None:
        if self._job.stop_reason or self.killed:
            raise JobCancelled

    def on_wait(self, reason: str) -> None:
        self.check_wanted()
        self._job.move("Pending", reason[:1].upper() + reason[1:])

    def on_start(self) -> None:
        self._began = time.monotonic()
        self._job.move("Training", "Training image download completed. Training in progress.")

    def on_output(self, host: str, lines: list[str]) -> None:
        self._log.add(host, lines)

    def should_stop(self) -> bool:
        if self.killed:
            raise JobCancelled
        self._log.flush()
        if time.monotonic() - self._mirrored >= _MIRROR_SECONDS:
            with suppress(PermissionError):  # a container has yet to hand the file over
                self._push_mirrors()
        if time.monotonic() - self._began > self._job.max_runtime:
            self._job.stop("MaxRuntimeExceeded")
        return bool(self._job.stop_reason)

    def _prepare(self, instance: Instance, folder: Path) -> HostSpec:
        job = self._job
        paths = {
            field: inputs.local_path(job.request, field)
            for field in inputs.LOCAL_PATHS
            if field in job.request
        }
        host = HostSpec(
            name=instance.name,
            folder=folder,
            gpu=instance.gpu,
            mounts={
                path: folder / field for field, path in paths.items() if not Path(path).is_relative_to(OPT_ML)
            },
            synced=list(paths.values()),
            environment={
                "TRAINING_JOB_NAME": job.name,
                "TRAINING_JOB_ARN": job.arn,
                "AWS_REGION": job.region,
                "AWS_DEFAULT_REGION": job.region,
                **job.request.get("Environment", {}),
            },
        )
        inputs.write_config(job, instance, host)
        for field, path in paths.items():
            self._mirror(field, host.real_path(path))
        return host

    def _mirror(self, field: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        config = self._job.request[field]
        if field == "CheckpointConfig":
            mirror = Mirror(self._storage, folder, config["S3Uri"])
            mirror.fetch()
        else:
            name = "debug-output" if field == "DebugHookConfig" else "tensorboard-output"
            mirror = Mirror(self._storage, folder, self._job.output_uri(config["S3OutputPath"], name))
        self._mirrors.append(mirror)

    def _cluster(self, hosts: list[HostSpec]) -> ClusterSpec:
        request = self._job.request
        algorithm = request["AlgorithmSpecification"]
        return ClusterSpec(
            hosts=hosts,
            image=algorithm["TrainingImage"],
            hyperparameters=request.get("HyperParameters", {}),
            entrypoint=algorithm.get("ContainerEntrypoint", []),
            arguments=algorithm.get("ContainerArguments", []),
            aws=self._settings.aws_variables(self._job.env),
            port=self._settings.port,
            isolated=request.get("EnableNetworkIsolation", False),
        )

    def _push_mirrors(self) -> None:
        try:
            for mirror in self._mirrors:
                mirror.push()
        finally:
            self._mirrored = time.monotonic()

    def _upload(self, hosts: list[HostSpec], *, model: bool) -> None:
        self._job.move("Uploading", "Uploading generated training model")
        self._push_mirrors()
        archives.upload_artifacts(self._job, hosts, self._storage, model=model)
