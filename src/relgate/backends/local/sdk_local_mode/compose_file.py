"""Reads the compose file that the SDK's local mode writes for a job or an endpoint."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pytest_relgate._protocol import variables
from relgate.backends.local.errors import LocalBackendError
from relgate.backends.local.hosts.base import OPT_ML, ClusterSpec, HostSpec, Task
from relgate.backends.local.hosts.inside.relay import SERVER_PORT
from relgate.backends.local.settings import ServerSettings

_USE_DOCKER = "Run this outside relgate, with a Docker engine."
_SUPPORTED_KEYS = {"image", "container_name", "stdin_open", "tty", "volumes", "environment", "networks"}
_SUPPORTED_KEYS |= {"command", "entrypoint", "deploy", "shm_size", "ports"}


@dataclass(frozen=True)
class ComposeFile:
    name: str
    cluster: ClusterSpec
    port: int = 0  # A server is published on this port of this machine.


def read(path: Path, folder: Path, settings: ServerSettings, env: str) -> ComposeFile:
    """Return what the file describes, and create its hosts' folders in `folder`."""
    try:
        services = yaml.safe_load(path.read_text())["services"]
        hosts = []
        for number, (name, service) in enumerate(services.items()):
            hosts.append(_read_host(name, service, folder / str(number)))
        service = services[hosts[0].name]
        task = _task(service, hosts[0])
        cluster = ClusterSpec(
            hosts=hosts,
            image=_image(service["image"], task),
            task=task,
            hyperparameters=_read_config(hosts[0], "input/config/hyperparameters")
            if task is Task.TRAIN
            else {},
            entrypoint=service.get("entrypoint", []),
            serve_command=settings.serve_commands.get(env, []),
            files=settings.files,
            aws=settings.aws_variables(env),
            port=settings.port,
        )
        if task is Task.TRAIN:
            return ComposeFile(hosts[0].environment["TRAINING_JOB_NAME"], cluster)
        if task is Task.PROCESS:
            return ComposeFile(
                _read_config(hosts[0], "config/processingjobconfig")["ProcessingJobName"], cluster
            )
        [published] = service["ports"]
        return ComposeFile(service["container_name"], cluster, int(published.removesuffix(f":{SERVER_PORT}")))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise LocalBackendError(
            f"The stand-in docker cannot read {path}: {error!r}. {_USE_DOCKER}"
        ) from error


def _task(service: dict[str, Any], host: HostSpec) -> Task:
    if service.get("command") == Task.SERVE:
        return Task.SERVE
    if "TRAINING_JOB_NAME" in host.environment and "ports" not in service:
        return Task.TRAIN
    if f"{OPT_ML}/config" in host.mounts:
        return Task.PROCESS
    raise LocalBackendError(f"The stand-in docker runs only what the SDK's local mode starts. {_USE_DOCKER}")


def _image(asked: str, task: Task) -> str:
    """Every training job runs the candidate image. A server or a processing job does if it names that."""
    is_candidate = task is Task.TRAIN or asked == os.environ.get(variables.TEST_IMAGE_URI)
    return (is_candidate and os.environ.get(variables.IMAGE)) or asked


def _read_config(host: HostSpec, name: str) -> dict[str, str]:
    return dict(json.loads(host.real_path(f"{OPT_ML}/{name}.json").read_text()))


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
