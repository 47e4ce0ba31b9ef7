"""A training job: its state, and the configuration files that its hosts get."""

import json
import math
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pytest_relgate._protocol.events import JobStatus
from pytest_relgate._protocol.resources import Json
from relgate.backends.local.hosts.base import OPT_ML, HostSpec, has_gpu
from relgate.backends.local.jobs import defaults
from relgate.backends.local.jobs.base import HostedJob, SageMakerJob, pick

# Each of these request fields names a folder that is synced to S3 during the job. This is its default.
_SYNCED_FOLDERS = {
    "CheckpointConfig": f"{OPT_ML}/checkpoints",
    "DebugHookConfig": f"{OPT_ML}/output/tensors",
    "TensorBoardOutputConfig": f"{OPT_ML}/output/tensorboard",
}


class SecondaryStatus(StrEnum):
    STARTING = "Starting"
    PENDING = "Pending"
    DOWNLOADING = "Downloading"
    TRAINING = "Training"
    INTERRUPTED = "Interrupted"
    UPLOADING = "Uploading"
    STOPPING = "Stopping"
    STOPPED = "Stopped"
    MAX_RUNTIME_EXCEEDED = "MaxRuntimeExceeded"
    MAX_WAIT_TIME_EXCEEDED = "MaxWaitTimeExceeded"
    COMPLETED = "Completed"
    FAILED = "Failed"


@dataclass(frozen=True)
class Instance:
    name: str
    type: str
    group: str


def instance_groups(resources: Json) -> list[Json]:
    """Return the groups of a ResourceConfig. One that lists none has a single group."""
    single = {"InstanceCount": 1, **resources, "InstanceGroupName": "homogeneousCluster"}
    return resources.get("InstanceGroups") or [single]


def synced_folders(request: Json) -> dict[str, str]:
    """Return the paths on a host that are synced to S3, by the request's field that asks for each."""
    return {
        field: str(Path(request[field].get("LocalPath") or default))
        for field, default in _SYNCED_FOLDERS.items()
        if field in request
    }


class TrainingJob(HostedJob):
    noun, label, arn_type = "TrainingJob", "training job", "training-job"

    def __init__(
        self, request: Json, *, region: str, env: str, folder: Path, parent: SageMakerJob | None = None
    ) -> None:
        """`parent` is the tuning job, if this is a trial."""
        super().__init__(request, region=region, env=env, folder=folder)
        self.instances: list[Instance] = []
        for group in instance_groups(request["ResourceConfig"]):
            for _ in range(group["InstanceCount"]):
                name = f"algo-{len(self.instances) + 1}"
                self.instances.append(Instance(name, group["InstanceType"], group["InstanceGroupName"]))
        self.is_spot = bool(request.get("EnableManagedSpotTraining"))
        self.max_runtime = defaults.max_runtime(request)
        self.max_wait: float = (
            request["StoppingCondition"]["MaxWaitTimeInSeconds"] if self.is_spot else math.inf
        )
        self._clocks = [self.queued]
        self._stop_reason = SecondaryStatus.STOPPED
        self._transitions: list[Json] = []
        if parent:
            self.note = parent.note
            self._clocks.append(parent.queued)
            self.record(TuningJobArn=parent.arn)
        self.set_status(SecondaryStatus.STARTING, "Starting the training job")

    @property
    def wait_time_left(self) -> float:
        """Return the seconds until a spot job reaches its MaxWaitTime. Waiting for this machine is free."""
        return float(self._state["CreationTime"]) + self.queued.seconds + self.max_wait - time.time()

    def describe(self) -> Json:
        with self._lock:
            description = defaults.of_training_job(self._echo())
            description["SecondaryStatusTransitions"] = [dict(transition) for transition in self._transitions]
        for field, path in synced_folders(self.request).items():
            description[field] = description[field] | {"LocalPath": path}
        return description

    def set_pending(self, message: str, *, queued: bool = True) -> None:
        self.set_status(SecondaryStatus.PENDING, message, queued=queued)

    def set_provisioned(self) -> None:
        self.set_status(SecondaryStatus.DOWNLOADING, "Downloading input data")
        self.record(TrainingStartTime=self._state.get("TrainingStartTime", time.time()))

    def set_status(self, status: SecondaryStatus, message: str, *, queued: bool = True) -> None:
        """Enter a secondary status, or change its message. A job that is stopping keeps its status.

        Time spent Pending counts as waiting for this machine, unless `queued` is false.
        """
        with self._lock:
            if self._state["TrainingJobStatus"] == JobStatus.IN_PROGRESS:
                self._transition(status, message, queued=queued and status == SecondaryStatus.PENDING)

    def stop(self, reason: SecondaryStatus = SecondaryStatus.STOPPED) -> None:
        with self._lock:
            self._check_not_ended()
            if not self.stopping.is_set():
                self._stop_reason = reason
                self._transition(SecondaryStatus.STOPPING, "Stopping the training job")
                self.record(TrainingJobStatus=JobStatus.STOPPING)
                self.stopping.set()

    def end(self, failure: str = "") -> None:
        """End as Failed if there is a failure, as Stopped if a stop was accepted, else as Completed."""
        with self._lock:
            if failure:
                status, secondary = JobStatus.FAILED, SecondaryStatus.FAILED
            elif self.stopping.is_set():
                status, secondary = JobStatus.STOPPED, self._stop_reason
            else:
                status, secondary = JobStatus.COMPLETED, SecondaryStatus.COMPLETED
            self._transition(secondary, f"Training job {status.lower()}")
            now = self._transitions[-1]["EndTime"] = self._state["LastModifiedTime"]
            self.record(TrainingJobStatus=status)
            if failure:
                self.record(FailureReason=failure)
            else:
                self.record(ModelArtifacts={"S3ModelArtifacts": self.artifact_uri("model")})
            if started := self._state.get("TrainingStartTime"):
                seconds = math.ceil(now - started)
                self.record(TrainingEndTime=now, TrainingTimeInSeconds=seconds, BillableTimeInSeconds=seconds)
            self.ended.set()

    def _transition(self, status: SecondaryStatus, message: str, *, queued: bool = False) -> None:
        """Record the status and message, and tell the queue clocks whether the job is waiting."""
        for clock in self._clocks:
            clock.mark(self.name, waiting=queued)
        now = time.time()
        if self._state.get("SecondaryStatus") != status:
            if self._transitions:
                self._transitions[-1]["EndTime"] = now
            self._transitions.append({"Status": status, "StartTime": now})
        if self._transitions[-1].get("StatusMessage") != message:
            self._transitions[-1]["StatusMessage"] = message
            self.record(SecondaryStatus=status, LastModifiedTime=now)

    @property
    def compresses_output(self) -> bool:
        return bool(self.request["OutputDataConfig"].get("CompressionType") != "NONE")

    def artifact_uri(self, name: str) -> str:
        """Return the S3 URI of the artifact "model" or "output"."""
        suffix = ".tar.gz" if self.compresses_output else ""
        return self._output_uri("OutputDataConfig", f"output/{name}{suffix}")

    def synced_uri(self, field: str) -> str:
        """Return the S3 URI of one of the `synced_folders`."""
        if field == "CheckpointConfig":
            return str(self.request[field]["S3Uri"])
        return self._output_uri(field, "debug-output" if field == "DebugHookConfig" else "tensorboard-output")

    def _output_uri(self, field: str, path: str) -> str:
        return f"{self.request[field]['S3OutputPath'].rstrip('/')}/{self.name}/{path}"

    def receivers(self, channel: Json) -> list[Instance]:
        """Return the instances that get a channel's data."""
        groups = channel["DataSource"]["S3DataSource"].get("InstanceGroupNames")
        return [instance for instance in self.instances if not groups or instance.group in groups]


