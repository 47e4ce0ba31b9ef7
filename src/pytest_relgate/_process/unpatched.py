"""The standard library's functions as they were before any test could patch them.

relgate's code in a test's process uses these for its files, clock, JSON and random numbers. They are
attributes of one object, because pyfakefs and freezegun also replace what a module holds directly.
"""

from __future__ import annotations

import fcntl
import json
import os
import random
import time
from types import SimpleNamespace

real = SimpleNamespace(
    open=os.open,
    close=os.close,
    write=os.write,
    pread=os.pread,
    fstat=os.fstat,
    ftruncate=os.ftruncate,
    flock=fcntl.flock,
    listdir=os.listdir,
    mkdir=os.mkdir,
    getpid=os.getpid,
    urandom=os.urandom,
    uniform=random.Random().uniform,
    sleep=time.sleep,
    time=time.time,
    clock_gettime=time.clock_gettime,
    to_json=json.JSONEncoder().encode,
    from_json=json.JSONDecoder().decode,
)

# time-machine patches the wall clock inside the interpreter, but not this one, which also runs during sleep.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_BOOT_TIME = time.time() - time.clock_gettime(_CLOCK)


def now() -> float:
    """Return the seconds since the epoch."""
    return _BOOT_TIME + float(real.clock_gettime(_CLOCK))


def random_id(length: int = 12) -> str:
    """Return that many random hexadecimal digits."""
    return str(real.urandom(length // 2).hex())


def read_from(path: str, offset: int = 0) -> bytes:
    """Return a file's bytes from `offset` on."""
    descriptor = real.open(path, os.O_RDONLY)
    try:
        return bytes(real.pread(descriptor, max(real.fstat(descriptor).st_size - offset, 0), offset))
    finally:
        real.close(descriptor)
