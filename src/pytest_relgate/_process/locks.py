"""File locks that processes share, and that come free when their holder dies."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import threading
from pathlib import Path

from pytest_relgate._process.unpatched import real


class Held:
    """Locks that stay taken until `release`, or until this process ends."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []

    def __len__(self) -> int:
        return len(self._descriptors)

    def take(self, path: str, *, wait: bool = False) -> bool:
        """Lock the file, and return whether that was possible."""
        descriptor = real.open(path, os.O_CREAT | os.O_RDWR, 0o666)
        try:
            real.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            real.close(descriptor)
            return False
        self._descriptors.append(descriptor)
        return True

    def release(self) -> None:
        while self._descriptors:
            descriptor = self._descriptors.pop()
            real.flock(descriptor, fcntl.LOCK_UN)  # A forked child may still have it open.
            real.close(descriptor)


class Slots:
    """A counting semaphore in a folder, whose parent must exist."""

    def __init__(self, folder: Path | str, size: int) -> None:
        self.folder = str(folder)
        self.size = size
        with contextlib.suppress(FileExistsError):
            real.mkdir(self.folder)

    def take(self, count: int = 1) -> Held | None:
        """Take `count` slots, all or none, without waiting for any."""
        turn, slots = Held(), Held()
        try:
            turn.take(f"{self.folder}/turn", wait=True)
            for number in range(self.size):
                if slots.take(f"{self.folder}/{number}") and len(slots) == count:
                    return slots
            slots.release()
            return None
        finally:
            turn.release()


def is_locked(path: Path) -> bool:
    """Return whether a living process has locked the file. For another user's, raise PermissionError."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def exit_with_driver(driver_lock: str, *, whole_group: bool = True) -> None:
    """Kill this process group, or only this process, once the driver's lock on that file is gone."""
    if not driver_lock:
        return
    descriptor, target, kill = os.open(driver_lock, os.O_RDONLY), 0 if whole_group else os.getpid(), os.kill

    def wait() -> None:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        kill(target, signal.SIGKILL)

    threading.Thread(target=wait, name="relgate-parent-watch", daemon=True).start()
