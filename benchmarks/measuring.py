"""What the benchmarks share: a scratch gate, and ways to measure a command."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_relgate._protocol import variables
from relgate import config
from relgate.commands import init
from relgate.config import VenvRole
from relgate.envs import venvs

ROOT = Path(__file__).resolve().parent.parent
RELGATE = [sys.executable, "-m", "relgate"]
NOX = [sys.executable, "-m", "nox"]
TICKS = os.sysconf("SC_CLK_TCK")

os.environ.setdefault(variables.ENVS_DIR, str(ROOT / ".nox" / "envs"))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu: float
    mebibytes: float  # the peak of its largest process


def measure(command: Sequence[str | Path], cwd: Path, env: dict[str, str] | None = None) -> Usage:
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, env=env, stdout=output, stderr=output)
        _, status, used = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()[-4000:]}")
    return Usage(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def medians(rounds: int, **contestants: Callable[[], float]) -> dict[str, float]:
    """Take turns, so that a busy moment costs all alike. The first round only warms up."""
    samples = [{name: run() for name, run in contestants.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in samples[1:]) for name in contestants}


@contextlib.contextmanager
def gate(tests: str, settings: str = "", regions: Sequence[str] = ("us-west-2",)) -> Iterator[Path]:
    """A project with the starter's light env, installed, and these tests as the suite `bench`."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        list(init.write(root, "relgate"))
        table = '[envs.py39]\npython = "3.9"\n[suites.bench]\nenvs = ["py39"]\n'
        (root / "gate.toml").write_text(
            f"regions = {json.dumps(list(regions))}\n{table}{textwrap.dedent(settings)}"
        )
        (root / "suites" / "bench").mkdir()
        (root / "suites" / "bench" / "test_bench.py").write_text(textwrap.dedent(tests))
        measure([*RELGATE, "inventory"], root)
        venvs.install(venv_of(root, VenvRole.RUNTIME), print)
        yield root


def venv_of(root: Path, role: VenvRole) -> venvs.Venv:
    return venvs.locate(config.load(root), "py39", role)


def results(root: Path) -> list[Any]:
    return list(json.loads((root / "reports" / "latest" / "verdict.json").read_text())["results"])


def noted(result: Any) -> Any:
    """What a test passed to `note`, as JSON."""
    return json.loads(result["detail"]["tries"][-1]["notes"][0])


@contextlib.contextmanager
def sampling(look: Callable[[Path], None], every: float) -> Iterator[None]:
    """Call `look` again and again with the /proc folder of each descendant of this process."""
    done = threading.Event()

    def descend(pid: str) -> None:
        with contextlib.suppress(OSError):
            for child in (
                each
                for path in Path(f"/proc/{pid}/task").glob("*/children")
                for each in path.read_text().split()
            ):
                with contextlib.suppress(OSError):
                    look(Path("/proc", child))
                descend(child)

    def watch() -> None:
        while not done.wait(every):
            look(Path("/proc/self"))
            descend("self")

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
