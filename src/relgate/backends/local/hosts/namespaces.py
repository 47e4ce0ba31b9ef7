"""Hosts in Linux namespaces. Each has a separate root folder, name, address and process tree."""

import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_relgate._protocol.runtime import Runtime
from relgate import files
from relgate.backends.local.errors import USE_AWS, LocalBackendError
from relgate.backends.local.hosts import limitations, toolkit
from relgate.backends.local.hosts.base import (
    OPT_ML,
    ChildProcessHost,
    ClusterSpec,
    Host,
    HostSpec,
    OnWait,
    Task,
    last_lines,
    script_command,
)
from relgate.backends.local.hosts.inside.network import address
from relgate.backends.local.hosts.inside.relay import relay
from relgate.backends.local.settings import HostKind

_HOME = Path("/opt/relgate-home")
# These stand in for the operating system of an image. A host sees no other file of this machine.
_SYSTEM_PATTERNS = (
    "bin sbin lib lib32 lib64 libx32 usr nix/store dev sys "
    "etc/alternatives etc/ld.so.* etc/passwd etc/group etc/localtime etc/timezone etc/*-release "
    "etc/debian_version etc/protocols etc/services etc/mime.types etc/fonts etc/python3* etc/java* "
    "etc/ssl/certs etc/ssl/openssl.cnf etc/pki/tls/certs etc/pki/ca-trust etc/OpenCL etc/openmpi"
)


@dataclass(frozen=True)
class _HostNetwork:
    """The open files that give one host its place on the job's network."""

    user_namespace: int
    net_namespace: int
    listener: socket.socket  # It listens on the host's loopback, at the backend's port.

    @property
    def descriptors(self) -> list[int]:
        return [self.user_namespace, self.net_namespace]


class NamespaceHosts:
    def __init__(self, runtime: Runtime, *, hidden: list[str]) -> None:
        self._runtime = runtime
        self._hidden = hidden

    def evidence(self) -> dict[str, Any]:
        return {**self._runtime.evidence(), "hosts": HostKind.NAMESPACES.value}

    @contextmanager
    def start(self, cluster: ClusterSpec, on_wait: OnWait) -> Iterator[Sequence[Host]]:
        runtime = self._runtime
        command = toolkit.command(runtime, cluster, home=_HOME)
        with ExitStack() as stack:
            networks = _create_network(len(cluster.hosts), cluster.port, stack)
            running = []
            for number, (host, network) in enumerate(zip(cluster.hosts, networks, strict=True)):
                if cluster.isolated:
                    network.listener.close()
                else:
                    stack.enter_context(relay(network.listener, cluster.connect_to_backend))
                toolkit.make_home(runtime, host, seen_as=_HOME)
                cluster.copy_files(host)
                server = _prepare_to_serve(host, address(number)) if cluster.task is Task.SERVE else None
                config = {
                    "command": command,
                    "server": server,
                    "environment": {"USER": "root"} | toolkit.environment(runtime, cluster, host, home=_HOME),
                    "namespaces": _prepare(
                        host, cluster.hosts, network, _runtime_folders(runtime), self._hidden
                    ),
                }
                running.append(stack.enter_context(ChildProcessHost(host, config, network.descriptors)))
            yield running

    def diagnose(self, host: HostSpec, log: list[str]) -> str | None:
        if error := host.reported_error():
            return f"{host.name} could not start: {error}. {USE_AWS}"
        if match := re.search(r".*Read-only file system.*", last_lines(log)):
            return (
                f"{match[0].strip()}. A local job can write only under /opt/ml, /tmp and its home. "
                "Write there, or use --backend aws."
            )
        return limitations.of_runtime(log)


def why_unavailable(scratch: Path) -> str:
    """Return why namespaces do not work on this machine, with the remedy, or "" if they work.

    The answer is cached in `scratch`, for the backend's other jobs and processes.
    """
    cache = scratch / "probe"
    if not cache.exists():
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            files.write(cache, " ".join(_probe(Path(folder)).split())[-300:])
    if not (cause := cache.read_text()):
        return ""
    return (
        f"Namespaces do not work on this machine ({cause}). "
        "Install iproute2 and allow user namespaces (on Ubuntu: sudo sysctl "
        "kernel.apparmor_restrict_unprivileged_userns=0; in Docker: --privileged), or use --backend aws."
    )


