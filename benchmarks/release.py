"""Measures how busy a release keeps the cores, and which processes use the CPU time.

Run it on an idle machine, with the envs already installed.
"""

import os
from collections import Counter
from pathlib import Path

from measuring import NOX, ROOT, TICKS, measure, sampling


def machine_seconds() -> tuple[float, float]:
    """Return the busy seconds and the idle seconds of the cores that this process may use."""
    cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = [
        list(map(int, fields[1:]))
        for fields in map(str.split, Path("/proc/stat").read_text().splitlines())
        if fields[0] in cores
    ]
    busy = sum(sum(row[:3]) + sum(row[5:7]) for row in rows)
    idle = sum(row[3] + row[4] for row in rows)
    return busy / TICKS, idle / TICKS


def component_of(command: str) -> str:
    """Return the part of the gate that a command line belongs to, or "" if it is a workload."""
    if "-sdk-" in command or "/nox/" in command:
        return "pytest and the SDK"
    if "relgate.backends.local" in command or "/local/hosts/" in command:
        return "the local backend"
    return "the driver and nox" if " -m nox " in command else ""


def main() -> None:
    seen: dict[tuple[str, str], tuple[str, float]] = {}

    def record_cpu(process: Path) -> None:
        fields = (process / "stat").read_text().rpartition(")")[2].split()
        command = (process / "cmdline").read_text().replace("\0", " ")
        if command:
            seen[process.name, fields[19]] = (
                component_of(command),
                (int(fields[11]) + int(fields[12])) / TICKS,
            )

    before = machine_seconds()
    with sampling(record_cpu, interval=0.25):
        used = measure([*NOX, "-s", "release"], ROOT)
    busy, idle = (now - then for now, then in zip(machine_seconds(), before, strict=True))
    shares: Counter[str] = Counter()
    for (name, _), (component, seconds) in seen.items():
        shares["this benchmark" if name == "self" else component] += round(seconds * 100)
    del shares[""]
    print(f"{used.seconds:.0f} s; the cores were {busy / (busy + idle):.0%} busy, with {busy:.0f} CPU s:")
    workloads = ("the workloads", round(busy * 100) - shares.total())
    for component, hundredths in [workloads, *shares.most_common()]:
        print(f"  {component}: {hundredths / 100:.0f} s, {hundredths / 100 / busy:.0%}")


if __name__ == "__main__":
    main()
