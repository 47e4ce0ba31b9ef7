"""Hosts in Linux namespaces, each with its own /opt/ml, /tmp, name, address and processes."""

import os
import re
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_relgate._protocol.runtime import Runtime
from relgate.backends.local.admission import Waiting
from relgate.backends.local.errors import USE_AWS, LocalTrouble
from relgate.backends.local.hosts import toolkit
from relgate.backends.local.hosts.base import OPT_ML, ClusterSpec, Host, HostSpec
from relgate.backends.local.hosts.inside.network import address
from relgate.backends.local.hosts.inside.relay import relayed
from relgate.backends.local.hosts.process import HostProcess, helper_command, reported_trouble

HOME = Path("/opt/relgate-home")


@dataclass(frozen=True)
class _Port:
    """A host's place on its job's network, as open files."""

    user_namespace: int
    net_namespace: int
    listener: socket.socket  # on the host's own loopback, at the backend's port


class Namespaces:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def evidence(self) -> dict[str, Any]:
        return {**self._runtime.evidence(), "hosts": "namespaces"}

    @contextmanager
    def start(self, cluster: ClusterSpec, waiting: Waiting) -> Iterator[Sequence[Host]]:
        runtime = self._runtime
        command = toolkit.command(runtime, cluster, home=HOME)
        with ExitStack() as stack:
            hosts = []
            for host, port in zip(
                cluster.hosts, _network(len(cluster.hosts), cluster.port, stack), strict=True
            ):
                if cluster.isolated:
                    port.listener.close()
                else:
                    stack.enter_context(relayed(port.listener, cluster.connect))
                toolkit.make_home(runtime, host, seen_as=HOME)
                orders = {
                    "command": command,
                    "environment": {"USER": "root"} | toolkit.environment(runtime, cluster, host, home=HOME),
                    "namespaces": _layout(host, cluster.hosts, port, visible=_needed_by(runtime)),
                }
                descriptors = [port.user_namespace, port.net_namespace]
                hosts.append(stack.enter_context(HostProcess(host, orders, descriptors)))
            yield hosts

    def trouble(self, host: HostSpec, failure: str) -> str | None:
        if reported := reported_trouble(host):
            return f"{host.name} could not start: {reported}. {USE_AWS}"
        if found := re.search(r".*Read-only file system.*", "\n".join(failure.splitlines()[-20:])):
            return (
                f"{found[0].strip()}. A local job can write only under /opt/ml, /tmp and its home. "
                "Write there, or use --backend aws."
            )
        return toolkit.offline_trouble(failure)


def probe(folder: Path) -> str | None:
    """Really start a host in an empty folder. Returns why that does not work here, if it does not."""
    host = HostSpec(name="probe", folder=folder, environment={}, gpu=False)
    (folder / "home").mkdir()
    with ExitStack() as stack:
        try:
            [port] = _network(1, 0, stack)
        except LocalTrouble as error:
            return str(error.__cause__)
        orders = {
            "command": ["true"],
            "environment": {},
            "namespaces": _layout(host, [host], port, visible=[]),
        }
        process = stack.enter_context(HostProcess(host, orders, [port.user_namespace, port.net_namespace]))
        with process.output:
            output = process.output.read().decode(errors="replace").strip()
        return (reported_trouble(host) or output or "its first process died") if process.wait() else None


def _network(count: int, backend_port: int, stack: ExitStack) -> list[_Port]:
    """Make a job's network, which lasts as long as the files that `stack` keeps open."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    command = helper_command("network", str(count), str(backend_port))
    with ours:
        with theirs:
            helper = subprocess.Popen(command, stdin=theirs.fileno(), stderr=subprocess.PIPE, text=True)
        ports = []
        while descriptors := socket.recv_fds(ours, 1, 4)[1]:
            *namespaces, listener = descriptors
            for descriptor in namespaces:
                stack.callback(os.close, descriptor)
            user, _bridge, net = namespaces
            ports.append(_Port(user, net, stack.enter_context(socket.socket(fileno=listener))))
    complaint = helper.communicate()[1].strip()
    if helper.returncode:
        raise LocalTrouble(
            f"The job's network could not be made: {complaint}. Set RELGATE_HOSTS=processes to do without."
        ) from OSError(complaint)
    return ports


def _layout(host: HostSpec, everyone: list[HostSpec], port: _Port, *, visible: list[Path]) -> dict[str, Any]:
    for name in ("ml", "tmp", "var-tmp"):
        (host.folder / name).mkdir(exist_ok=True)
    names = "".join(f"{address(number)} {other.name}\n" for number, other in enumerate(everyone))
    (host.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
    (host.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    replaced = {
        "/var/tmp": host.folder / "var-tmp",
        "/etc/hosts": host.folder / "hosts",
        "/etc/nsswitch.conf": host.folder / "nsswitch.conf",
    }
    return {
        "user": port.user_namespace,
        "net": port.net_namespace,
        "name": host.name,
        "visible": visible,
        "mounts": {
            "/tmp": host.folder / "tmp",
            **{target: source for target, source in replaced.items() if Path(target).exists()},
            str(HOME): host.folder / "home",
            OPT_ML: host.ml,
            **host.mounts,
        },
    }


def _needed_by(runtime: Runtime) -> list[Path]:
    """The folders that must stay in sight even if they are under /tmp."""
    venv, python = toolkit.prefix(runtime), Path(runtime.python)
    interpreters = [python.resolve(), *([python.readlink()] if python.is_symlink() else [])]
    path_files = toolkit.site_packages(runtime, venv).glob("*.pth")
    added = [Path(line) for file in path_files for line in file.read_text(errors="replace").splitlines()]
    folders = [venv, venv.resolve(), *(interpreter.parent.parent for interpreter in interpreters), *added]
    return [folder for folder in folders if folder.is_absolute() and folder.is_dir()]
