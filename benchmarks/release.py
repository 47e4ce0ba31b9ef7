"""How busy a warm release keeps the cores, and whose work that is. Run it on an idle machine."""

import os
from collections import Counter
from pathlib import Path

from measuring import NOX, ROOT, TICKS, measure, sampling


def machine_seconds() -> tuple[float, float]:
    """Busy and idle, over this process's cores."""
    own = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = [
        list(map(int, fields[1:]))
        for fields in map(str.split, Path("/proc/stat").read_text().splitlines())
        if fields[0] in own
    ]
    return sum(sum(row[:3]) + sum(row[5:7]) for row in rows) / TICKS, sum(
        row[3] + row[4] for row in rows
    ) / TICKS


def owner(command: str) -> str:
    """Everything that is not in a runtime is the gate's."""
    if "-sdk-" in command or "/nox/" in command:
        return "pytest and the SDK"
    if "relgate.backends.local" in command or "/local/hosts/" in command:
        return "the local backend"
    return "the driver and nox" if " -m nox " in command else ""


def main() -> None:
    seen: dict[tuple[str, str], tuple[str, float]] = {}

    def look(process: Path) -> None:
        fields = (process / "stat").read_text().rpartition(")")[2].split()
        command = (process / "cmdline").read_text().replace("\0", " ")
        if command:
            seen[process.name, fields[19]] = owner(command), (int(fields[11]) + int(fields[12])) / TICKS

    before = machine_seconds()
    with sampling(look, every=0.25):
        used = measure([*NOX, "-s", "release"], ROOT)
    busy, idle = (now - then for now, then in zip(machine_seconds(), before, strict=True))
    shares: Counter[str] = Counter()
    for (name, _), (whose, seconds) in seen.items():
        shares["this benchmark" if name == "self" else whose] += round(seconds * 100)
    del shares[""]
    print(f"{used.seconds:.0f} s; the cores were {busy / (busy + idle):.0%} busy, with {busy:.0f} CPU s:")
    for whose, hundredths in [("the workloads", round(busy * 100) - shares.total()), *shares.most_common()]:
        print(f"  {whose}: {hundredths / 100:.0f} s, {hundredths / 100 / busy:.0%}")


if __name__ == "__main__":
    main()
