"""Times ten sleeping tests on four workers, under the gate's scheduler and under those of xdist."""

import os
from collections.abc import Sequence
from pathlib import Path

from measuring import RELGATE, gate, measure, venv_of

from relgate.config import VenvRole

IDEAL = 8
TESTS = """
import os, time
import pytest

@pytest.mark.parametrize("seconds", [8, 8, 4, 4, 2, 2, 1, 1, 1, 1])
def test_wait(seconds):
    started = time.time()
    time.sleep(seconds)
    with open(os.environ["SPANS"], "a") as spans:
        print(started, time.time(), file=spans)
"""


def span(command: Sequence[str | Path], root: Path) -> float:
    """Run the command, and return the seconds from the first test's start to the last test's end."""
    spans = root / "reports" / "spans"
    spans.write_text("")
    measure(command, root, os.environ | {"SPANS": str(spans)})
    times = list(map(float, spans.read_text().split()))
    return max(times) - min(times)


def main() -> None:
    with gate(TESTS) as root:
        ours = [*RELGATE, "run", "--workers", "4"]
        stock = [str(venv_of(root, VenvRole.SDK).python), "-m", "pytest", "suites/bench", "-n", "4", "--dist"]
        commands = {"relgate, first run": ours, "relgate, durations known": ours}
        for name, command in (
            commands | {mode: [*stock, mode] for mode in ("load", "loadgroup", "worksteal")}
        ).items():
            seconds = span(command, root)
            print(f"{name}: {seconds:.2f} s, {seconds / IDEAL:.2f} of the ideal")


if __name__ == "__main__":
    main()
