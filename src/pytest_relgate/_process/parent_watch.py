"""A shard does not outlive its driver, however the driver ends."""

from __future__ import annotations

import fcntl
import os
import signal
import threading


def follow(path: str) -> None:
    """Kill this process group, which is the shard's own, once the driver's lock on `path` is gone."""
    if path:
        threading.Thread(target=_wait, args=(path,), name="relgate-lifeline", daemon=True).start()


def _wait(path: str) -> None:
    fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)
    os.killpg(os.getpgrp(), signal.SIGKILL)
