"""relgate serve: the local backend alone, for scripts and gates that are started elsewhere."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec.structs import replace

from relgate.backends.local.settings import ANY_ENV
from relgate.candidate import Candidate
from relgate.config import Project
from relgate.errors import GateError, Undecidable, check_choice
from relgate.plan import builder
from relgate.plan.builder import RunOptions
from relgate.plan.model import Plan
from relgate.run import suite_process
from relgate.run.context import RunContext, open_context
from relgate.text import terminal_safe

_POLL_SECONDS = 0.2
# These would lead a client away from the local backend.
_TO_UNSET = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_")


def serve(project: Project, options: RunOptions, env: str) -> None:
    """Print the variables that lead to the backend, and serve until a signal comes. That kills every job."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    envs = _envs(project, env)
    with open_context(project, _plan(project, envs), options, envs) as context:
        if context.install_errors.keys() >= set(envs):
            raise Undecidable(context.install_errors[envs[0]])
        for name, why in context.install_errors.items():
            click.echo(f"Jobs of the env {name} will fail. {why}", err=True)
        print("\n".join(_shell_lines(context)), flush=True)
        # Ending the output lets `eval "$(relgate serve &)"` return.
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        click.echo(f"Serving {', '.join(envs)} at {context.server.endpoint}. Stop it with Ctrl-C.", err=True)
        click.echo(f"Until then, the jobs' logs are in {context.run_dir / 'local'}", err=True)
        with context.progress_file.open("a+") as progress:
            progress.seek(0)
            while not signals:
                if not context.server.is_alive():
                    raise Undecidable("The local backend's process has ended. Start relgate serve again.")
                sys.stderr.write(progress.read())
                time.sleep(_POLL_SECONDS)


def _plan(project: Project, envs: list[str]) -> Plan:
    """As on SageMaker, a job must bring the wheel. The runtime has its dependencies, for lack of an index."""
    try:
        return replace(builder.plan_without_tests(project, with_wheels=envs), candidate=Candidate())
    except GateError as error:
        click.echo(terminal_safe(f"The jobs get only the packages of the locks. {error}"), err=True)
        return builder.plan_without_tests(project)


def _envs(project: Project, env: str) -> list[str]:
    if env:
        check_choice(env, project.gate.envs, f'--env: gate.toml has no env "{env}".')
    if envs := [env] if env else project.default_envs():
        return envs
    raise GateError("gate.toml has no env that is not optional. Add one, or name one with --env.")


def _shell_lines(context: RunContext) -> Iterator[str]:
    if to_unset := sorted(name for name in os.environ if name.startswith(_TO_UNSET)):
        yield f"unset {shlex.join(to_unset)}"
    region = (
        os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or context.project.home_region
    )
    variables = context.server.environment(ANY_ENV) | {
        "AWS_DEFAULT_REGION": region,
        "AWS_REGION": region,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "PYTHONPATH": suite_process.plugin_variables(context, dict(os.environ))["PYTHONPATH"],
    }
    yield from (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
