"""The process that runs a suite: its command line, starting it, and ending it with all that it started."""

import contextlib
import json
import logging
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_relgate._protocol import redaction, variables
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate.backends.base import fill_placeholders
from relgate.config import Project, VenvRole
from relgate.envs import import_log
from relgate.errors import GateError
from relgate.evidence import run_folder
from relgate.run.context import RunContext

_COPY_SECONDS = 3  # A process that left the group may hold the log's pipe open for ever.
_CHUNK_BYTES = 65536
_GATHER_SECONDS = 0.02  # Without a pause, each of pytest's lines would wake the driver.

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    environment: dict[str, str]
    cwd: Path


def suite_command(context: RunContext, config: ShardConfig, env: str, *pytest_args: str) -> Command:
    """Return what runs the suite: pytest, or the suite's own command. In an env, a nox session runs that."""
    project, suite = context.project, config.suite
    if words := project.gate.suites[suite].command:
        arguments = [sys.executable, "-P", "-m", "relgate.run.command_suite", _settings_path(config), *words]
    else:
        path = os.path.relpath(project.suite_path(suite), project.workdir(suite))
        options = "--continue-on-collection-errors", "--color=no"
        arguments = [*pytest_command(context, config, *options, path), *pytest_args]
    environment = context.environment(env, config.first_region)
    with_plugin = plugin_variables(context, environment)
    with_plugin[variables.IMPORTS] = str(Path(config.journal).with_name(import_log.FILE))
    if not env:
        return Command(arguments, environment | with_plugin, project.workdir(suite))

    # nox names a session's venv after the session, so a link lets all suites of an env share one.
    venv, envdir = context.venvs[env, VenvRole.SDK], context.scratch / "nox" / env
    envdir.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (envdir / suite).symlink_to(venv.folder)
    session = {
        "name": suite,
        "python": venv.interpreter.path,
        "root": str(project.workdir(suite)),
        "command": arguments,
        "env": with_plugin,
    }
    _logger.info("The nox session of %s runs: %s", config.shard, shlex.join(arguments))
    nox = [sys.executable, "-P", "-m", "nox", "--noxfile", str(Path(__file__).with_name("shard_noxfile.py"))]
    nox += ["--envdir", str(envdir), "--error-on-missing-interpreters", "--no-color"]
    return Command(nox, environment | {variables.SESSION: json.dumps(session)}, project.workdir(suite))


def pytest_command(context: RunContext, config: ShardConfig, *arguments: str) -> list[str]:
    """Return pytest with the plugin, these arguments, and then the suite's own `pytest_args`."""
    project, suite = context.project, config.suite
    # Paths are relative, because pytest gives `[` and `$` in a path a meaning.
    root = os.path.relpath(rootdir(project, suite), project.workdir(suite))
    return [
        *("python", "-m", "pytest", "-p", "pytest_relgate.plugin"),
        *(f"--relgate-settings={_settings_path(config)}", f"--rootdir={root}", f"--confcutdir={root}"),
        *arguments,
        *(_fill_placeholders(context, config, word) for word in project.gate.suites[suite].pytest_args),
    ]


def rootdir(project: Project, suite: str) -> Path:
    """Return the folder that node ids are relative to, which is the highest whose conftest.py is loaded."""
    path = project.suite_path(suite)
    for folder in (project.workdir(suite), project.root):
        if path.is_relative_to(folder):
            return folder
    folder = path if path.is_dir() else path.parent
    while (
        any((folder.parent / name).exists() for name in ("conftest.py", "__init__.py"))
        and folder != folder.parent
    ):
        folder = folder.parent
    return folder.parent if (folder / "__init__.py").exists() else folder


def plugin_variables(context: RunContext, environment: dict[str, str]) -> dict[str, str]:
    """Return the variables by which any Python process finds the plugin."""
    folder = str(context.plugin_folder)
    path = os.pathsep.join(filter(None, (folder, environment.get("PYTHONPATH"))))
    return {"PYTHONPATH": path, variables.PLUGIN_FOLDER: folder}


@contextlib.contextmanager
def running(command: Command, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run the command in a process group of its own, which no Ctrl-C reaches and which is gone afterwards."""
    process = subprocess.Popen(
        command.arguments,
        env=command.environment,
        cwd=str(command.cwd),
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
    # macOS refuses to signal a group that has only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def _copy_redacted(process: subprocess.Popen[bytes], log: Path) -> None:
    assert process.stdout
    with process.stdout:
        with contextlib.suppress(OSError), log.open("a", encoding="utf-8", buffering=1) as output:
            unfinished = bytearray()  # A secret is only recognized in a whole line.
            while chunk := os.read(process.stdout.fileno(), _CHUNK_BYTES):
                lines, newline, rest = chunk.rpartition(b"\n")
                if newline:
                    output.write(redaction.redact((unfinished + lines + newline).decode(errors="replace")))
                    unfinished.clear()
                    time.sleep(_GATHER_SECONDS if len(chunk) < _CHUNK_BYTES // 4 else 0)
                unfinished += rest
            output.write(redaction.redact(unfinished.decode(errors="replace")))
        process.stdout.read()  # On a full disk, the process must still be able to write.


def last_error(log: Path) -> str:
    """Return the line of a log that best says why its process failed."""
    lines = [line.strip() for line in log.read_text(errors="replace").splitlines()] if log.exists() else []
    lines = [line for line in lines if line and not line.startswith("nox >")]
    errors = [
        line.removeprefix("E ").strip() for line in lines if line.startswith("E ") or "error:" in line.lower()
    ]
    return (errors or lines or ["it printed nothing"])[-1][:1500]


def _settings_path(config: ShardConfig) -> str:
    return str(Path(config.journal).with_name(run_folder.SETTINGS))


def _fill_placeholders(context: RunContext, config: ShardConfig, word: str) -> str:
    if "{image}" in word:
        image = config.spec_of("", config.first_region).image
        named = image.named if image else config.values.get("image_uri")
        if not named and not context.backend.runs_jobs_here:
            raise GateError(
                f"gate.toml: suites.{config.suite}.pytest_args has {{image}}, but no image is given. "
                "Add --image ENV=IMAGE."
            )
        # The local backend runs a job in the env's runtime, whatever image it asks for.
        any_image = f"{{account}}.dkr.ecr.{{region}}.amazonaws.com/{config.suite.lower()}:latest"
        word = word.replace("{image}", named or any_image)
    region = config.first_region or context.project.home_region
    return fill_placeholders(context.backend, word, region, config.values.get("account", ""))
