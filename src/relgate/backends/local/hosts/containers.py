"""Hosts as Docker containers of a candidate image, on a private network with no route out.

A container's init process is inside/container_init.py. The backend talks to it through the files of a
control folder that both can see.
"""

import functools
import io
import json
import os
import platform
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from docker.errors import APIError
from docker.types import DeviceRequest, IPAMConfig, IPAMPool, LogConfig, Mount

from relgate import files
from relgate.backends.base import machine_has_gpu
from relgate.backends.local import images
from relgate.backends.local.errors import USE_AWS, LocalBackendError
from relgate.backends.local.hosts import limitations, toolkit
from relgate.backends.local.hosts.base import (
    OPT_ML,
    SOURCE_ROOT,
    ClusterSpec,
    Host,
    HostSpec,
    OnWait,
    Task,
    last_lines,
    script_code,
)
from relgate.backends.local.hosts.inside.container_init import CONTROL, ControlFile
from relgate.backends.local.hosts.inside.init import KILLED
from relgate.backends.local.hosts.inside.relay import listen_in, relay
from relgate.config import CONTAINER_HOME

_SUBNET_ATTEMPTS = 20
_STANDARD_FOLDERS = ("config", "input", "model", "output", "processing")
_MACHINE_ROOT = "/.relgate/machine"  # Containers see this machine's Python under this folder.
_USE_THIS_MACHINE = "The engine must run on this machine and see its files, TMPDIR and Python among them."
_AWS_UNREACHABLE = re.compile(r'Could not connect to the endpoint URL: "https://([\w.-]+\.amazonaws\.com)')


@dataclass(frozen=True)
class _Network:
    name: str
    addresses: dict[str, str]  # The keys are host names.
    labels: dict[str, str]


class ContainerHosts:
    def __init__(self, uri: str, digest: str, on_wait: OnWait, *, env: str) -> None:
        self._digest, self._env = digest, env
        with images.connect() as engine:
            self._image = images.find(engine, uri, digest, on_wait)
            self._other_architecture = self._image["Architecture"] != engine.version()["Arch"]

    def evidence(self) -> dict[str, Any]:
        return {"env": self._env, "image": self._digest, "hosts": "docker"}

    @contextmanager
    def start(self, cluster: ClusterSpec, on_wait: OnWait) -> Iterator[Sequence[Host]]:
        with images.connect() as engine, images.cleanup_if_killed(), ExitStack() as stack:
            images.remove_orphans(engine)
            owner_file = cluster.hosts[0].folder / "owner"
            stack.enter_context(files.locked(owner_file))
            network = _create_network(engine, cluster, labels={images.OWNER_LABEL: str(owner_file)})
            stack.callback(engine.remove_network, network.name)
            yield [self._start_host(engine, cluster, host, network, stack) for host in cluster.hosts]

    def diagnose(self, host: HostSpec, log: list[str]) -> str | None:
        tail = last_lines(log)
        if not (host.control / ControlFile.STARTED).exists():
            last_line = tail.rpartition("\n")[2]
            return f"The container of {host.name} could not be set up: {last_line}. {_USE_THIS_MACHINE}"
        if not (host.control / ControlFile.EXIT_CODE).exists():
            return f"The container of {host.name} was killed from outside. Check the engine, and run again."
        if self._other_architecture and "Exec format error" in tail:
            return f"The image is for {self._image['Architecture']}, not {platform.machine()}. {USE_AWS}"
        if match := _AWS_UNREACHABLE.search(tail):
            return (
                f"The job called {match[1]}, and local jobs have no network. boto3 follows AWS_ENDPOINT_URL "
                "from version 1.28; give an older one that variable as endpoint_url, or use --backend aws."
            )
        return limitations.of_pip(log, "Add the package to the image")

    def _start_host(
        self, engine: Any, cluster: ClusterSpec, host: HostSpec, network: _Network, stack: ExitStack
    ) -> Host:
        """Start one container, which runs until `stack` is closed."""
        cluster.copy_files(host, home=CONTAINER_HOME)
        options = _create_options(engine, self._image["Id"], host, network)
        container = _Container(engine, host, options, self._init_config(cluster, host, network))
        if not cluster.isolated:
            listener = stack.enter_context(listen_in(host.control, ControlFile.BACKEND_SOCKET))
            stack.enter_context(relay(listener, cluster.connect_to_backend))
        try:
            stack.enter_context(container.running())
        except APIError as error:
            about_gpu = re.search("device driver|nvidia", str(error.explanation))
            remedy = "Install the NVIDIA Container Toolkit." if about_gpu else _USE_THIS_MACHINE
            raise LocalBackendError(
                f"Docker could not start {host.name}: {error.explanation}. {remedy}"
            ) from error
        return container

    def _init_config(self, cluster: ClusterSpec, host: HostSpec, network: _Network) -> dict[str, Any]:
        """Return what the init process needs to start the command as Docker would have."""
        image, folders = self._image["Config"] or {}, _job_folders(host)
        defaults = {"PATH": toolkit.SYSTEM_PATH}
        for entry in image.get("Env") or []:
            name, _, value = entry.partition("=")
            defaults[name] = value
        defaults["HOSTNAME"] = host.name
        defaults["S3_ENDPOINT_URL"] = cluster.aws["AWS_ENDPOINT_URL"]  # A toolkit with an old boto3 needs it.
        default_arguments = (image.get("Cmd") or []) if cluster.task is Task.PROCESS else [cluster.task]
        arguments = cluster.arguments or ([] if cluster.entrypoint else default_arguments)
        return {
            "command": [*(cluster.entrypoint or image.get("Entrypoint") or []), *arguments],
            "environment": cluster.variables(host, defaults),
            "user": image.get("User", ""),
            "port": 0 if cluster.isolated else cluster.port,
            "server_address": network.addresses[host.name] if cluster.task is Task.SERVE else "",
            "failure_file": f"{OPT_ML}/output/failure",
            "writable": list(folders),
            "scratch": [target for target, source in folders.items() if source.is_relative_to(host.folder)],
            "synced": host.synced,
        }


