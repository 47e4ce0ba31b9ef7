"""What a kind of host is given, and what it gives back."""

import socket
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Protocol

from relgate.backends.local.admission import Waiting
from relgate.backends.local.settings import LOOPBACK

OPT_ML = "/opt/ml"
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


@dataclass(frozen=True, kw_only=True)
class HostSpec:
    """One host, as a container would be described."""

    name: str
    folder: Path  # its own scratch folder
    environment: dict[str, str]  # what the job asked for
    gpu: bool
    mounts: dict[str, Path] = field(default_factory=dict)  # laid over the host's /opt/ml
    mirrored: list[str] = field(default_factory=list)  # its folders that are read while it runs

    @property
    def ml(self) -> Path:
        """What the host sees as /opt/ml."""
        return self.folder / "ml"

    def outside(self, path: str) -> Path:
        """Where a path under the host's /opt/ml is on this machine."""
        mounts = {OPT_ML: self.ml, **self.mounts}
        target = max((target for target in mounts if Path(path).is_relative_to(target)), key=len)
        return mounts[target] / Path(path).relative_to(target)


@dataclass(frozen=True, kw_only=True)
class ClusterSpec:
    hosts: list[HostSpec]
    image: str
    hyperparameters: dict[str, str]
    entrypoint: list[str]  # empty for the image's own, which is the training toolkit
    arguments: list[str]
    aws: dict[str, str]  # the variables that lead to the backend
    port: int  # the backend's
    isolated: bool = False  # not even the backend may be reached

    def connect(self) -> socket.socket:
        return socket.create_connection((LOOPBACK, self.port))

    def variables(self, host: HostSpec, defaults: dict[str, str]) -> dict[str, str]:
        """All of a host's variables. The job's own win, but for those that lead to the backend."""
        endpoint = self.aws["AWS_ENDPOINT_URL"]
        local = {
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_INDEX_URL": f"{endpoint}/there-is-no-package-index/",
            "PIP_RETRIES": "0",
            "S3_ENDPOINT": endpoint,  # for TensorFlow's s3:// paths
            **dict.fromkeys(_THREADS, "1"),
        }
        own = {
            name: value
            for name, value in (defaults | local | host.environment).items()
            if not name.startswith(("AWS_ENDPOINT_URL", "AWS_SESSION_TOKEN"))
        }
        return own | self.aws | ({} if host.gpu else {"CUDA_VISIBLE_DEVICES": ""})


class Host(Protocol):
    """A running host. It dies with the process that started it."""

    @property
    def output(self) -> IO[bytes]:
        """Standard output and error together, which end when the host has."""

    def terminate(self) -> None:
        """Send SIGTERM."""

    def kill(self) -> None:
        """End every process of the host. It may have ended already."""

    def wait(self) -> int:
        """Wait for the host's end and return its exit code."""


class Hosts(Protocol):
    """A way of starting hosts."""

    def evidence(self) -> dict[str, Any]:
        """What really runs the job: this kind, and its runtime or image."""

    def start(self, cluster: ClusterSpec, waiting: Waiting) -> AbstractContextManager[Sequence[Host]]:
        """Run the hosts until the context ends. Raises LocalTrouble if this kind cannot."""

    def trouble(self, host: HostSpec, failure: str) -> str | None:
        """The limit of this kind that an ended host ran into, if any, with the remedy.

        `failure` is the end of its log, or empty if it did not fail.
        """
