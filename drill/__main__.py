"""The drill's command line."""

import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import click

from drill import defects, tables, trial
from drill.defects import Defect
from drill.findings import Finding, Status
from relgate import config
from relgate.config import Project
from relgate.errors import GateError, Undecidable
from relgate.report.terminal import echo
from relgate.text import terminal_safe


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", nargs=-1)
@click.option("--list", "listing", is_flag=True, help="Print the defects as a Markdown table, and run none.")
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    default=2,
    metavar="N",
    help="How many defects to try at once; 2 by default.",
)
def drill(names: tuple[str, ...], listing: bool, workers: int) -> None:
    """Run the gate on a broken candidate, once for each defect in drill/defects.toml or in NAMES.

    Exit codes: 0 every defect was caught, 1 one was not, 2 bad usage or data, 3 interrupted.
    """
    try:
        project = config.load()
        chosen = defects.load(project, names)
        if listing:
            echo("\n".join(tables.markdown(chosen)))
            return
        reports = project.reports / f"drill-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        findings = _try_all(project, chosen, reports, workers)
    except GateError as error:
        print(terminal_safe(f"drill: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
    echo("\n".join(["", *tables.results(chosen, findings, reports)]))
    sys.exit(int(any(finding.status is not Status.CAUGHT for finding in findings.values())))


def _try_all(project: Project, chosen: dict[str, Defect], reports: Path, workers: int) -> dict[str, Finding]:
    def try_one(name: str) -> Finding:
        started = time.monotonic()
        finding = trial.try_defect(project, chosen[name], reports / name)
        echo(f"{finding.status:6} {name} ({time.monotonic() - started:.0f} s): {finding.reason[:120]}")
        return finding

    echo(f"Defects to try: {len(chosen)}. The gate must block each.")
    pool = ThreadPoolExecutor(workers)
    try:
        return dict(zip(chosen, pool.map(try_one, chosen), strict=True))
    except KeyboardInterrupt:
        raise Undecidable("Interrupted, so nothing is proved. Run it again.") from None
    finally:
        pool.shutdown(cancel_futures=True)  # The gates also got the Ctrl-C, and are stopping their jobs.


if __name__ == "__main__":
    drill(prog_name="nox -s drill --")
