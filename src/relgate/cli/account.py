"""relgate doctor and relgate sweep."""

from typing import Any

import click

from relgate.cli import options
from relgate.errors import Undecidable


@click.command()
@options.shared
def doctor(**given: Any) -> int:
    """Say what a release lacks on this machine and, with --backend aws, in the account."""
    from relgate import config
    from relgate.report import terminal
    from relgate.run import planning, preflight

    project = config.load()
    plan = planning.new(project, options.request("release", given))
    findings = preflight.everything(project, plan)
    for finding in findings:
        terminal.say(f"{'Problem' if finding.blocks else 'Warning'}: {finding.text}")
    if not findings:
        terminal.say(f"Nothing is missing for a release on {plan.backend}.")
    return Undecidable.exit_code if any(finding.blocks for finding in findings) else 0


@click.command()
@click.argument("run_id", required=False)
@click.option("--shard", metavar="NAME", help="Only the jobs of this CI job, by its name in the matrix.")
@click.option(
    "--region",
    "regions",
    multiple=True,
    metavar="R[,R]",
    help="Look here; by default in the run's or gate.toml's regions.",
)
def sweep(run_id: str | None, shard: str | None, regions: tuple[str, ...]) -> int:
    """Stop what a killed run, by default the latest, left running. Nothing else is touched."""
    from relgate.report import terminal
    from relgate.run import sweeping

    problems = sweeping.sweep(run_id, shard=shard, regions=options.split(regions), say=terminal.say)
    terminal.say("\n".join(problems) or "None of the run's jobs is running.")
    return Undecidable.exit_code if problems else 0
