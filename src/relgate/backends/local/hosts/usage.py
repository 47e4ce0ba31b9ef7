"""How much time and memory a job's hosts have used, and on what kind of machine."""

import functools
import json
import platform
import re
from pathlib import Path

from pytest_relgate._protocol.metrics import CPU_SECONDS, JOB_SECONDS, PEAK_MEMORY
from pytest_relgate._protocol.resources import Json
from relgate.backends.local.hosts.base import ClusterSpec


def of_cluster(cluster: ClusterSpec) -> Json:
    """Return it as a part of the job's evidence, or nothing unless every host has measured itself."""
    try:
        of_hosts = [json.loads(host.usage_file.read_text()) for host in cluster.hosts]
    except (OSError, ValueError):
        return {}
    seconds, cpu_seconds, peaks = zip(*of_hosts, strict=True)
    used = {JOB_SECONDS: max(seconds), CPU_SECONDS: sum(cpu_seconds), PEAK_MEMORY: max(peaks) / 1e6}
    return {"usage": {name: round(value, 2) for name, value in used.items()}}


@functools.cache
def cpu_model() -> str:
    found = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1].strip() if found else platform.machine()
