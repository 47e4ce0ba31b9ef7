"""Rewriting inventories from what pytest collects."""

import argparse
from pathlib import Path

from pytest_relgate._protocol.events import CollectedTest
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate import files, inventory
from relgate.config import Project
from relgate.errors import GateError, Undecidable
from relgate.plan import facts
from relgate.plan.model import Options
from relgate.run import briefing, closing, command, envs, processes, workshop
from relgate.run.workshop import Workshop
from relgate.verdict import reasons


def rewrite(project: Project, suites: list[str], *, allow_removed: bool, say: envs.Say) -> None:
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
    for suite, listed in found.items() if not allow_removed else ():
        _refuse_removals(project, suite, listed)
    for suite, listed in found.items():
        inventory.write(project.inventory_path(suite), listed)
        tests = {entry.test for entries in listed.values() for entry in entries}
        say(f"{files.shown(project.inventory_path(suite))}: {reasons.counted(len(tests), 'test')}")


def _refuse_removals(project: Project, suite: str, listed: inventory.Inventory) -> None:
    path = project.inventory_path(suite)
    kept = {(env, entry.test) for env, entries in listed.items() for entry in entries}
    try:
        before = inventory.read(path, list(listed))
    except GateError as error:
        raise GateError(f"{error} To write it anew, add --allow-removed.") from None
    if gone := [
        f"{entry.test} [{env}]"
        for env, entries in before.items()
        for entry in entries
        if (env, entry.test) not in kept
    ]:
        raise GateError(
            f"{files.shown(path)} would lose {reasons.counted(len(gone), 'test')}: {reasons.listed(gone)}. "
            "If that is meant, add --allow-removed."
        )


def _collect(shop: Workshop, suite: str, env: str, say: envs.Say) -> list[CollectedTest]:
    if env in shop.unusable:
        raise Undecidable(shop.unusable[env])
    if env:
        envs.install(shop.halves[env, "sdk"], say)
    folder = shop.scratch / f"{suite}.{env}"
    history = _run_collection(shop, suite, env, folder)
    subject = f"The inventory of {suite} was not written"
    for each in history.not_collected.values():
        what = "is skipped" if each.skipped else "gives an error"
        raise GateError(f"{subject}: {each.node} {what} during collection ({each.message}). Mend that first.")
    if not history.finished or not history.collected:
        raise GateError(
            f"{subject}: no test was collected in {env or 'it'} "
            f"({processes.last_words(folder / 'log')}). Check the suite's path and files."
        )
    deselected = tuple(_narrowing(shop.project.gate.suites[suite].pytest_args).deselect)
    left_out = {
        test
        for test, dropped in history.dropped.items()
        if dropped.by_command_line or test.startswith(deselected)
    }
    return [entry for test, entry in history.collected.items() if test not in left_out]


def _narrowing(pytest_args: list[str]) -> argparse.Namespace:
    """What a suite's own arguments leave out is no part of it. What addopts or a hook drops still is."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-k", dest="keyword", default="", nargs="?", const="")
    parser.add_argument("-m", dest="markexpr", default="", nargs="?", const="")
    parser.add_argument("--deselect", action="append", default=[])
    return parser.parse_known_args(pytest_args)[0]


def _run_collection(shop: Workshop, suite: str, env: str, folder: Path) -> History:
    project, options = shop.project, Options()
    folder.mkdir()
    settings = folder / closing.SETTINGS
    own = project.gate.suites[suite]
    narrowing = _narrowing(own.pytest_args)
    brief = ShardConfig(
        run_id="inventory",
        shard=folder.name,
        suite=suite,
        backend="local",
        journal=str(folder / closing.JOURNAL),
        facts=facts.by_region(project, options, suite, env, regions=project.gate.regions[:1], gpu=False),
        time_limit=own.time_limit,
        values=facts.values(project, options, suite, env),
        runtime=shop.runtimes[env],
        lifeline=str(shop.lifeline),
        keyword=narrowing.keyword,
        markexpr=narrowing.markexpr,
    )
    brief.save(settings)
    arguments = briefing.pytest_arguments(project, brief)
    environment = shop.environment(env, "")
    words = own.command
    line = (
        command.command_line(settings, words)
        if words
        else processes.pytest_command(shop, suite, settings, *arguments, "--collect-only", "--numprocesses=0")
    )
    line = processes.in_session(shop, suite, env, line, environment) if env else line
    with processes.running(
        line, environment=environment, cwd=processes.workdir(project, suite), log=folder / "log"
    ) as process:
        process.wait()
    return History(Journal(folder / closing.JOURNAL)).refresh()
