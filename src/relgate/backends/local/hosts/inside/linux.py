"""The system calls that Python 3.11 lacks."""

import ctypes
import os

NEW_MOUNTS, NEW_UTS, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USER, NEW_PIDS, NEW_NET = 0x10000000, 0x20000000, 0x40000000
SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVILEGES = 36, 38

_LIBC = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | str | bytes | None, about: str = "") -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    converted = [
        ctypes.c_long(value) if isinstance(value, int) else value and os.fsencode(value)
        for value in arguments
    ]
    result: int = getattr(_LIBC, function)(*converted)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{about or function}: {os.strerror(number)}")
    return result
