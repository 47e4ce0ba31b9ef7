"""Rewriting inventories from what pytest collects."""

import dataclasses
from pathlib import Path

from pytest_relgate._protocol.events import CollectedTest
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.shard_config import NO_REGION, ShardConfig
from relgate import files, inventory
from relgate.config import Project
from relgate.envs import venvs
from relgate.errors import GateError, Undecidable
from relgate.plan import facts
from relgate.plan.model import Options
from relgate.run import briefing, closing, command, processes, workshop
from relgate.run.supervision import Supervisor
from relgate.run.workshop import Workshop
from relgate.text import counted, listed
    counted,
)


def rewrite(project: Project, suites: list[str], *, allow_removed: bool, say: venvs.Log) -> None:
    """Write all of the inventories, or none. A suite that is a command has to run for it."""
    for suite in suites:
        project.check_suite(suite)
    places = {
        suite: project.gate.suites[suite].envs or [inventory.NO_ENV]
        for suite in suites or project.gate.suites
    }
    with workshop.opened(
        project, workshop.Order(envs=[env for own in places.values() for env in own])
    ) as shop:
        found = {
            suite: {env: _collect(shop, suite, env, say) for env in own} for suite, own in places.items()
        }
    for suite, found_tests in found.items() if not allow_removed else ():
        _refuse_removals(project, suite, found_tests)
    for suite, found_tests in found.items():
        inventory.write(project.inventory_path(suite), found_tests)
        tests = {entry.test for entries in found_tests.values() for entry in entries}
        say(f"{files.shown(project.inventory_path(suite))}: {counted(len(tests), 'test')}")


def _refuse_removals(project: Project, suite: str, found_tests: inventory.Inventory) -> None:
    path = project.inventory_path(suite)
    kept = {(env, entry.test) for env, entries in found_tests.items() for entry in entries}
    try:
        before = inventory.read(path, list(found_tests))
    except GateError as error:
        raise GateError(f"{error} To write it anew, add --allow-removed.") from None
    if gone := [
        f"{entry.test} [{env}]"
        for env, entries in before.items()
        for entry in entries
        if (env, entry.test) not in kept
    ]:
        raise GateError(
            f"{files.shown(path)} would lose {counted(len(gone), 'test')}: {listed(gone)}. "
            "If that is meant, add --allow-removed."
        )


def _collect(shop: Workshop, suite: str, env: str, say: venvs.Log) -> list[CollectedTest]:
    """Collect in each region, since a test's parameters can depend on it."""
    if why := shop.why_unusable(suite, env):
        raise Undecidable(why)
    if env:
        venvs.install(shop.halves[env, "sdk"], say)
    own = shop.project.gate.suites[suite]
    regions = [NO_REGION] if own.regions == "none" else shop.project.gate.regions
    if own.command and not any("{region}" in word for word in own.command):
        regions = regions[:1]  # It has to run its tests to list them.
    histories = {region: _run_collection(shop, suite, env, region) for region in regions}
    _refuse_problems(suite, list(histories.values()))
    by_region = {region: _tests_of(shop.project, suite, history) for region, history in histories.items()}
    entries = {entry.test: entry for region in reversed(regions) for entry in by_region[region]}
    found_in = {region: {entry.test for entry in found} for region, found in by_region.items()}
    for test, entry in entries.items():
        where = [region for region in regions if test in found_in[region]]
        if where != regions:
            needs = sorted({*entry.needs, f"regions={'|'.join(where)}"})
            entries[test] = dataclasses.replace(entry, needs=needs)
    broken = [
        region for region, history in histories.items() if not (history.finished and history.environment)
    ]
    if broken or not entries:
        raise GateError(
            f"The inventory of {suite} was not written: no test was collected in {env or 'it'} "
            f"({processes.last_words(_folder(shop, suite, env, (broken or regions)[0]) / 'log')}). "
            "Check the suite's path and files."
        )
    return list(entries.values())


def _folder(shop: Workshop, suite: str, env: str, region: str) -> Path:
    return shop.scratch / f"{suite}.{env}.{region}"


def _refuse_problems(suite: str, histories: list[History]) -> None:
    """A module that is skipped only in some regions has its tests in the others."""
    for problem in (problem for history in histories for problem in history.collection_problems.values()):
        if not problem.skipped or all(problem.node in history.collection_problems for history in histories):
            what = "is skipped" if problem.skipped else "gives an error"
            raise GateError(
                f"The inventory of {suite} was not written: {problem.node} {what} during collection "
                f"({problem.message}). Fix that first."
            )


def _tests_of(project: Project, suite: str, history: History) -> list[CollectedTest]:
    # What a suite's own arguments leave out is no part of it. What addopts or a hook drops still is.
    deselected = tuple(briefing.own_options(project.gate.suites[suite].pytest_args).deselect)
    left_out = {
        test
        for test, dropped in history.deselected.items()
        if dropped.by_command_line or test.startswith(deselected)
    }
    return [entry for test, entry in history.collected.items() if test not in left_out]


def _run_collection(shop: Workshop, suite: str, env: str, region: str) -> History:
    project, options, folder = shop.project, Options(), _folder(shop, suite, env, region)
    folder.mkdir()
    settings = folder / closing.SETTINGS
    own = project.gate.suites[suite]
    narrowing = briefing.own_options(own.pytest_args)
    brief = ShardConfig(
        run_id="inventory",
        shard=folder.name,
        suite=suite,
        backend="local",
        journal=str(folder / closing.JOURNAL),
        regions=facts.by_region(project, options, suite, env, regions=[region], gpu=False),
        time_limit=own.time_limit,
        values=facts.values(project, options, suite, env),
        runtime=shop.runtimes[env],
        loopback_only=True,
        cache_dir=str(folder / "cache"),
        shared=str(shop.scratch),
        driver_lock=str(shop.lifeline),
        keyword=narrowing.keyword,
        markexpr=narrowing.markexpr,
    )
    brief.save(settings)
    arguments = briefing.pytest_arguments(project, brief)
    environment = shop.environment(env, region)
    words = own.command
    line = (
        command.command_line(settings, words)
        if words
        else processes.pytest_command(shop, suite, settings, *arguments, "--collect-only", "--numprocesses=0")
    )
    line = processes.in_session(shop, suite, env, line, environment) if env else line
    workdir = processes.workdir(project, suite)
    with (
        Supervisor(Journal(brief.journal), time_limit=None) as supervisor,
        processes.running(line, environment=environment, cwd=workdir, log=folder / "log") as process,
    ):
        supervisor.wait_for(process)
    return supervisor.history.refresh()
