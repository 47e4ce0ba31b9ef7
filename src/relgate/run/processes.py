"""Starting a shard's nox session, and ending it with everything that it started."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from relgate.run.workshop import Workshop

_GRACE = 3  # seconds for an interrupted pytest to run teardowns; stopping jobs does not depend on them


def pytest_command(workshop: Workshop, suite: str, settings: Path, *arguments: str) -> list[str]:
    project = workshop.project
    path = project.suite_path(suite)
    rootdir = project.root if path.is_relative_to(project.root) else path if path.is_dir() else path.parent
    return [
        *(
            "python",
            "-m",
            "pytest",
            "-p",
            "pytest_relgate",
            f"--relgate-settings={settings}",
            f"--rootdir={rootdir}",
        ),
        *("-o", f"cache_dir={workshop.scratch / 'cache' / settings.parent.name}"),
        *("--continue-on-collection-errors", "--color=no", *arguments, str(path)),
    ]


def in_session(
    workshop: Workshop, suite: str, env: str, command: Sequence[str], environment: dict[str, str]
) -> list[str]:
    """The nox call that runs the command in the env's sdk half. It completes `environment`.

    nox names a session's venv after the session, so a link lets all suites of an env share one.
    """
    half = workshop.sdks[env]
    envdir = workshop.scratch / "nox" / env
    envdir.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (envdir / suite).symlink_to(half.folder)
    search_path = os.pathsep.join(
        filter(None, (str(workshop.scratch / "plugin"), environment.get("PYTHONPATH")))
    )
    session = {
        "name": suite,
        "python": half.interpreter.path,
        "root": str(workshop.project.root),
        "command": command,
    }
    environment["RELGATE_SESSION"] = json.dumps(session | {"env": {"PYTHONPATH": search_path}})
    noxfile = Path(__file__).with_name("shard_noxfile.py")
    return [
        sys.executable,
        "-P",
        "-m",
        "nox",
        "--noxfile",
        str(noxfile),
        "--envdir",
        str(envdir),
        "--error-on-missing-interpreters",
        "--no-color",
    ]


@contextlib.contextmanager
def running(
    command: Sequence[str], *, environment: dict[str, str], cwd: Path, log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """In a process group of its own, which no Ctrl-C reaches and which is gone afterwards."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
                process.wait(_GRACE)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def last_words(log: Path) -> str:
    """The line of a log that best says why its process failed."""
    lines = [line.strip() for line in log.read_text(errors="replace").splitlines()] if log.exists() else []
    lines = [line for line in lines if line and not line.startswith("nox >")]
    errors = [
        line.removeprefix("E ").strip() for line in lines if line.startswith("E ") or "error:" in line.lower()
    ]
    return (errors or lines or ["it printed nothing"])[-1][:1500]
