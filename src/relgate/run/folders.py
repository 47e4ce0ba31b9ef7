"""A run's folder under reports/."""

import contextlib
import fcntl
import secrets
from collections.abc import Iterator
from pathlib import Path

from relgate import config, files
from relgate.errors import GateError, Undecidable
from relgate.plan import model
from relgate.plan.model import Plan

LATEST = "latest"
PLAN = "plan.json"


def reports_here() -> Path:
    """The reports folder of the project around the current folder, even if its gate.toml is broken."""
    return (config.find_root(Path.cwd()) or Path.cwd()) / "reports"


def open_run(reports: Path, plan: Plan, *, frozen_in: Path | None = None) -> Path:
    """Make or reopen the plan's folder, and point `latest` to it."""
    run_dir = reports / plan.run_id
    if not (run_dir / PLAN).exists():
        if frozen_in:
            files.write(run_dir / PLAN, frozen_in.read_bytes())
        else:
            model.save(plan, run_dir / PLAN)
    link, draft = reports / LATEST, reports / f".{LATEST}.{secrets.token_hex(4)}"
    try:
        if link.is_dir() and not link.is_symlink():  # a copy of reports/ turned the link into a folder
            link.rename(reports / f"{LATEST}-{secrets.token_hex(4)}")
        draft.symlink_to(plan.run_id)
        draft.replace(link)
    except OSError as error:
        raise files.unwritable(link, error) from error
    return run_dir


def find_run(given: Path | None, reports: Path) -> tuple[Path, Plan]:
    """The folder to judge, and its plan. CI artifacts may lie in it side by side, each with the plan."""
    folder = given or (reports / LATEST if (reports / LATEST).exists() else reports)
    if not folder.is_dir():
        remedy = "Name a run's folder." if given else "Start one with: nox -s release"
        raise GateError(f"There is no run in {files.shown(folder)}. {remedy}")
    folder = folder.resolve()
    if (folder / PLAN).exists():
        return folder, model.load(folder / PLAN)
    found = {path: model.load(path) for path in sorted(folder.rglob(PLAN))}
    plans = {plan.hash: plan for plan in found.values()}
    if not plans:
        raise Undecidable(
            f"{files.shown(folder)} holds no {PLAN}, so nothing says what was required. "
            "Fetch the plan, or start a new run."
        )
    if len(plans) > 1:
        runs = ", ".join(sorted(plan.run_id for plan in plans.values())[-5:])
        raise GateError(f"{files.shown(folder)} holds several runs ({runs}). Name the folder of one.")
    _, plan = plans.popitem()
    merged = folder / plan.run_id
    return merged if list(found) == [merged / PLAN] else folder, plan


@contextlib.contextmanager
def lifeline(path: Path) -> Iterator[None]:
    """Hold a lock that shows this driver to be alive."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