def prepare_host(job: TrainingJob, instance: Instance, folder: Path) -> HostSpec:
    """Create an instance's /opt/ml in `folder`, with its configuration files, and describe the host."""
    synced = synced_folders(job.request)
    host = HostSpec(
        name=instance.name,
        folder=folder,
        gpu=has_gpu(instance.type),
        mounts={
            path: folder / field for field, path in synced.items() if not Path(path).is_relative_to(OPT_ML)
        },
        synced=list(synced.values()),
        environment={
            "TRAINING_JOB_NAME": job.name,
            "TRAINING_JOB_ARN": job.arn,
            "AWS_REGION": job.region,
            "AWS_DEFAULT_REGION": job.region,
            **job.request.get("Environment", {}),
        },
    )
    for name in ("input/config", "input/data", "model", "output/data"):
        (host.ml / name).mkdir(parents=True, exist_ok=True)
    for name, content in _config_files(job, instance).items():
        (host.ml / "input/config" / f"{name}.json").write_text(json.dumps(content))
    return host


def _config_files(job: TrainingJob, instance: Instance) -> dict[str, Json]:
    """Return the contents of /opt/ml/input/config, by file name without the suffix."""
    request, synced = job.request, synced_folders(job.request)
    channels = [
        channel for channel in request.get("InputDataConfig", []) if instance in job.receivers(channel)
    ]
    files: dict[str, Json] = {
        "hyperparameters": request.get("HyperParameters", {}),
        "resourceconfig": _resource_config(job, instance),
        "inputdataconfig": {
            channel["ChannelName"]: _channel_config(channel, request) for channel in channels
        },
    }
    if path := synced.get("CheckpointConfig"):
        files["checkpointconfig"] = {"LocalPath": path}
    if path := synced.get("DebugHookConfig"):
        files["debughookconfig"] = {
            "S3OutputPath": job.synced_uri("DebugHookConfig"),
            "LocalPath": path,
            "HookParameters": request["DebugHookConfig"].get("HookParameters") or None,
            "CollectionConfigurations": request["DebugHookConfig"].get("CollectionConfigurations") or None,
        }
    if path := synced.get("TensorBoardOutputConfig"):
        uri = job.synced_uri("TensorBoardOutputConfig")
        files["tensorboardoutputconfig"] = {"S3OutputPath": uri, "LocalPath": path}
    return files


def _resource_config(job: TrainingJob, instance: Instance) -> Json:
    """Return the contents of resourceconfig.json, which tells a host about itself and the others."""
    groups = []
    for group, instance_type in {other.group: other.type for other in job.instances}.items():
        hosts = sorted(other.name for other in job.instances if other.group == group)
        groups.append({"instance_group_name": group, "instance_type": instance_type, "hosts": hosts})
    return {
        "current_host": instance.name,
        "current_instance_type": instance.type,
        "current_group_name": instance.group,
        "hosts": sorted(other.name for other in job.instances),
        "network_interface_name": "eth0",
        "instance_groups": groups,
    }


def _channel_config(channel: Json, request: Json) -> Json:
    source = channel["DataSource"]["S3DataSource"]
    return {
        "TrainingInputMode": channel.get("InputMode", request["AlgorithmSpecification"]["TrainingInputMode"]),
        "S3DistributionType": source.get("S3DataDistributionType", "FullyReplicated"),
        "RecordWrapperType": channel.get("RecordWrapperType", "None"),
        **pick(channel, "ContentType"),
    }
