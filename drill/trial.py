"""Running the real gate on one broken candidate."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from drill import copies, defects
from drill.defects import Defect
from drill.findings import Finding, Status, judge
from pytest_relgate._protocol import variables
from relgate.config import Project, VenvRole
from relgate.envs import venvs
from relgate.errors import GateError
from relgate.evidence import run_folder
from relgate.report.terminal import echo
from relgate.run import suite_process
from relgate.verdict.model import Verdict

TRAINER = Path("workloads", "train.py")  # in its suite
LOG = "gate.log"


def try_defect(project: Project, defect: Defect, reports: Path) -> Finding:
    """The gate runs in a copy of the project, whose reports/ is `reports`: the real one learns nothing."""
    try:
        reports.mkdir(parents=True)
        with tempfile.TemporaryDirectory(prefix="drill-") as scratch, _envs(project, defect) as home:
            root = Path(scratch, "project")
            copies.copy_project(project, root)
            (root / "reports").symlink_to(reports)
            options = [*_selection(project, defect), *_trainer(project, defect, Path(scratch, "trainer"))]
            code = _run_gate(options, root=root, home=home, log=reports / LOG)
        return judge(defect, _verdict(reports), code)
    except (GateError, OSError) as error:
        return Finding(Status.ERROR, str(error))


@contextlib.contextmanager
def _envs(project: Project, defect: Defect) -> Iterator[Path]:
    """A private folder of envs. It lies among the installed ones, as hard links need one file system."""
    halves = [venvs.locate(project, defect.env, kind) for kind in VenvRole]
    with contextlib.ExitStack() as stack:
        for half in halves:
            stack.enter_context(venvs.in_use(half))
            venvs.install(half, echo)
        home = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="drill-", dir=venvs.home(project)))
        )
        for half in halves:
            if half.role == defect.part:
                copies.break_half(half, home, defect)
            else:
                (home / Path(half.folder).name).symlink_to(half.folder)
        yield home


def _trainer(project: Project, defect: Defect, folder: Path) -> list[str]:
    if defect.part != "trainer":
        return []
    shutil.copytree(project.suite_path(defect.suite) / TRAINER.parent, folder)
    copies.apply(defect, folder)
    return [f"--train-script={folder / TRAINER.name}"]


def _selection(project: Project, defect: Defect) -> list[str]:
    where = [f"--env={defect.env}", f"--region={project.home_region}", "--backend=local"]
    return [defect.suite, *where, "--workers=1", "-k", defects.keyword(project, defect)]


def _run_gate(options: list[str], *, root: Path, home: Path, log: Path) -> int:
    # A CI job's summary is no place for a NO-GO that was asked for.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    with log.open("wb") as output:
        return subprocess.call(
            [sys.executable, "-m", "relgate", "run", *options],
            cwd=root,
            env=inherited | {variables.ENVS_DIR: str(home)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )


def _verdict(reports: Path) -> Verdict:
    try:
        return msgspec.json.decode((reports / run_folder.LATEST / "verdict.json").read_bytes(), type=Verdict)
    except (OSError, msgspec.MsgspecError):
        raise GateError(f"The gate gave no verdict: {suite_process.last_error(reports / LOG)}") from None
