"""The init process of a container.

It does what `init` does for any host, and also relays connections to the backend. At the end it gives
the job's files to the driver's user. If the stop pipe is already closed, it does only that.
"""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from enum import StrEnum
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen
from typing import Any

from relgate.backends.local.hosts.inside import init, relay

CONTROL = Path("/.relgate/control")
_CANNOT_START = 127
_CHOWN_INTERVAL_SECONDS = 0.5


class ControlFile(StrEnum):
    """The files in the control folder, which the backend and the container share."""

    CONFIG = "init.json"
    STOP_PIPE = "stop"
    BACKEND_SOCKET = "backend"
    STARTED = "started"  # It exists once the container has got as far as the image's command.
    USAGE = "usage.json"
    EXIT_CODE = "exit-code"  # It is missing if the container was killed from outside.


def main() -> None:
    """Run the command, give its files to the driver's user, and record its exit code."""
    config_file = CONTROL / ControlFile.CONFIG
    # The driver wrote the file, so its status gives the driver's user and the time when the job began.
    config, config_stat = json.loads(config_file.read_text()), config_file.stat()
    with ExitStack() as stack:
        try:
            code = _run(config, config_stat, stack) if _open_stop_pipe() else init.KILLED
        finally:
            _chown_to_driver(config["writable"], config_stat)
        with suppress(FileNotFoundError):  # The backend has stopped and removed its folders.
            (CONTROL / ControlFile.EXIT_CODE).write_text(str(code))
        os._exit(code)


def _open_stop_pipe() -> bool:
    """Make the stop pipe standard input. Return False if it is closed, or already asks for a stop."""
    os.dup2(os.open(CONTROL / ControlFile.STOP_PIPE, os.O_RDONLY | os.O_NONBLOCK), init.STOP_PIPE)
    try:
        os.read(init.STOP_PIPE, 1)
    except BlockingIOError:
        return True
    return False


def _run(config: dict[str, Any], config_stat: os.stat_result, stack: ExitStack) -> int:
    """Run the command and return its exit code."""
    if config["port"]:
        listener = socket.create_server(("127.0.0.1", config["port"]))
        stack.enter_context(
            relay.relay(listener, lambda: relay.connect_in(CONTROL, ControlFile.BACKEND_SOCKET))
        )
    if config["server_address"]:
        relay.relay_to_server(relay.listen_in(CONTROL, relay.SERVER_SOCKET), config["server_address"])
    wakeup = init.wake_on_signals()
    (CONTROL / ControlFile.STARTED).touch()
    try:
        command = _spawn(config, config_stat)
    except (OSError, ValueError, IndexError) as error:  # With IndexError, there is no command at all.
        reason = f"The image cannot start {config['command']}: {error}"
        print(reason, file=sys.stderr, flush=True)
        with suppress(OSError):
            Path(config["failure_file"]).write_text(reason)
        return _CANNOT_START
    return init.supervise(command.pid, wakeup, (CONTROL / ControlFile.USAGE).open("w"))


def _spawn(config: dict[str, Any], config_stat: os.stat_result) -> Popen[bytes]:
    """Start the command as the image's user, who becomes the owner of the host's scratch folders."""
    uid, gid, extra_groups, home = _resolve_user(config["user"])
    if uid:
        os.fchown(1, uid, gid)  # The command could not open /dev/stdout otherwise.
        for path, _ in _walk(config["scratch"]):
            os.chown(path, uid, gid, follow_symlinks=False)
    else:  # Root can still write to files that it has given away, so the driver gets them early.
        threading.Thread(target=_chown_repeatedly, args=(config["synced"], config_stat), daemon=True).start()
    return Popen(
        config["command"],
        env={"HOME": home, **config["environment"]},
        stdin=DEVNULL,
        stderr=STDOUT,
        user=uid,
        group=gid,
        extra_groups=extra_groups,
        process_group=0,
    )


def _resolve_user(setting: str) -> tuple[int, int, list[int], str]:
    """Return the user id, group id, extra groups and home that a Dockerfile's USER stands for."""
    user, _, group = (setting or "0").partition(":")
    accounts = [row for row in _read_table("/etc/passwd", 6) if user in (row[0], row[2])]
    name, _, uid, primary_gid, _, home, *_ = accounts[0] if accounts else [user, "", user, "0", "", "/"]
    groups = _read_table("/etc/group", 4)
    gid = next((row[2] for row in groups if row[0] == group), group or primary_gid)
    if not (uid.isdigit() and gid.isdigit()):
        raise ValueError(f"it has no user {setting}")
    extra_groups = [] if group else [int(row[2]) for row in groups if name in row[3].split(",")]
    return int(uid), int(gid), extra_groups, home


def _read_table(path: str, columns: int) -> list[list[str]]:
    lines = Path(path).read_text(errors="replace").splitlines() if Path(path).exists() else []
    return [row for line in lines if len(row := line.split(":")) >= columns]


def _chown_repeatedly(folders: list[str], config_stat: os.stat_result) -> None:
    while folders:
        time.sleep(_CHOWN_INTERVAL_SECONDS)
        _chown_to_driver(folders, config_stat)


def _chown_to_driver(folders: Iterable[str], config_stat: os.stat_result) -> None:
    """Give the driver's user what the job has changed, and no more: local mode mounts people's data."""
    for path, status in _walk(folders):
        if status.st_uid != config_stat.st_uid and status.st_ctime_ns >= config_stat.st_mtime_ns:
            with suppress(OSError):
                os.chown(path, config_stat.st_uid, config_stat.st_gid, follow_symlinks=False)


def _walk(folders: Iterable[str]) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield the folders and everything in them, with the status of each."""
    for folder in folders:
        for parent, subfolders, files in os.walk(folder):
            for name in ("", *subfolders, *files):
                with suppress(OSError):  # The file has just been removed.
                    yield Path(parent, name), Path(parent, name).lstat()