def _probe(folder: Path) -> str:
    """Start a host in an empty folder. Return why that failed, or "" if it worked."""
    host = HostSpec(name="probe", folder=folder, environment={}, gpu=False)
    (folder / "home").mkdir()
    with ExitStack() as stack:
        try:
            [network] = _create_network(1, 0, stack)
        except LocalBackendError as error:
            return str(error.__cause__)
        layout = _prepare(host, [host], network, visible=[], hidden=[])
        config = {"command": ["true"], "environment": {}, "namespaces": layout}
        process = stack.enter_context(ChildProcessHost(host, config, network.descriptors))
        with process.output:
            output = process.output.read().decode(errors="replace").strip()
        if process.wait() == 0:
            return ""
        return host.reported_error() or output or "its first process died"


def _create_network(host_count: int, backend_port: int, stack: ExitStack) -> list[_HostNetwork]:
    """Create a job's network, which lasts for as long as `stack` keeps its files open."""
    receiver, sender = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    command = script_command("network", str(host_count), str(backend_port))
    networks = []
    with receiver:
        with sender:
            script = subprocess.Popen(command, stdin=sender.fileno(), stderr=subprocess.PIPE, text=True)
        while descriptors := socket.recv_fds(receiver, 1, 4)[1]:
            user, bridge, net, listener = descriptors
            for namespace in (user, bridge, net):
                stack.callback(os.close, namespace)
            networks.append(_HostNetwork(user, net, stack.enter_context(socket.socket(fileno=listener))))
    stderr = script.communicate()[1].strip()
    if script.returncode:
        raise LocalBackendError(
            f"The job's network could not be created: {stderr}. "
            "Set RELGATE_HOSTS=processes to run jobs without one."
        ) from OSError(stderr)
    return networks


def _prepare_to_serve(host: HostSpec, ip_address: str) -> dict[str, Any]:
    """Return how the init process reaches the server. AWS's inference toolkits write settings to /etc."""
    host.mounts["/etc"] = host.folder / "etc"
    host.mounts["/etc"].mkdir()
    return {"control": host.control, "address": ip_address}


def _prepare(
    host: HostSpec, all_hosts: list[HostSpec], network: _HostNetwork, visible: list[Path], hidden: list[str]
) -> dict[str, Any]:
    """Create the host's folders and files, and return the layout that its init process sets up."""
    for name in ("root", "ml", "tmp", "var-tmp"):
        (host.folder / name).mkdir(exist_ok=True)
    addresses = "".join(f"{address(number)} {other.name}\n" for number, other in enumerate(all_hosts))
    (host.folder / "hosts").write_text(f"127.0.0.1 localhost\n{addresses}")
    (host.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    private = {"/tmp": "tmp", "/var/tmp": "var-tmp", str(_HOME): "home", OPT_ML: "ml"}
    private |= {"/etc/hosts": "hosts", "/etc/nsswitch.conf": "nsswitch.conf"}
    system = [
        path for pattern in _SYSTEM_PATTERNS.split() for path in Path("/").glob(pattern) if path.exists()
    ]
    return {
        "user": network.user_namespace,
        "net": network.net_namespace,
        "name": host.name,
        "files": {
            "root": host.folder / "root",
            "visible": [*system, *visible],
            "hidden": [folder for folder in hidden if folder != "/"],
            "mounts": {target: host.folder / name for target, name in private.items()} | host.mounts,
        },
    }


def _runtime_folders(runtime: Runtime) -> list[Path]:
    """Return the folders that the runtime needs: its venv, its Python, and those of shared libraries."""
    venv, python = toolkit.prefix(runtime), Path(runtime.python)
    folders = [venv, venv.resolve(), python.resolve().parent.parent]
    if python.is_symlink():
        folders.append(python.readlink().parent.parent)
    for path_file in toolkit.site_packages(runtime, venv).glob("*.pth"):
        folders.extend(map(Path, path_file.read_text(errors="replace").splitlines()))
    folders.extend(map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    return [folder for folder in folders if folder.is_absolute() and folder.name and folder.is_dir()]
