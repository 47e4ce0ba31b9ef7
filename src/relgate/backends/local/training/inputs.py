"""What a host finds under /opt/ml/input: its configuration files and its share of each channel."""

import json
from pathlib import Path

from relgate.backends.local.errors import JobFailure
from relgate.backends.local.hosts.base import OPT_ML, HostSpec
from relgate.backends.local.training.job import Instance, TrainingJob
from relgate.backends.local.training.storage import Storage, as_folder
from relgate.backends.local.wire import Json

# The request's fields that name a folder which is copied to S3 during the job, and its default.
LOCAL_PATHS = {
    "CheckpointConfig": f"{OPT_ML}/checkpoints",
    "DebugHookConfig": f"{OPT_ML}/output/tensors",
    "TensorBoardOutputConfig": f"{OPT_ML}/output/tensorboard",
}


def local_path(request: Json, field: str) -> str:
    return str(Path(request[field].get("LocalPath") or LOCAL_PATHS[field]))


def write_config(job: TrainingJob, instance: Instance, host: HostSpec) -> None:
    request = job.request
    files: dict[str, Json] = {
        "hyperparameters": request.get("HyperParameters", {}),
        "resourceconfig": _resource_config(job, instance),
        "inputdataconfig": {
            channel["ChannelName"]: _channel_config(channel, request)
            for channel in request.get("InputDataConfig", [])
            if instance in _receivers(job, channel)
        },
    }
    if "CheckpointConfig" in request:
        files["checkpointconfig"] = {"LocalPath": local_path(request, "CheckpointConfig")}
    if hook := request.get("DebugHookConfig"):
        files["debughookconfig"] = {
            "S3OutputPath": job.output_uri(hook["S3OutputPath"], "debug-output"),
            "LocalPath": local_path(request, "DebugHookConfig"),
            "HookParameters": hook.get("HookParameters") or None,
            "CollectionConfigurations": hook.get("CollectionConfigurations") or None,
        }
    if board := request.get("TensorBoardOutputConfig"):
        files["tensorboardoutputconfig"] = {
            "S3OutputPath": job.output_uri(board["S3OutputPath"], "tensorboard-output"),
            "LocalPath": local_path(request, "TensorBoardOutputConfig"),
        }
    for folder in ("input/config", "input/data", "model", "output/data"):
        (host.ml / folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (host.ml / "input/config" / f"{name}.json").write_text(json.dumps(content))


def _resource_config(job: TrainingJob, instance: Instance) -> Json:
    types = {other.group: other.type for other in job.instances}
    return {
        "current_host": instance.name,
        "current_instance_type": instance.type,
        "current_group_name": instance.group,
        "hosts": sorted(other.name for other in job.instances),
        "network_interface_name": "eth0",
        "instance_groups": [
            {
                "instance_group_name": group,
                "instance_type": instance_type,
                "hosts": sorted(other.name for other in job.instances if other.group == group),
            }
            for group, instance_type in types.items()
        ],
    }


def _channel_config(channel: Json, request: Json) -> Json:
    source = channel["DataSource"]["S3DataSource"]
    return {
        "TrainingInputMode": channel.get("InputMode", request["AlgorithmSpecification"]["TrainingInputMode"]),
        "S3DistributionType": source.get("S3DataDistributionType", "FullyReplicated"),
        "RecordWrapperType": channel.get("RecordWrapperType", "None"),
        **({"ContentType": channel["ContentType"]} if "ContentType" in channel else {}),
    }


def _receivers(job: TrainingJob, channel: Json) -> list[Instance]:
    groups = channel["DataSource"]["S3DataSource"].get("InstanceGroupNames")
    return [instance for instance in job.instances if not groups or instance.group in groups]


def download_channels(job: TrainingJob, hosts: dict[str, HostSpec], storage: Storage) -> None:
    for channel in job.request.get("InputDataConfig", []):
        source, receivers = channel["DataSource"]["S3DataSource"], _receivers(job, channel)
        find = _from_manifest if source["S3DataType"] == "ManifestFile" else _from_prefix
        objects = find(storage, source["S3Uri"])
        sharded = source.get("S3DataDistributionType") == "ShardedByS3Key"
        for number, instance in enumerate(receivers):
            folder = hosts[instance.name].ml / "input/data" / channel["ChannelName"]
            folder.mkdir(exist_ok=True)
            for uri, name in objects[number :: len(receivers)] if sharded else objects:
                if job.stop_reason:
                    return
                storage.download(uri, folder, name)


def _from_prefix(storage: Storage, prefix: str) -> list[tuple[str, str]]:
    """Each object with its name in the channel: what follows the prefix's folder."""
    folder, parent = as_folder(prefix), prefix.rpartition("/")[0]
    return [
        (uri, uri.removeprefix(folder if uri.startswith(folder) else parent))
        for uri in storage.list(prefix)
        if not uri.endswith("/")
    ]


def _from_manifest(storage: Storage, uri: str) -> list[tuple[str, str]]:
    try:
        head, *names = json.loads(storage.read(uri))
        return [(head["prefix"] + name, name) for name in names]
    except (ValueError, KeyError, TypeError) as error:
        raise JobFailure(
            f"Data download failed: the manifest {uri} is not like "
            '[{"prefix": "s3://bucket/path/"}, "key", ...]'
        ) from error
