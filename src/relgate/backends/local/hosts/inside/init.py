"""The init process of a host. It runs the command and leaves no process behind.

Its standard input is the stop pipe. A byte on it asks for SIGTERM. Closing it asks for SIGKILL, which
also happens when the process that started the host dies.
"""

import json
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from relgate.backends.local.hosts.inside import linux, relay

STOP_PIPE = 0
KILLED = 128 + signal.SIGKILL


def main() -> None:
    """Isolate the host as the file in the first argument describes, and run its command."""
    config = json.loads(Path(sys.argv[1]).read_text())
    usage_file = Path(config["usage_file"]).open("w")  # noqa: SIM115 - The host cannot reach the path later.
    with Path(config["error_file"]).open("a") as error_file:
        try:
            if server := config.get("server"):
                listener = relay.listen_in(server["control"], relay.SERVER_SOCKET)
                _enter_namespaces(config["namespaces"])
                relay.relay_to_server(listener, server["address"])
            elif "namespaces" in config:
                _enter_namespaces(config["namespaces"])
            else:
                linux.call("prctl", linux.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
                linux.allow_writes_only_under(config["writable"])
            os.chdir(config.get("directory", "/tmp"))
            wakeup = wake_on_signals()
            command = _spawn(config["command"], config["environment"])
        except OSError as error:
            print(error, file=error_file)
            sys.exit(1)
    os._exit(supervise(command, wakeup, usage_file))


def supervise(command: int, wakeup: int, usage_file: TextIO) -> int:
    """Wait for the command, kill every process that it left, and return its exit code.

    `usage_file` gets the seconds that this took, the CPU seconds, and the bytes of the largest process.
    """
    started = time.monotonic()
    try:
        return _wait_for_command(command, wakeup)
    finally:
        _kill_descendants()
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        with suppress(OSError), usage_file:
            json.dump(
                [time.monotonic() - started, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024], usage_file
            )


def _enter_namespaces(layout: dict[str, Any]) -> None:
    """Fork, and return as process 1 of the host's namespaces. The parent stays outside and waits."""
    if not os.path.samestat(os.fstat(layout["user"]), Path("/proc/self/ns/user").stat()):
        linux.call("setns", layout["user"], linux.CLONE_NEWUSER)
    linux.call("setns", layout["net"], linux.CLONE_NEWNET)
    os.close(layout["user"])
    os.close(layout["net"])
    linux.call("unshare", linux.CLONE_NEWNS | linux.CLONE_NEWUTS | linux.CLONE_NEWIPC | linux.CLONE_NEWPID)
    if child := os.fork():
        os._exit(_exit_code(os.waitpid(child, 0)[1]))
    linux.call("sethostname", layout["name"], len(layout["name"]))
    linux.enter_new_root(**layout["files"])


def wake_on_signals() -> int:
    """Return a pipe from which the number of every received signal can be read."""
    reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return reader


def _spawn(command: list[str], environment: dict[str, str]) -> int:
    """Start the command in a new process group, and return its process id."""
    os.environ["PATH"] = environment.get("PATH", os.defpath)
    return os.posix_spawnp(
        command[0],
        command,
        environment,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=[signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT],
    )


def _wait_for_command(command: int, wakeup: int) -> int:
    """Wait for the command, and return its exit code.

    On a stop, the command gets SIGTERM only after its children have ended, because the command is the
    toolkit, which forwards its script's output.
    """
    code: int | None = None
    stopping: set[int] = set()
    command_is_next = False
    while code is None or stopping:
        ready = select.select([STOP_PIPE, wakeup], [], [], 0.05 if stopping else None)[0]
        if wakeup in ready and signal.SIGTERM in os.read(wakeup, 4096):
            return KILLED
        if STOP_PIPE in ready:
            if not os.read(STOP_PIPE, 1):
                return KILLED
            stopping, command_is_next = _descendants() - {command}, True
            _signal(stopping, signal.SIGTERM)
        code = _reap().get(command, code)
        if stopping:
            stopping &= _descendants()
        if command_is_next and not stopping and code is None:
            command_is_next = False
            _signal(_descendants(), signal.SIGTERM)
    return code


def _reap() -> dict[int, int]:
    """Collect the children that have ended, and return their exit codes by process id."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = _exit_code(ended[1])
    return codes


def _exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _descendants() -> set[int]:
    """Return the ids of all processes below this one."""
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit():
            with suppress(OSError, IndexError):  # The process has just ended.
                parent = int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(entry.name))
    found = [os.getpid()]
    for pid in found:
        found.extend(children.pop(pid, []))
    return set(found[1:])


def _signal(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _kill_descendants() -> None:
    """Kill every process below this one. Orphans become its children, so no child left means none at all."""
    with suppress(ChildProcessError):
        while True:
            _signal(_descendants(), signal.SIGKILL)
            os.wait()
