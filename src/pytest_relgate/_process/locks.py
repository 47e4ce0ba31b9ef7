"""A counting semaphore shared by processes, whose slots come free when their holder dies."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path


class Held:
    """Slots that stay taken until `release`, or until this process ends."""

    def __init__(self, descriptors: list[int]) -> None:
        self._descriptors = descriptors

    def release(self) -> None:
        while self._descriptors:
            descriptor = self._descriptors.pop()
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may still have it open
            os.close(descriptor)


class Slots:
    def __init__(self, folder: Path, size: int) -> None:
        self.folder = folder
        self.size = size

    def take(self, count: int = 1) -> Held | None:
        """Take `count` slots, all or none, without waiting for any."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "turn").open("a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            descriptors: list[int] = []
            held = Held(descriptors)
            for number in range(self.size):
                if len(descriptors) == count:
                    break
                descriptor = os.open(self.folder / str(number), os.O_CREAT | os.O_RDWR, 0o666)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    os.close(descriptor)
                else:
                    descriptors.append(descriptor)
            if len(descriptors) == count:
                return held
            held.release()
            return None


def is_locked(path: Path) -> bool:
    """Whether a living process holds an exclusive lock on the file."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
