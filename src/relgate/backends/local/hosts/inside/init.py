"""The first process of a host. It runs the command and leaves no process behind.

A byte on standard input asks for SIGTERM. The end of standard input means SIGKILL, and comes by
itself when the process that started the host dies.
"""

import json
import os
import select
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from relgate.backends.local.hosts.inside import landlock, linux, mounts

LIFELINE = 0
KILLED = 128 + signal.SIGKILL


def main() -> None:
    orders = json.loads(Path(sys.argv[1]).read_text())
    with Path(orders["trouble"]).open("a") as trouble:
        try:
            if "namespaces" in orders:
                _enter(orders["namespaces"])
            else:
                linux.call("prctl", linux.SET_CHILD_SUBREAPER, 1, 0, 0, 0)
                landlock.write_only_under(orders["writable"])
            os.chdir(orders.get("directory", "/tmp"))
            wakeup = wake_on_signals()
            command = _spawn(orders["command"], orders["environment"])
        except OSError as error:
            print(error, file=trouble)
            sys.exit(1)
    os._exit(see_out(command, wakeup))


def see_out(command: int, wakeup: int) -> int:
    """Return the command's exit code once no process of the host is left."""
    try:
        return _supervise(command, wakeup)
    finally:
        _kill_descendants()


def _enter(layout: dict[str, Any]) -> None:
    """Return as process 1 of the host's namespaces. The process that called stays outside and waits."""
    if not os.path.samestat(os.fstat(layout["user"]), Path("/proc/self/ns/user").stat()):
        linux.call("setns", layout["user"], linux.NEW_USER)
    linux.call("setns", layout["net"], linux.NEW_NET)
    os.close(layout["user"])
    os.close(layout["net"])
    linux.call("unshare", linux.NEW_MOUNTS | linux.NEW_UTS | linux.NEW_IPC | linux.NEW_PIDS)
    if inner := os.fork():
        os._exit(_exit_code(os.waitpid(inner, 0)[1]))
    linux.call("sethostname", layout["name"], len(layout["name"]))
    mounts.arrange(layout["mounts"], layout["visible"])


def wake_on_signals() -> int:
    """A file that yields the number of each signal received."""
    reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return reader


def _spawn(command: list[str], environment: dict[str, str]) -> int:
    os.environ["PATH"] = environment.get("PATH", os.defpath)
    return os.posix_spawnp(
        command[0],
        command,
        environment,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=[signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT],
    )


def _supervise(command: int, wakeup: int) -> int:
    """Wait for the command. Asked to stop, signal it last: the toolkit carries its script's output."""
    code: int | None = None
    stopping: set[int] = set()
    spared = False
    while code is None or stopping:
        ready = select.select([LIFELINE, wakeup], [], [], 0.05 if stopping else None)[0]
        if wakeup in ready and signal.SIGTERM in os.read(wakeup, 4096):
            return KILLED
        if LIFELINE in ready:
            if not os.read(LIFELINE, 1):
                return KILLED
            stopping, spared = _descendants() - {command}, True
            _signal(stopping, signal.SIGTERM)
        code = _reap().get(command, code)
        if stopping:
            stopping &= _descendants()
        if spared and not stopping and code is None:
            spared = False
            _signal(_descendants(), signal.SIGTERM)
    return code


def _reap() -> dict[int, int]:
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = _exit_code(ended[1])
    return codes


def _exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _descendants() -> set[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").iterdir():
        if stat.name.isdigit():
            with suppress(OSError, IndexError):  # it has just ended
                parent = int((stat / "stat").read_bytes().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(stat.name))
    found = [os.getpid()]
    for pid in found:
        found.extend(children.pop(pid, []))
    return set(found[1:])


def _signal(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _kill_descendants() -> None:
    """Orphans become this process's children, so none is left once there is no child to wait for."""
    with suppress(ChildProcessError):
        while True:
            _signal(_descendants(), signal.SIGKILL)
            os.wait()
