"""relgate run and relgate plan."""

from pathlib import Path
from typing import Any

import click

from relgate.cli import options
from relgate.errors import Undecidable

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("suite", default="release")
@options.shared
@click.option("--resume", is_flag=True, help="Run what the latest run has not passed, under the same plan.")
@click.option("--plan", "plan_file", type=_FILE, help="Run under this frozen plan, as a CI job does.")
@click.option(
    "--fault", "faults", multiple=True, metavar="FAULT", help="Rehearse: have the local backend misbehave so."
)
@click.option("--faults", "faults_file", type=_FILE, help="As --fault, from a file.")
def run(suite: str, **given: Any) -> int:
    """Run the whole release, or one SUITE, and judge it."""
    from relgate import config
    from relgate.run import gate

    return gate.run(config.load(), options.request(suite, given)).decision.exit_code


@click.command()
@click.argument("suite")
@click.argument("pytest_args", nargs=-1, metavar="[-- PYTEST_ARGS]")
@options.shared
@click.option(
    "--fault", "faults", multiple=True, metavar="FAULT", help="Rehearse: have the local backend misbehave so."
)
def debug(suite: str, pytest_args: tuple[str, ...], **given: Any) -> int:
    """Run SUITE's pytest in the foreground, where --pdb, -x, -s and node ids work.

    It uses the suite's first env and region unless you name another, and leaves no evidence.
    The exit code is pytest's.
    """
    from relgate import config
    from relgate.run import debugging

    return debugging.debug(config.load(), options.request(suite, given), pytest_args)


@click.command()
@options.shared
@click.option("--out", type=_FILE, help="Freeze the plan in this file.")
@click.option("--matrix", "as_matrix", is_flag=True, help="Print the plan's CI jobs as JSON.")
@click.option("--plan", "plan_file", type=_FILE, help="Show this frozen plan, and make no new one.")
def plan(out: Path | None, as_matrix: bool, **given: Any) -> None:
    """Show what a release would run. This needs no env."""
    import msgspec

    from relgate import config
    from relgate.plan import matrix, model
    from relgate.report import plan_listing, terminal
    from relgate.run import estimates, folders, planning

    request = options.request(model.RELEASE, given)
    if request.plan_file:
        frozen = model.load(request.plan_file)
    else:
        frozen = planning.new(config.load(), request, less=[out] if out else [])
    if frozen.obstacles:
        raise Undecidable(" ".join(frozen.obstacles))
    if out:
        model.save(frozen, out)
    jobs = matrix.jobs(frozen, request.selection)
    if as_matrix:
        print(msgspec.json.encode({"include": jobs}).decode())
    else:
        terminal.say(
            "\n".join(
                plan_listing.lines(frozen, jobs, *estimates.instance_hours(folders.reports_here(), frozen))
            )
        )
