"""What this machine has."""

import os
import sys

NEEDS_LINUX = (
    "Local jobs need Linux, and cannot run on this machine. Use --backend aws, or run the gate in a Linux "
    "container or virtual machine. Tests that start no job do run here."
)


def is_linux() -> bool:
    return sys.platform == "linux"


def cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
