"""relgate serve."""

from pathlib import Path

import click


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default a free one.")
@click.option(
    "--env", default="", metavar="E", help="Run every job in this env, not in the one that fits it."
)
@click.option("--fault", "faults", multiple=True, metavar="FAULT", help="Misbehave so.")
@click.option(
    "--faults",
    "faults_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="As --fault, from a file.",
)
def serve(port: int, env: str, faults: tuple[str, ...], faults_file: Path | None) -> None:
    """Run the local backend alone, and print the variables that lead to it."""
    from relgate import config
    from relgate.run import standalone

    standalone.serve(config.load(), env=env, port=port, faults=faults, faults_file=faults_file)