class _Container(Host):
    """One container. Its stop pipe is a named pipe, and the engine removes it when it exits."""

    def __init__(self, engine: Any, host: HostSpec, options: dict[str, Any], config: dict[str, Any]) -> None:
        self._engine, self._host, self._options = engine, host, options
        self._exit_code = host.control / ControlFile.EXIT_CODE
        host.control.mkdir()
        (host.control / ControlFile.CONFIG).write_text(json.dumps(config))
        os.mkfifo(host.control / ControlFile.STOP_PIPE)
        self._stop_pipe = (host.control / ControlFile.STOP_PIPE).open("r+b", buffering=0)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the container. After the context, the files that it wrote belong to this user."""
        with self._stop_pipe, self._start() as self.output:
            try:
                yield
            finally:
                self.kill()
                if not self.output.closed:
                    self.output.read()
        if (self._host.control / ControlFile.STARTED).exists() and not self._exit_code.exists():
            # It was killed from outside, so root still owns its files. A second container finds the
            # stop pipe closed, and only changes their owner.
            with self._start() as output:
                output.read()
            self._exit_code.unlink(missing_ok=True)

    @contextmanager
    def _start(self) -> Iterator[IO[bytes]]:
        """Create and start a container, yield its output, and remove it."""
        container = self._engine.create_container(**self._options)["Id"]
        try:
            with _StreamFile(self._engine.attach(container, stream=True)) as output:
                self._engine.start(container)
                yield cast(IO[bytes], output)
        finally:
            images.remove_container(self._engine, container)

    def wait(self) -> int:
        return int(self._exit_code.read_text() or KILLED) if self._exit_code.exists() else KILLED


class _StreamFile(io.RawIOBase):
    """Presents the engine's stream of a container's output as a file."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._unread = stream, b""

    def readinto(self, buffer: Any) -> int:
        chunk = self._unread or next(self._stream, b"")
        size = min(len(buffer), len(chunk))
        buffer[:size], self._unread = chunk[:size], chunk[size:]
        return size

    def close(self) -> None:
        with suppress(OSError):
            self._stream.close()
        super().close()


def _create_network(engine: Any, cluster: ClusterSpec, *, labels: dict[str, str]) -> _Network:
    """Create the job's network, in 198.18.0.0/15, because the engine's pool has room for few networks."""
    name, attempts = f"relgate-{secrets.token_hex(6)}", 0
    while True:
        attempts += 1
        subnet = f"198.{18 + secrets.randbelow(2)}.{secrets.randbelow(256)}"
        try:
            engine.create_network(
                name,
                driver="bridge",
                internal=True,
                options={"com.docker.network.bridge.inhibit_ipv4": "true"},  # This machine stays off it.
                ipam=IPAMConfig(pool_configs=[IPAMPool(subnet=f"{subnet}.0/24")]),
                labels=labels,
            )
        except APIError as error:
            if "overlap" not in str(error.explanation) or attempts == _SUBNET_ATTEMPTS:
                raise
        else:
            addresses = {host.name: f"{subnet}.{number}" for number, host in enumerate(cluster.hosts, 2)}
            return _Network(name, addresses, labels)


