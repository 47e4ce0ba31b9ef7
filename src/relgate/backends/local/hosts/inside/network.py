"""Creates a job's network: a bridge with no route out, and for each host a namespace with an eth0 on it.

The namespaces are sent as open files over the socket on standard input, and outlive this program.
"""

import os
import socket
import sys
from pathlib import Path

from relgate.backends.local.hosts.inside import linux


def address(number: int) -> str:
    return f"10.0.{number // 250}.{number % 250 + 1}"


def main() -> None:
    try:
        _create_network(count=int(sys.argv[1]), port=int(sys.argv[2]), parent=socket.socket(fileno=0))
    except OSError as error:
        sys.exit(error.strerror or str(error))


def _create_network(*, count: int, port: int, parent: socket.socket) -> None:
    """Create the namespaces of `count` hosts, and send each to the parent with a listener on `port`."""
    _enter_bridge_namespace()
    user, bridge = _open_namespace("user"), _open_namespace("net")
    for number in range(count):
        linux.call("unshare", linux.CLONE_NEWNET)
        _ip(
            "link set lo up",
            f"link add eth0 type veth peer name host{number} netns /proc/self/fd/{bridge}",
            f"address add {address(number)}/16 dev eth0",
            "link set eth0 up",
        )
        with socket.create_server(("127.0.0.1", port)) as listener:
            socket.send_fds(parent, [b"."], [user, bridge, _open_namespace("net"), listener.fileno()])
    linux.call("setns", bridge, linux.CLONE_NEWNET)
    _ip("link add hub up type bridge", *(f"link set host{number} master hub up" for number in range(count)))


def _enter_bridge_namespace() -> None:
    """Enter a new network namespace. Root can do so directly, and others need a user namespace too."""
    user, group = os.geteuid(), os.getegid()
    try:
        linux.call("unshare", linux.CLONE_NEWNET)
    except PermissionError:
        linux.call("unshare", linux.CLONE_NEWUSER | linux.CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def _open_namespace(kind: str) -> int:
    descriptor = os.open(f"/proc/self/ns/{kind}", os.O_RDONLY)
    os.set_inheritable(descriptor, True)
    return descriptor


def _ip(*commands: str) -> None:
    """Run `ip` commands in one batch. This avoids the subprocess module, which is slow to import."""
    programs = (Path(folder, "ip") for folder in [*os.get_exec_path(), "/usr/sbin", "/sbin"])
    program = next((program for program in programs if os.access(program, os.X_OK)), None)
    if program is None:
        raise OSError("the `ip` command of iproute2 is not installed")
    batch = os.memfd_create("batch")
    os.pwrite(batch, "".join(f"{command}\n" for command in commands).encode(), 0)
    pid = os.posix_spawn(program, ["ip", "-batch", "-"], {}, file_actions=[(os.POSIX_SPAWN_DUP2, batch, 0)])
    os.close(batch)
    if os.waitpid(pid, 0)[1]:
        raise OSError("`ip` could not make a bridge and veth pairs")
