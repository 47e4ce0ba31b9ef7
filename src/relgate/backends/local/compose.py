"""Reads the compose file that the SDK's local mode writes."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from relgate.backends.local.errors import LocalTrouble
from relgate.backends.local.hosts.base import OPT_ML, HostSpec

USE_DOCKER = "Run this outside relgate, with a Docker engine."
_KNOWN = {"image", "container_name", "stdin_open", "tty", "volumes", "environment", "networks", "command"}
_KNOWN |= {"entrypoint", "deploy", "shm_size"}


@dataclass(frozen=True, kw_only=True)
class ComposedJob:
    name: str
    image: str
    hosts: list[HostSpec]
    entrypoint: list[str]
    hyperparameters: dict[str, str]

    @property
    def instances(self) -> dict[str, int]:
        return {"local_gpu" if self.hosts[0].gpu else "local": len(self.hosts)}

    @classmethod
    def read(cls, path: Path, scratch: Path) -> Self:
        try:
            services = yaml.safe_load(path.read_text())["services"]
            hosts = [
                _host(name, service, scratch / str(n)) for n, (name, service) in enumerate(services.items())
            ]
            first, service = hosts[0], next(iter(services.values()))
            if "TRAINING_JOB_NAME" not in first.environment:
                raise LocalTrouble(f"The stand-in docker runs only training jobs of local mode. {USE_DOCKER}")
            return cls(
                name=first.environment["TRAINING_JOB_NAME"],
                image=service["image"],
                hosts=hosts,
                entrypoint=service.get("entrypoint", []),
                hyperparameters=json.loads(
                    first.outside(f"{OPT_ML}/input/config/hyperparameters.json").read_text()
                ),
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
            raise LocalTrouble(f"The stand-in docker cannot read {path}: {error!r}. {USE_DOCKER}") from error


def _host(name: str, service: dict[str, Any], folder: Path) -> HostSpec:
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"{name} is no host name")
    if unknown := sorted(service.keys() - _KNOWN):
        raise LocalTrouble(f"The stand-in docker does not support the setting {unknown[0]}. {USE_DOCKER}")
    volumes = (volume.removesuffix(":z").rpartition(":") for volume in service["volumes"])
    mounts = {target: Path(source).absolute() for source, _, target in volumes}
    for source in mounts.values():
        if not source.exists():
            source.mkdir(parents=True)  # as Docker does
    environment = dict(entry.split("=", 1) for entry in service["environment"])
    host = HostSpec(name=name, folder=folder, environment=environment, gpu="deploy" in service, mounts=mounts)
    host.ml.mkdir(parents=True)
    return host