def _job_folders(host: HostSpec) -> dict[str, Path]:
    """Return the job's folders to mount. /opt/ml is not one, because the image may keep its code there."""
    standard = [f"{OPT_ML}/{name}" for name in _STANDARD_FOLDERS if (host.ml / name).is_dir()]
    synced = [path for path in host.synced if not any(map(Path(path).is_relative_to, standard))]
    return {target: host.real_path(target) for target in [*standard, *synced, *host.mounts]}


def _create_options(engine: Any, image: str, host: HostSpec, network: _Network) -> dict[str, Any]:
    """Return the arguments of the engine's `create_container`."""
    python_mounts, init_command = _host_python()
    gpus = _gpu_requests(host)
    writable = {**_job_folders(host), str(CONTROL): host.control}
    mounts = [
        Mount(target, str(source), type="bind", read_only=target not in writable)
        for target, source in (python_mounts | writable).items()
    ]
    endpoint = engine.create_endpoint_config(aliases=[host.name], ipv4_address=network.addresses[host.name])
    return {
        "image": image,
        "name": f"{network.name}-{host.name}",
        "hostname": host.name,
        "labels": network.labels,
        "entrypoint": init_command,
        "user": "0:0",
        # These are for the init process and the engine. The command's variables are in the config file.
        "environment": {"LD_PRELOAD": "", **({} if gpus else {"NVIDIA_VISIBLE_DEVICES": "void"})},
        "use_config_proxy": False,
        "healthcheck": {"test": ["NONE"]},
        "networking_config": engine.create_networking_config({network.name: endpoint}),
        "host_config": engine.create_host_config(
            auto_remove=True,
            init=False,
            mounts=mounts,
            network_mode=network.name,
            extra_hosts={name: address for name, address in network.addresses.items() if name != host.name},
            dns=["127.0.0.1"],  # Otherwise the engine would ask outside servers about other names.
            device_requests=gpus,
            shm_size=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2,
            log_config=LogConfig(type=LogConfig.types.NONE),
            userns_mode="host",
            security_opt=["label=disable"],  # SELinux would deny access to the mounts.
        ),
    }


def _gpu_requests(host: HostSpec) -> list[Any]:
    if not (host.gpu and machine_has_gpu()):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = {"device_ids": visible.split(",")} if visible else {"count": -1}
    return [DeviceRequest(capabilities=[["gpu"]], **devices)]


@functools.cache
def _host_python() -> tuple[dict[str, Path], list[str]]:
    """Return the mounts and the command that run the init process with this machine's Python.

    It uses this machine's loader and C library too, so the init process needs nothing from the image.
    """
    python, libraries = Path(sys.executable).resolve(), _init_libraries()
    library_folders = list(dict.fromkeys(library.parent for library in libraries))
    needed = {python, *library_folders, Path(os.__file__).resolve().parent, SOURCE_ROOT / "relgate"}
    mounts = {_in_container(path): path for path in needed if needed.isdisjoint(path.parents)}
    code = script_code("container_init", _in_container(SOURCE_ROOT))
    command = [_in_container(python), "-Xutf8", "-BISc", code]
    if loaders := [library for library in libraries if library.name.startswith("ld-")]:
        library_path = ":".join(map(_in_container, library_folders))
        command = [_in_container(loaders[0]), "--library-path", library_path, *command]
    return mounts, command


def _in_container(path: Path) -> str:
    return f"{_MACHINE_ROOT}{path}"


def _init_libraries() -> list[Path]:
    """Return the shared libraries that the init process loads."""
    code = script_code("container_init", str(SOURCE_ROOT), "print(open('/proc/self/maps').read())")
    maps = subprocess.run([sys.executable, "-ISc", code], capture_output=True, text=True, check=True).stdout
    paths = (Path(line[line.index("/") :]) for line in maps.splitlines() if "/" in line)
    return [path for path in dict.fromkeys(paths) if ".so" in path.suffixes]
