"""relgate verdict and relgate verify."""

from pathlib import Path

import click

from relgate.cli import options
from relgate.errors import GateError


@click.command()
@click.argument("paths", nargs=-1, metavar="[RUN_DIR | PATH...]")
@click.option(
    "--junit", is_flag=True, help="Judge any tool's JUnit: each PATH is a file, a folder or a glob."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the reports here; needed with --junit.",
)
@click.option("--waivers", type=click.Path(dir_okay=False, path_type=Path), help="Use these waivers.")
@click.option(
    "--allow-skip", "skips", multiple=True, metavar="PATTERN=REASON", help="With --junit: allow these skips."
)
@click.option(
    "--expect", type=click.IntRange(min=1), metavar="N", help="With --junit: how many files there must be."
)
def verdict(
    paths: tuple[str, ...],
    junit: bool,
    out: Path | None,
    waivers: Path | None,
    skips: tuple[str, ...],
    expect: int | None,
) -> int:
    """Judge a run, by default the latest, from its files alone."""
    from relgate import config
    from relgate.report import publishing
    from relgate.run import folders, judging
    from relgate.verdict import evidence

    if junit:
        from relgate.verdict import loose

        if not paths or not out:
            raise GateError(
                "--junit needs the files and a folder for the reports: "
                "relgate verdict --junit PATH... --out DIR"
            )
        allowed = dict(_allowed_skip(text) for text in skips)
        judged = loose.decide(
            paths,
            out=out,
            expect=expect,
            allow_skips=allowed,
            waivers=config.find_waivers(waivers),
            today=judging.today(),
        )
        publishing.publish(judged, out)
    else:
        if len(paths) > 1 or skips or expect:
            raise GateError(
                "Several paths, --allow-skip and --expect are for --junit. A run's plan holds its own policy."
            )
        given = Path(paths[0]) if paths else None
        folder = given or folders.reports_here() / folders.LATEST
        if not out and (folder / evidence.SHARDS).is_dir():  # its plan may turn out to be unreadable
            publishing.withdraw(folder)
        run_dir, plan = folders.find_run(given, folders.reports_here())
        judged = judging.judge(run_dir, plan, config.find_waivers(waivers, Path.cwd(), run_dir))
        publishing.publish(judged, out or run_dir, run_dir=run_dir)
    return judged.decision.exit_code


@click.command()
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.option(
    "--wheel", "--sdk", "wheels", multiple=True, metavar="WHEEL", help="A wheel that is to be published."
)
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="IMAGE",
    help="An image that is to be published, by digest or tag.",
)
@click.option("--commit", metavar="SHA", help="The commit that is to be published.")
@click.option(
    "--backend",
    type=click.Choice(["aws", "local"]),
    default="aws",
    help="With local, accept a run that was not on AWS.",
)
@click.option("--waivers", type=click.Path(dir_okay=False, path_type=Path), help="Use these waivers.")
def verify(
    run_dir: Path,
    wheels: tuple[str, ...],
    images: tuple[str, ...],
    commit: str | None,
    backend: str,
    waivers: Path | None,
) -> int:
    """Exit 0 only if the run, judged again today, is a GO on AWS for exactly these things."""
    from relgate import config
    from relgate.report import terminal
    from relgate.run import folders, judging, verifying

    run_dir, plan = folders.find_run(run_dir, folders.reports_here())
    judged = judging.judge(run_dir, plan, config.find_waivers(waivers, Path.cwd(), run_dir))

    def bare(text: str) -> str:
        """A run's own ENV=WHEEL and ENV=IMAGE are understood too."""
        env, _, rest = text.partition("=")
        return rest if env in plan.envs else text

    paths = [Path(bare(each)) for each in wheels]
    found = list(
        verifying.objections(
            judged, backend=backend, wheels=paths, images=list(map(bare, images)), commit=commit
        )
    )
    if found:
        terminal.say("\n  ".join(["NOT VERIFIED", *found]))
        return judged.decision.exit_code or 1
    things = ", ".join([f"commit {judged.candidate.commit[:12]}", *wheels, *images])
    terminal.say(
        f"VERIFIED: run {judged.run_id} is a GO on "
        f"{'AWS' if judged.real_aws else 'a local backend'} for {things}."
    )
    return 0


def _allowed_skip(text: str) -> tuple[str, str]:
    pattern, reason = options.pair("--allow-skip", "PATTERN=REASON", text)
    if not reason.strip():
        raise GateError(f'--allow-skip: "{pattern}" has no reason. Give one after the "=".')
    return pattern, reason
