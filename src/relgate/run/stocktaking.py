"""Rewriting inventories from what pytest collects."""

from pathlib import Path

from pytest_relgate.history import History
from pytest_relgate.journal import Journal
from pytest_relgate.records import Collected
from pytest_relgate.settings import Settings
from relgate import files, inventory
from relgate.config import Project
from relgate.errors import GateError, Undecidable
from relgate.plan import facts
from relgate.plan.model import Options
from relgate.run import closing, command, envs, processes, workshop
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
    with workshop.opened(project, (env for own in places.values() for env in own), backend="local") as shop:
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


def _collect(shop: Workshop, suite: str, env: str, say: envs.Say) -> list[Collected]:
    if env in shop.unusable:
        raise Undecidable(shop.unusable[env])
    if env:
        envs.install(shop.sdks[env], say)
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
    return list(history.collected.values())


def _run_collection(shop: Workshop, suite: str, env: str, folder: Path) -> History:
    project, options = shop.project, Options()
    folder.mkdir()
    settings = folder / closing.SETTINGS
    Settings(
        run_id="inventory",
        shard=folder.name,
        suite=suite,
        backend="local",
        journal=str(folder / closing.JOURNAL),
        facts=facts.by_region(project, options, suite, env, regions=project.gate.regions[:1], gpu=False),
        time_limit=project.gate.suites[suite].time_limit,
        values=facts.values(project, options, suite, env),
        runtime=shop.runtimes[env],
        lifeline=str(shop.lifeline),
    ).save(settings)
    environment = shop.environment(env, "")
    words = project.gate.suites[suite].command
    line = (
        command.command_line(settings, words)
        if words
        else processes.pytest_command(shop, suite, settings, "--collect-only", "--numprocesses=0")
    )
    line = processes.in_session(shop, suite, env, line, environment) if env else line
    with processes.running(line, environment=environment, cwd=project.root, log=folder / "log") as process:
        process.wait()
    return History(Journal(folder / closing.JOURNAL)).refresh()
