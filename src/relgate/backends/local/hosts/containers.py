"""Hosts as containers of a candidate image, on a network of the job's own that leads nowhere."""

import fcntl
import os
import platform
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import APIError
from docker.types import DeviceRequest, IPAMConfig, IPAMPool, LogConfig, Mount

from relgate.backends.base import machine_has_gpu
from relgate.backends.local import images
from relgate.backends.local.admission import Waiting
from relgate.backends.local.engine import OWNER_LABEL, connected, sweep, swept_if_killed
from relgate.backends.local.errors import USE_AWS, LocalTrouble
from relgate.backends.local.hosts import toolkit
from relgate.backends.local.hosts.base import OPT_ML, ClusterSpec, Host, HostSpec
from relgate.backends.local.hosts.container import (
    Container,
    backend_socket,
    began,
    control_folder,
    ended_in_order,
)
from relgate.backends.local.hosts.inside.container import CONTROL
from relgate.backends.local.hosts.inside.relay import relayed
from relgate.backends.local.hosts.loan import python_loan

_SUBNET_TRIES = 20
_USE_THIS_MACHINE = "The engine must run on this machine and see its files, TMPDIR and Python among them."


@dataclass(frozen=True)
class _Network:
    name: str
    addresses: dict[str, str]  # by host
    labels: dict[str, str]


class Containers:
    def __init__(self, uri: str, digest: str, waiting: Waiting, *, env: str) -> None:
        self._digest, self._env = digest, env
        with connected() as engine:
            self._image = images.find(engine, uri, digest, waiting)
            self._is_foreign = self._image["Architecture"] != engine.version()["Arch"]
        self._config = self._image["Config"] or {}

    def evidence(self) -> dict[str, Any]:
        return {"env": self._env, "image": self._digest, "hosts": "docker"}

    @contextmanager
    def start(self, cluster: ClusterSpec, waiting: Waiting) -> Iterator[Sequence[Host]]:
        with connected() as engine, swept_if_killed(), ExitStack() as stack:
            sweep(engine)
            owner = stack.enter_context((cluster.hosts[0].folder / "owner").open("w"))
            fcntl.flock(owner, fcntl.LOCK_EX)
            network = _make_network(engine, cluster, labels={OWNER_LABEL: owner.name})
            stack.callback(engine.remove_network, network.name)
            yield [self._start(engine, cluster, host, network, stack) for host in cluster.hosts]

    def trouble(self, host: HostSpec, failure: str) -> str | None:
        last = "\n".join(failure.splitlines()[-20:])
        if not began(host):
            said = last.rpartition("\n")[2]
            return f"The container of {host.name} could not be set up: {said}. {_USE_THIS_MACHINE}"
        if not ended_in_order(host):
            return f"The container of {host.name} was killed from outside. Check the engine, and run again."
        if self._is_foreign and "Exec format error" in last:
            return f"The image is for {self._image['Architecture']}, not {platform.machine()}. {USE_AWS}"
        if found := re.search(
            r'Could not connect to the endpoint URL: "https://([\w.-]+\.amazonaws\.com)', last
        ):
            return (
                f"The job called {found[1]}, and local jobs have no network. boto3 follows AWS_ENDPOINT_URL "
                "from version 1.28; give an older one that variable as endpoint_url, or use --backend aws."
            )
        return toolkit.offline_trouble(failure, "Add the package to the image")

    def _start(
        self, engine: Any, cluster: ClusterSpec, host: HostSpec, network: _Network, stack: ExitStack
    ) -> Container:
        config = _container_config(engine, self._image["Id"], host, network)
        container = Container(engine, host, config, self._orders(cluster, host))
        if not cluster.isolated:
            stack.enter_context(relayed(stack.enter_context(backend_socket(host)), cluster.connect))
        try:
            stack.enter_context(container.running())
        except APIError as error:
            for_gpu = re.search("device driver|nvidia", str(error.explanation))
            remedy = "Install the NVIDIA Container Toolkit." if for_gpu else _USE_THIS_MACHINE
            raise LocalTrouble(
                f"Docker could not start {host.name}: {error.explanation}. {remedy}"
            ) from error
        return container

    def _orders(self, cluster: ClusterSpec, host: HostSpec) -> dict[str, Any]:
        folders = _folders(host)
        defaults = {
            "PATH": toolkit.SYSTEM_PATH,
            **dict(entry.partition("=")[::2] for entry in self._config.get("Env") or []),
            "HOSTNAME": host.name,
            "S3_ENDPOINT_URL": cluster.aws["AWS_ENDPOINT_URL"],  # for a toolkit whose boto3 is old
        }
        arguments = cluster.arguments or ([] if cluster.entrypoint else ["train"])
        return {
            "command": [*(cluster.entrypoint or self._config.get("Entrypoint") or []), *arguments],
            "environment": cluster.variables(host, defaults),
            "user": self._config.get("User", ""),
            "port": 0 if cluster.isolated else cluster.port,
            "failure": f"{OPT_ML}/output/failure",
            "writable": list(folders),
            "own": [target for target, source in folders.items() if source.is_relative_to(host.folder)],
            "mirrored": host.mirrored,
        }


