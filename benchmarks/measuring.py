"""Shared by the benchmarks: a temporary gate project, and functions that measure a command."""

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
from relgate.envs import installer, venvs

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
    mebibytes: float  # The peak memory of the command's largest process.


def measure(
    command: Sequence[str | Path], cwd: Path, env: dict[str, str] | None = None, *, exit_code: int = 0
) -> Usage:
    """Run a command, and return the time and memory that it used. Exit if it has another exit code."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, env=env, stdout=output, stderr=output)
        _, status, used = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        if process.returncode != exit_code:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()[-4000:]}")
    return Usage(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def medians(rounds: int, **measurements: Callable[[], float]) -> dict[str, float]:
    """Run each measurement `rounds` times after one warm-up, and return its median.

    The measurements alternate, so that a busy moment on the machine affects all of them equally.
    """
    samples = [{name: run() for name, run in measurements.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(sample[name] for sample in samples[1:]) for name in measurements}


@contextlib.contextmanager
def gate(
    tests: str, settings: str = "", regions: Sequence[str] = ("us-west-2",), sdk: int = 2
) -> Iterator[Path]:
    """Create a project with the starter's env installed, and with these tests as the suite `bench`."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        list(init.write(root, "relgate", sdk=sdk))
        [(env, starter)] = config.load(root).gate.envs.items()
        table = f'[envs.{env}]\npython = "{starter.python}"\n[suites.bench]\nenvs = ["{env}"]\n'
        (root / "gate.toml").write_text(
            f"regions = {json.dumps(list(regions))}\n{table}{textwrap.dedent(settings)}"
        )
        (root / "suites" / "bench").mkdir()
        (root / "suites" / "bench" / "test_bench.py").write_text(textwrap.dedent(tests))
        measure([*RELGATE, "inventory"], root)
        installer.install(venv_of(root, VenvRole.RUNTIME), print)
        yield root


def venv_of(root: Path, role: VenvRole) -> venvs.Venv:
    project = config.load(root)
    return venvs.locate(project, project.default_envs()[0], role)


def results(root: Path) -> list[Any]:
    return list(json.loads((root / "reports" / "latest" / "verdict.json").read_text())["results"])


def noted(result: Any) -> Any:
    """Return the JSON value that a test passed to the `note` fixture."""
    return json.loads(result["detail"]["tries"][-1]["notes"][0])


@contextlib.contextmanager
def sampling(record: Callable[[Path], None], interval: float) -> Iterator[None]:
    """Every `interval` seconds, call `record` with /proc/self and then with each descendant's folder."""
    done = threading.Event()

    def record_descendants(pid: str) -> None:
        with contextlib.suppress(OSError):
            for path in Path(f"/proc/{pid}/task").glob("*/children"):
                for child in path.read_text().split():
                    with contextlib.suppress(OSError):
                        record(Path("/proc", child))
                    record_descendants(child)

    def poll() -> None:
        while not done.wait(interval):
            record(Path("/proc/self"))
            record_descendants("self")

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
