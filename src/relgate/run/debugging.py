"""relgate debug: a suite's pytest in the foreground and in one process, with a backend but no evidence."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pytest_relgate._process import bootstrap
from pytest_relgate._protocol.journal import Journal
from relgate.config import Project
from relgate.envs import venvs
from relgate.errors import GateError, Undecidable
from relgate.plan.model import Plan
from relgate.report import terminal
from relgate.run import briefing, closing, planning, preflight, processes, workshop
from relgate.run.assignments import Assignment
from relgate.run.invocation import Halt, Invocation
from relgate.run.request import Request
from relgate.run.rounds import Round
from relgate.run.supervision import Supervisor

# Their value is a path, but not one to collect.
_PATH_OPTIONS = ("--deselect", "--ignore", "--ignore-glob", "--cov", "--junitxml", "--junit-xml", "-c", "-k")


def debug(project: Project, request: Request, arguments: Sequence[str]) -> int:
    """Run pytest with these arguments in the suite's first env and region, and return its exit status."""
    _check(project, request)
    plan = planning.new(project, request)
    planning.check_faults(plan, request)
    suite, env = request.scope, plan.suites[request.scope].envs[0]
    regions = [""] if plan.suites[suite].spread == "none" else plan.regions[:1]
    shard = Assignment("debug", suite, env, regions, required={}, planned={}, failover=False)
    with workshop.opened(project, planning.order(project, plan, request, plan.options, [env])) as shop:
        if why := preflight.before_run(shop, plan, [shard]) or shop.why_unusable(suite, env):
            raise Undecidable(why)
        venvs.install(shop.halves[env, "sdk"], terminal.say)
        folder = shop.scratch / "shards" / shard.name
        folder.mkdir(parents=True)
        invocation = Invocation(
            plan=plan, run_dir=shop.scratch, workshop=shop, selection=request.selection, halt=Halt()
        )
        everything = Round(regions, planned={}, whole_suite=True, check_coverage=True)
        config = briefing.settings(invocation, shard, everything, folder / closing.JOURNAL, {}, processes=0)
        config.save(folder / closing.SETTINGS)

        own = briefing.pytest_arguments(project, config)
        given, names_tests = _resolve_tests(project, suite, arguments)
        line = processes.pytest_command(
            shop,
            suite,
            folder / closing.SETTINGS,
            *own,
            *given,
            "--numprocesses=0",
            debugging=True,
            collect_suite=not names_tests,
        )
        _announce(plan, suite, env, regions[0])
        with Supervisor(Journal(config.journal), time_limit=None) as supervisor:
            status = _run(
                line, _environment(shop, env, regions[0]), processes.workdir(project, suite), supervisor
            )
        for job in supervisor.history.refresh().jobs():
            if not job.ended:
                terminal.say(
                    f"{job.name} in {job.region} may still be running. Run: relgate sweep {plan.run_id}"
                )
        return status


def _check(project: Project, request: Request) -> None:
    project.check_suite(request.scope)
    if project.gate.suites[request.scope].command:
        raise GateError(
            f"The suite {request.scope} is a command, and debug runs pytest. Run the command itself."
        )
    if len(request.selection.envs) > 1 or len(request.selection.regions) > 1:
        raise GateError("debug runs in one env and one region. Give only one --env and one --region.")


def _resolve_tests(project: Project, suite: str, arguments: Sequence[str]) -> tuple[list[str], bool]:
    """Make each test's path one that pytest finds, and return whether any was given.

    A path can be relative to the current folder, or to the suite's root as the reports' test ids are.
    """
    workdir, path = processes.workdir(project, suite), project.suite_path(suite)
    bases = (Path.cwd(), workdir, processes.rootdir(project, suite))
    resolved, names_tests = list(arguments), False
    for position, word in enumerate(arguments):
        file, separator, rest = word.partition("::")
        if not file or word.startswith("-") or (position and arguments[position - 1] in _PATH_OPTIONS):
            continue
        found = next((base / file for base in bases if os.path.exists(base / file)), None)  # noqa: PTH110
        if found and found.resolve().is_relative_to(path):
            resolved[position] = os.path.relpath(found.resolve(), workdir) + separator + rest
            names_tests = True
        names_tests = names_tests or bool(separator) or file.endswith(".py")
    return resolved, names_tests


def _announce(plan: Plan, suite: str, env: str, region: str) -> None:
    terminal.say(f"Debugging {', '.join(filter(None, (suite, env, region)))} on {plan.backend}.")
    if plan.backend == "aws":
        terminal.say(f"If this command is killed, stop its jobs with: relgate sweep {plan.run_id}")


def _environment(shop: workshop.Workshop, env: str, region: str) -> dict[str, str]:
    """Return the variables of a shard in the activated env."""
    venv = Path(shop.halves[env, "sdk"].folder)
    bootstrap.hook_into(venv)
    environment = shop.environment(env, region)
    activated = {"VIRTUAL_ENV": str(venv), "PATH": os.pathsep.join([str(venv / "bin"), environment["PATH"]])}
    return environment | activated | processes.plugin_variables(shop, environment)


def _run(line: list[str], environment: dict[str, str], workdir: Path, supervisor: Supervisor) -> int:
    """A terminal sends Ctrl-C to pytest itself. Without one this passes it on, so it arrives once."""
    in_terminal = os.isatty(0)
    signal.signal(signal.SIGINT, lambda *_: None)  # pytest would inherit it if the signal were ignored.
    with subprocess.Popen(line, env=environment, cwd=workdir, start_new_session=not in_terminal) as process:
        if not in_terminal:
            signal.signal(signal.SIGINT, lambda number, _: processes.signal_group(process, number))
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: process.terminate())
        supervisor.wait_for(process)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