def _make_network(engine: Any, cluster: ClusterSpec, *, labels: dict[str, str]) -> _Network:
    """The engine's own pool has room for few networks, so the subnet is one of 198.18.0.0/15."""
    name, tries = f"relgate-{secrets.token_hex(6)}", 0
    while True:
        subnet, tries = f"198.{18 + secrets.randbelow(2)}.{secrets.randbelow(256)}", tries + 1
        try:
            engine.create_network(
                name,
                driver="bridge",
                internal=True,
                options={"com.docker.network.bridge.inhibit_ipv4": "true"},  # this machine is not on it
                ipam=IPAMConfig(pool_configs=[IPAMPool(subnet=f"{subnet}.0/24")]),
                labels=labels,
            )
        except APIError as error:
            if "overlap" not in str(error.explanation) or tries == _SUBNET_TRIES:
                raise
        else:
            return _Network(name, {h.name: f"{subnet}.{n}" for n, h in enumerate(cluster.hosts, 2)}, labels)


def _folders(host: HostSpec) -> dict[str, Path]:
    """Not all of /opt/ml, where the image may keep its code."""
    usual = [f"{OPT_ML}/{name}" for name in ("input", "model", "output") if (host.ml / name).is_dir()]
    further = [path for path in host.mirrored if not any(map(Path(path).is_relative_to, usual))]
    return {target: host.outside(target) for target in [*usual, *further, *host.mounts]}


def _container_config(engine: Any, image: str, host: HostSpec, network: _Network) -> dict[str, Any]:
    loan, gpus = python_loan(), _gpus(host)
    writable = {**_folders(host), str(CONTROL): control_folder(host)}
    mounts = [
        Mount(target, str(source), type="bind", read_only=target not in writable)
        for target, source in (loan.mounts | writable).items()
    ]
    place = engine.create_endpoint_config(aliases=[host.name], ipv4_address=network.addresses[host.name])
    return {
        "image": image,
        "name": f"{network.name}-{host.name}",
        "hostname": host.name,
        "labels": network.labels,
        "entrypoint": loan.command,
        "user": "0:0",
        # These are for the first process and the engine. The command's variables are in the orders.
        "environment": {"LD_PRELOAD": "", **({} if gpus else {"NVIDIA_VISIBLE_DEVICES": "void"})},
        "use_config_proxy": False,
        "healthcheck": {"test": ["NONE"]},
        "networking_config": engine.create_networking_config({network.name: place}),
        "host_config": engine.create_host_config(
            auto_remove=True,
            init=False,
            mounts=mounts,
            network_mode=network.name,
            extra_hosts={name: at for name, at in network.addresses.items() if name != host.name},
            dns=["127.0.0.1"],  # or the engine would look other names up outside
            device_requests=gpus,
            shm_size=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2,
            log_config=LogConfig(type=LogConfig.types.NONE),
            userns_mode="host",
            security_opt=["label=disable"],  # SELinux would keep it from the mounts
        ),
    }


def _gpus(host: HostSpec) -> list[Any]:
    if not (host.gpu and machine_has_gpu()):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    which = {"device_ids": visible.split(",")} if visible else {"count": -1}
    return [DeviceRequest(capabilities=[["gpu"]], **which)]
