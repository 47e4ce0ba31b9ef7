"""relgate inventory: rewriting the inventories from what pytest collects, or comparing them with that."""

import dataclasses
from pathlib import Path

from pytest_relgate._protocol.events import CollectedTest
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.shard_config import NO_REGION
from relgate import files
from relgate.config import BackendName, Project, RegionMode, VenvRole
from relgate.envs import installer
from relgate.errors import GateError, Undecidable
from relgate.evidence import run_folder
from relgate.plan import builder, inventory
from relgate.plan.builder import RunOptions
from relgate.plan.model import shard_name
from relgate.report import terminal
from relgate.run import shard_config, suite_process
from relgate.run.context import RunContext, open_context
from relgate.run.supervision import Supervisor
from relgate.text import counted, listed

_MAX_DIFFERENCES = 50
_MARKER_USAGE = {"backends": '"local", "aws" or both', "retries": "a whole number, 0 or more"}


def rewrite(project: Project, suites: list[str], backend: BackendName, *, allow_removed: bool) -> None:
    """Write all of the inventories, or none."""
    found = _collect_all(project, suites, backend)
    if not allow_removed:
        for suite, tests in found.items():
            _refuse_removals(project.inventory_path(suite), tests)
    for suite, tests in found.items():
        inventory.write(project.inventory_path(suite), tests)
        ids = {entry.test for entries in tests.values() for entry in entries}
        terminal.echo(f"{files.shown(project.inventory_path(suite))}: {counted(len(ids), 'test')}")
        _point_out_unknown_arguments(tests)


def check(project: Project, suites: list[str], backend: BackendName) -> int:
    """Print how each inventory differs from what pytest collects, and return the exit code."""
    outdated, has_removals = [], False
    for suite, tests in _collect_all(project, suites, backend).items():
        path = project.inventory_path(suite)
        differences = inventory.differences(inventory.read(path, list(tests)), tests)
        lines = [f"{change}: {test}" for change, names in differences.items() for test in names]
        terminal.echo(f"{files.shown(path)} is {'out of' if lines else 'up to'} date.")
        if lines:
            terminal.echo("  " + listed(lines, separator="\n  ", limit=_MAX_DIFFERENCES))
            outdated.append(suite)
            has_removals = has_removals or bool(differences["removed"])
    if outdated:
        terminal.echo(
            f"Next: relgate inventory {' '.join(outdated)}{' --allow-removed' if has_removals else ''}"
        )
    return 1 if outdated else 0


def _point_out_unknown_arguments(tests: inventory.Inventory) -> None:
    """Such a marker may be the suite's own, so it is not refused."""
    entries = [entry for entries in tests.values() for entry in entries]
    for marker, usage in _MARKER_USAGE.items():
        marked = [entry for entry in entries if entry.is_selected(marker)]
        if names := {entry.test: None for entry in marked if marker != "retries" or entry.retries is None}:
            terminal.echo(
                f"  The marker {marker} takes {usage}. It is only a label on {listed(list(names))}."
            )


def _collect_all(project: Project, suites: list[str], backend: BackendName) -> dict[str, inventory.Inventory]:
    """Return the tests of these suites, or of all. A suite that is a command has to run for it."""
    for suite in suites:
        project.check_suite(suite)
    envs_of = {
        suite: project.gate.suites[suite].envs or [inventory.NO_ENV]
        for suite in suites or project.gate.suites
    }
    all_envs = [env for envs in envs_of.values() for env in envs]
    plan = builder.plan_without_tests(
        project, with_wheels=all_envs if project.gate.candidate.importable else (), backend=backend
    )
    with open_context(project, plan, RunOptions(), all_envs) as context:
        return {
            suite: {env: _collect(context, suite, env) for env in envs} for suite, envs in envs_of.items()
        }


