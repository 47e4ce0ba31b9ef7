"""relgate lock and relgate inventory."""

import click


@click.command()
@click.argument("envs", nargs=-1, metavar="[ENV]...")
@click.option("--upgrade", is_flag=True, help="Move what the .in files do not pin to its newest version.")
def lock(envs: tuple[str, ...], upgrade: bool) -> None:
    """Compile envs/*/*.in to hashed locks."""
    from relgate import config
    from relgate.run import locking

    locking.lock(config.load(), list(envs), upgrade=upgrade, say=click.echo)


@click.command()
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option("--allow-removed", is_flag=True, help="Let tests leave the inventory.")
def inventory(suites: tuple[str, ...], allow_removed: bool) -> None:
    """Rewrite suites/*/inventory.txt from what pytest collects."""
    from relgate import config
    from relgate.run import stocktaking

    stocktaking.rewrite(config.load(), list(suites), allow_removed=allow_removed, say=click.echo)
