"""Limits where a plain process may write, on kernels that have Landlock (5.19 and later)."""

import os
import struct
from pathlib import Path

from relgate.backends.local.hosts.inside import linux

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH = 1, 1
_WRITING = 0b11_1111_1111_0010  # writing to files, and removing, making and moving anything


def write_only_under(folders: list[str]) -> None:
    try:
        version = linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return
    if version < 2:  # the first forbids moving a file from one folder to another
        return
    ruleset = linux.call("syscall", _CREATE_RULESET, struct.pack("Q", _WRITING), 8, 0)
    for folder in folders:
        if Path(folder).is_dir():
            rule = struct.pack("=Qi", _WRITING, os.open(folder, os.O_PATH))
            linux.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    linux.call("prctl", linux.SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
