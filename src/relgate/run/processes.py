"""Starting a shard's nox session, and ending it with everything that it started."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_relgate._process import bootstrap
from pytest_relgate._protocol import redaction, variables
from relgate.config import Project
from relgate.run.workshop import Workshop

_COPY_SECONDS = 3  # A process that left the group may hold the log's pipe open for ever.


def pytest_command(
    workshop: Workshop,
    suite: str,
    settings: Path,
    *arguments: str,
    debugging: bool = False,
    collect_suite: bool = True,
) -> list[str]:
    """Paths are relative to the suite's `workdir`, since pytest gives `[` and `$` in a path a meaning."""
    project = workshop.project
    root, path = (
        os.path.relpath(folder, workdir(project, suite))
        for folder in (rootdir(project, suite), project.suite_path(suite))
    )
    return [
        *("python", "-m", "pytest", "-p", "pytest_relgate.plugin", f"--relgate-settings={settings}"),
        *(f"--rootdir={root}", f"--confcutdir={root}"),
        *([] if debugging else ["--continue-on-collection-errors", "--color=no"]),
        *([path] if collect_suite else []),
        *arguments,
    ]


def workdir(project: Project, suite: str) -> Path:
    return (project.root / project.gate.suites[suite].workdir).resolve()


def rootdir(project: Project, suite: str) -> Path:
    """What node ids are relative to, and the highest folder whose conftest.py is loaded."""
    path = project.suite_path(suite)
    for folder in (workdir(project, suite), project.root):
        if path.is_relative_to(folder):
            return folder
    folder = path if path.is_dir() else path.parent
    while (
        any((folder.parent / name).exists() for name in ("conftest.py", "__init__.py"))
        and folder != folder.parent
    ):
        folder = folder.parent
    return folder.parent if (folder / "__init__.py").exists() else folder


def plugin_variables(workshop: Workshop, environment: dict[str, str]) -> dict[str, str]:
    folder = str(workshop.scratch / "plugin")
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, (folder, environment.get("PYTHONPATH")))),
        variables.PLUGIN_FOLDER: folder,
    }


def in_session(
    workshop: Workshop, suite: str, env: str, command: Sequence[str], environment: dict[str, str]
) -> list[str]:
    """The nox call that runs the command in the env's sdk half. It completes `environment`.

    nox names a session's venv after the session, so a link lets all suites of an env share one.
    """
    half = workshop.halves[env, "sdk"]
    envdir = workshop.scratch / "nox" / env
    envdir.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (envdir / suite).symlink_to(half.folder)
    bootstrap.hook_into(Path(half.folder))
    session = {
        "name": suite,
        "python": half.interpreter.path,
        "root": str(workdir(workshop.project, suite)),
        "command": command,
    }
    environment["RELGATE_SESSION"] = json.dumps(session | {"env": plugin_variables(workshop, environment)})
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
    process = subprocess.Popen(
        command,
        env=environment,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    copying = threading.Thread(target=_copy_redacted, args=(process, log), daemon=True)
    copying.start()
    try:
        yield process
    finally:
        signal_group(process, signal.SIGKILL)
        process.wait()
        copying.join(_COPY_SECONDS)


def signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def _copy_redacted(process: subprocess.Popen[bytes], log: Path) -> None:
    assert process.stdout
    with process.stdout:
        with contextlib.suppress(OSError), log.open("a", encoding="utf-8", buffering=1) as output:
            for line in process.stdout:
                output.write(redaction.redact(line.decode(errors="replace")))
        process.stdout.read()  # on a full disk, still let the process write


def last_words(log: Path) -> str:
    """The line of a log that best says why its process failed."""
    lines = [line.strip() for line in log.read_text(errors="replace").splitlines()] if log.exists() else []
    lines = [line for line in lines if line and not line.startswith("nox >")]
    errors = [
        line.removeprefix("E ").strip() for line in lines if line.startswith("E ") or "error:" in line.lower()
    ]
    return (errors or lines or ["it printed nothing"])[-1][:1500]
