"""relgate init, lock and inventory."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(path_type=Path))
@click.option(
    "--from",
    "source",
    metavar="URL",
    help="Where CI gets relgate; by default where this one came from.",
)
def init(folder: Path, source: str | None) -> None:
    """Write a small working gate. Nothing is overwritten."""
    from relgate import scaffold

    for line in scaffold.write(folder, source):
        click.echo(line)


@click.command()
@click.argument("envs", nargs=-1, metavar="[ENV]...")
@click.option("--upgrade", is_flag=True, help="Move what the .in files do not pin to its newest version.")
def lock(envs: tuple[str, ...], upgrade: bool) -> None:
    """Compile envs/*/*.in to hashed locks."""
    from relgate import config
    from relgate.envs import lockfiles

    for line in lockfiles.compile_all(config.load(), list(envs), upgrade=upgrade):
        click.echo(line)


@click.command()
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option("--allow-removed", is_flag=True, help="Let tests leave the inventory.")
def inventory(suites: tuple[str, ...], allow_removed: bool) -> None:
    """Rewrite suites/*/inventory.txt from what pytest collects."""
    from relgate import config
    from relgate.run import stocktaking

    stocktaking.rewrite(config.load(), list(suites), allow_removed=allow_removed, say=click.echo)
