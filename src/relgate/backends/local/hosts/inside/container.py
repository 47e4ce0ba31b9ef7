"""The first process of a container: that of any host, but it also leads to the backend, and at the
end gives the driver's user the files that the job made. With its lifeline cut, it does only that.
"""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen
from typing import Any

from relgate.backends.local.hosts.inside import init
from relgate.backends.local.hosts.inside.relay import relayed

CONTROL = Path("/.relgate/control")
ORDERS, LIFELINE, BACKEND, BEGAN, EXIT_CODE = "orders.json", "lifeline", "backend", "began", "exit-code"
_CANNOT_START = 127
_HAND_OVER_SECONDS = 0.5


def main() -> None:
    orders, driver = json.loads((CONTROL / ORDERS).read_text()), (CONTROL / ORDERS).stat()
    with ExitStack() as stack:
        try:
            code = _run(orders, driver, stack) if _take_lifeline() else init.KILLED
        finally:
            _hand_over(orders["writable"], driver)
        with suppress(FileNotFoundError):  # the backend has gone, and its folders with it
            (CONTROL / EXIT_CODE).write_text(str(code))
        os._exit(code)


def _take_lifeline() -> bool:
    """Make it standard input. False if it is cut already, or a stop has been asked for."""
    os.dup2(os.open(CONTROL / LIFELINE, os.O_RDONLY | os.O_NONBLOCK), init.LIFELINE)
    try:
        os.read(init.LIFELINE, 1)
    except BlockingIOError:
        return True
    return False


def _run(orders: dict[str, Any], driver: os.stat_result, stack: ExitStack) -> int:
    if orders["port"]:
        stack.enter_context(relayed(socket.create_server(("127.0.0.1", orders["port"])), _connect))
    wakeup = init.wake_on_signals()
    (CONTROL / BEGAN).touch()
    try:
        command = _spawn(orders, driver)
    except (OSError, ValueError) as error:
        reason = f"The image cannot start {orders['command']}: {error}"
        print(reason, file=sys.stderr, flush=True)
        with suppress(OSError):
            Path(orders["failure"]).write_text(reason)
        return _CANNOT_START
    return init.see_out(command.pid, wakeup)


def _connect() -> socket.socket:
    outer = socket.socket(socket.AF_UNIX)
    outer.connect(str(CONTROL / BACKEND))
    return outer


def _spawn(orders: dict[str, Any], driver: os.stat_result) -> Popen[bytes]:
    """Start the command as the image's user, who gets the host's own folders."""
    user, group, groups, home = _account(orders["user"])
    if user:
        os.fchown(1, user, group)  # so that it can open /dev/stdout
        for path, _ in _walk(orders["own"]):
            os.chown(path, user, group, follow_symlinks=False)
    else:  # root can go on writing to what it has given away
        threading.Thread(target=_keep_handing_over, args=(orders["mirrored"], driver), daemon=True).start()
    return Popen(
        orders["command"],
        env={"HOME": home, **orders["environment"]},
        stdin=DEVNULL,
        stderr=STDOUT,
        user=user,
        group=group,
        extra_groups=groups,
        process_group=0,
    )


def _account(wanted: str) -> tuple[int, int, list[int], str]:
    """The user, group, further groups and home that a Dockerfile's USER stands for."""
    user, _, group = (wanted or "0").partition(":")
    unlisted = [user, "", user, "0", "", "/"]
    name, _, number, usual, _, home, *_ = next(
        (row for row in _rows("/etc/passwd", 6) if user in (row[0], row[2])), unlisted
    )
    groups = _rows("/etc/group", 4)
    chosen = next((row[2] for row in groups if row[0] == group), group or usual)
    if not (number.isdigit() and chosen.isdigit()):
        raise ValueError(f"it has no user {wanted}")
    further = [] if group else [int(row[2]) for row in groups if name in row[3].split(",")]
    return int(number), int(chosen), further, home


def _rows(path: str, width: int) -> list[list[str]]:
    lines = Path(path).read_text(errors="replace").splitlines() if Path(path).exists() else []
    return [row for line in lines if len(row := line.split(":")) >= width]


def _keep_handing_over(folders: list[str], driver: os.stat_result) -> None:
    while folders:
        time.sleep(_HAND_OVER_SECONDS)
        _hand_over(folders, driver)


def _hand_over(folders: Iterable[str], driver: os.stat_result) -> None:
    """Only what has changed since the orders were written: local mode mounts the user's own data."""
    for path, status in _walk(folders):
        if status.st_uid != driver.st_uid and status.st_ctime_ns >= driver.st_mtime_ns:
            with suppress(OSError):
                os.chown(path, driver.st_uid, driver.st_gid, follow_symlinks=False)


def _walk(folders: Iterable[str]) -> Iterator[tuple[Path, os.stat_result]]:
    for folder in folders:
        for parent, inner, files in os.walk(folder):
            for path in (Path(parent, name) for name in ("", *inner, *files)):
                with suppress(OSError):  # it has just been removed
                    yield path, path.lstat()