def _refuse_removals(path: Path, tests: inventory.Inventory) -> None:
    try:
        before = inventory.read(path, list(tests))
    except GateError as error:
        raise GateError(f"{error} To write it again from nothing, add --allow-removed.") from None
    if removed := inventory.differences(before, tests)["removed"]:
        raise GateError(
            f"{files.shown(path)} would lose {counted(len(removed), 'test')}: {listed(removed)}. "
            "If that is intended, add --allow-removed."
        )


def _collect(context: RunContext, suite: str, env: str) -> list[CollectedTest]:
    """Collect in each region, since a test's parameters can depend on it."""
    if why := context.why_unusable(suite, env):
        raise Undecidable(why)
    if env:
        installer.install(context.venvs[env, VenvRole.SDK], terminal.echo)
    suite_config = context.project.gate.suites[suite]
    regions = [NO_REGION] if suite_config.regions is RegionMode.NONE else context.project.gate.regions
    if suite_config.command and not any("{region}" in word for word in suite_config.command):
        regions = regions[:1]  # It has to run its tests to list them.
    histories = {region: _run_collection(context, suite, env, region) for region in regions}
    _refuse_problems(suite, list(histories.values()))

    entries: dict[str, CollectedTest] = {}
    regions_of: dict[str, list[str]] = {}
    for region, history in histories.items():
        for entry in _tests_of(context.project, suite, history):
            entries.setdefault(entry.test, entry)
            regions_of.setdefault(entry.test, []).append(region)
    for test, entry in entries.items():
        if regions_of[test] != regions:
            needs = sorted({*entry.needs, f"regions={'|'.join(regions_of[test])}"})
            entries[test] = dataclasses.replace(entry, needs=needs)
    unfinished = [history for history in histories.values() if not (history.finished and history.environment)]
    if unfinished or not entries:
        log = Path([*unfinished, *histories.values()][0].journal.path).with_name(run_folder.LOG)
        raise GateError(
            f"The tests of {suite} could not be listed: no test was collected in {env or 'it'} "
            f"({suite_process.last_error(log)}). Check the suite's path and files."
        )
    return list(entries.values())


def _refuse_problems(suite: str, histories: list[History]) -> None:
    """A module that is skipped only in some regions has its tests in the others."""
    for problem in (problem for history in histories for problem in history.collection_problems.values()):
        if not problem.skipped or all(problem.node in history.collection_problems for history in histories):
            what = "is skipped" if problem.skipped else "gives an error"
            raise GateError(
                f"The tests of {suite} could not be listed: {problem.node} {what} during collection "
                f"({problem.message}). Fix that first."
            )


def _tests_of(project: Project, suite: str, history: History) -> list[CollectedTest]:
    # Tests that the suite's `pytest_args` deselect stay out. Those that addopts or a hook deselects stay in.
    deselected = tuple(shard_config.parse_pytest_args(project.gate.suites[suite].pytest_args).deselect)
    left_out = {
        test
        for test, event in history.deselected.items()
        if event.by_command_line or test.startswith(deselected)
    }
    return [entry for test, entry in history.collected.items() if test not in left_out]


def _run_collection(context: RunContext, suite: str, env: str, region: str) -> History:
    suite_config, name = context.project.gate.suites[suite], shard_name(suite, env, region)
    given = shard_config.parse_pytest_args(suite_config.pytest_args)
    cache = str(context.scratch / "cache" / name)
    config = shard_config.for_single_process(
        context, name, suite, env, region, keyword=given.keyword, markexpr=given.markexpr, cache_dir=cache
    )
    command = suite_process.suite_command(context, config, env, "--collect-only", "--numprocesses=0")
    time_limit = config.time_limit if suite_config.command else None
    journal, log = Journal(config.journal), Path(config.journal).with_name(run_folder.LOG)
    supervisor = Supervisor(journal, context.client, time_limit, is_command=bool(suite_config.command))
    with supervisor, suite_process.running(command, log) as process:
        supervisor.wait_for(process)
    return supervisor.history.refresh()
