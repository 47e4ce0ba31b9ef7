"""relgate debug: a suite's pytest in the foreground and in one process, with a backend but no evidence."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.shard_config import NO_REGION
from relgate.config import Project, VenvRole
from relgate.envs import installer
from relgate.errors import GateError, Undecidable
from relgate.plan import builder
from relgate.plan.builder import RunOptions
from relgate.report import terminal
from relgate.run import preflight, shard_config, suite_process
from relgate.run.context import RunContext, open_context
from relgate.run.supervision import Supervisor

# The word after one of these is its value, and not a test to collect.
_TAKE_A_VALUE = ("--deselect", "--ignore", "--ignore-glob", "--cov", "--junitxml", "--junit-xml", "-c", "-k")


def debug(project: Project, options: RunOptions, arguments: Sequence[str]) -> int:
    """Run pytest with these arguments in the suite's first env and region, and return its exit status."""
    _check(project, options)
    plan = builder.new_plan(project, options)
    suite, env = options.scope, plan.suites[options.scope].envs[0]
    with open_context(project, plan, options, [env]) as context:
        if why := preflight.before_run(context, [(suite, env)]) or context.why_unusable(suite, env):
            raise Undecidable(why)
        installer.install(context.venvs[env, VenvRole.SDK], terminal.echo)
        region = next(iter(plan.regions), NO_REGION)
        config = shard_config.for_single_process(context, "debug", suite, env, region)

        given, names_tests = _resolve_tests(project, suite, arguments)
        paths = [] if names_tests else [os.path.relpath(project.suite_path(suite), project.workdir(suite))]
        command = [*suite_process.pytest_command(context, config, *paths), *given, "--numprocesses=0"]
        terminal.echo(
            f"Debugging {', '.join(filter(None, (suite, env, config.first_region)))} on {plan.backend}."
        )
        if not context.backend.runs_jobs_here:
            terminal.echo(f"If this command is killed, stop its jobs with: relgate sweep {plan.run_id}")
        terminal.echo(f"Until pytest ends, the logs of local jobs are in {context.server.folder / 'jobs'}")
        environment = _environment(context, env, config.first_region)
        with Supervisor(Journal(config.journal), context.client, time_limit=None) as supervisor:
            status = _run(command, environment, project.workdir(suite), supervisor)
        for job in supervisor.history.refresh().jobs():
            if job.script_error:
                terminal.echo(f"The script of the job {job.name} failed: {job.script_error}")
            if not job.ended:
                terminal.echo(
                    f"{job.name} in {job.region} may still be running. Run: relgate sweep {plan.run_id}"
                )
        return status


def _check(project: Project, options: RunOptions) -> None:
    project.check_suite(options.scope)
    if project.gate.suites[options.scope].command:
        raise GateError(
            f"The suite {options.scope} is a command, and debug runs pytest. Run the command itself."
        )
    if len(options.selection.envs) > 1 or len(options.selection.regions) > 1:
        raise GateError("debug runs in one env and one region. Give only one --env and one --region.")


def _resolve_tests(project: Project, suite: str, arguments: Sequence[str]) -> tuple[list[str], bool]:
    """Make each test's path one that pytest finds, and return whether any was given.

    A path can be relative to the current folder, or to the suite's root as the reports' test ids are.
    """
    workdir, path = project.workdir(suite), project.suite_path(suite)
    bases = (Path.cwd(), workdir, suite_process.rootdir(project, suite))
    resolved, names_tests = list(arguments), False
    for position, word in enumerate(arguments):
        file, separator, rest = word.partition("::")
        if not file or word.startswith("-") or (position and arguments[position - 1] in _TAKE_A_VALUE):
            continue
        found = next((base / file for base in bases if os.path.exists(base / file)), None)  # noqa: PTH110
        if found and found.resolve().is_relative_to(path):
            resolved[position] = os.path.relpath(found.resolve(), workdir) + separator + rest
            names_tests = True
        names_tests = names_tests or bool(separator) or file.endswith(".py")
    return resolved, names_tests


def _environment(context: RunContext, env: str, region: str) -> dict[str, str]:
    """Return the variables of a shard in the activated env."""
    venv = Path(context.venvs[env, VenvRole.SDK].folder)
    environment = context.environment(env, region)
    activated = {"VIRTUAL_ENV": str(venv), "PATH": os.pathsep.join([str(venv / "bin"), environment["PATH"]])}
    return environment | activated | suite_process.plugin_variables(context, environment)


def _run(command: list[str], environment: dict[str, str], workdir: Path, supervisor: Supervisor) -> int:
    """A terminal sends Ctrl-C to pytest itself. Without one this passes it on, so it arrives once."""
    in_terminal = os.isatty(0)
    signal.signal(signal.SIGINT, lambda *_: None)  # pytest would inherit it if the signal were ignored.
    with subprocess.Popen(
        command, env=environment, cwd=workdir, start_new_session=not in_terminal
    ) as process:
        if not in_terminal:
            signal.signal(signal.SIGINT, lambda number, _: suite_process.signal_group(process, number))
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: process.terminate())
        supervisor.wait_for(process)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
