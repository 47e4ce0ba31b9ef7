"""relgate verdict."""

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
    from relgate.report import publishing
    from relgate.run import folders, judging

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
            waivers=judging.find_waivers(waivers),
            today=judging.today(),
        )
    else:
        if len(paths) > 1 or skips or expect:
            raise GateError(
                "Several paths, --allow-skip and --expect are for --junit. A run's plan holds its own policy."
            )
        run_dir, plan = folders.find_run(Path(paths[0]) if paths else None, folders.reports_here())
        judged = judging.judge(run_dir, plan, judging.find_waivers(waivers, Path.cwd(), run_dir))
        out = out or run_dir
    publishing.publish(judged, out)
    return judged.decision.exit_code


def _allowed_skip(text: str) -> tuple[str, str]:
    pattern, reason = options.pair("--allow-skip", "PATTERN=REASON", text)
    if not reason.strip():
        raise GateError(f'--allow-skip: "{pattern}" has no reason. Give one after the "=".')
    return pattern, reason
