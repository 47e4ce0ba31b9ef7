"""Ending a shard's processes when the driver ends, however it does."""

from __future__ import annotations

import fcntl
import os
import signal
import threading


def follow(path: str, *, whole_group: bool = True) -> None:
    """Kill this process group, or only this process, once the driver's lock on `path` is gone."""
    if not path:
        return
    descriptor, victim, kill = os.open(path, os.O_RDONLY), 0 if whole_group else os.getpid(), os.kill

    def wait() -> None:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        kill(victim, signal.SIGKILL)

    threading.Thread(target=wait, name="relgate-parent-watch", daemon=True).start()
