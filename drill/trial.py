"""Runs the real gate on one broken candidate."""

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
from drill.defects import Defect, Form
from drill.findings import Finding, Status, judge
from pytest_relgate._protocol import variables
from relgate.config import Project, VenvRole
from relgate.envs import installer, venvs
from relgate.errors import GateError
from relgate.evidence import run_folder
from relgate.report.terminal import echo
from relgate.run import suite_process
from relgate.verdict.model import Verdict

TRAINER = Path("workloads", "train.py")  # Relative to its suite's folder.
LOG = "gate.log"


def try_defect(project: Project, defect: Defect, reports: Path) -> Finding:
    """Run the gate on a copy of the project that has the defect, and return whether it was caught.

    The copy writes to `reports`, so the real project's latest run and duration estimates do not change.
    """
    try:
        reports.mkdir(parents=True)
        with tempfile.TemporaryDirectory(prefix="drill-") as scratch, _envs(project, defect) as home:
            root = Path(scratch, "project")
            copies.copy_project(project, root)
            (root / "reports").symlink_to(reports)
            options = [
                *(_baseline(project, defect, root) if defect.silent else _selection(project, defect)),
                *_break_trainer(project, defect, Path(scratch, "trainer")),
                *_break_wheel(project, defect, Path(scratch)),
            ]
            if defect.form is Form.STALE_LOCK:
                copies.apply(defect, root / "envs" / defect.env)
            overrides = {variables.ENVS_DIR: str(home)}
            if defect.form is Form.SHADOWED_WHEEL:
                overrides["PYTHONPATH"] = str(_sound_copy(project, defect, Path(scratch, "shadow")))
            code = _run_gate(options, overrides, root=root, log=reports / LOG)
        return judge(defect, _verdict(reports), code)
    except (GateError, OSError) as error:
        return Finding(Status.ERROR, str(error))


@contextlib.contextmanager
def _envs(project: Project, defect: Defect) -> Iterator[Path]:
    """Yield a temporary folder with the env's two venvs. A venv with the defect is a broken copy.

    The folder is next to the installed venvs, because hard links cannot cross file systems.
    """
    env_venvs = [venvs.locate(project, defect.env, role) for role in VenvRole]
    with contextlib.ExitStack() as stack:
        for venv in env_venvs:
            stack.enter_context(venvs.in_use(venv))
            installer.install(venv, echo)
        home = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="drill-", dir=venvs.home(project)))
        )
        for venv in env_venvs:
            if venv.role == defect.part and defect.form is Form.INSTALLED:
                copies.break_venv(venv, home, defect)
            else:
                (home / Path(venv.folder).name).symlink_to(venv.folder)
        yield home


def _break_trainer(project: Project, defect: Defect, folder: Path) -> list[str]:
    """Apply a trainer's defect to a copy in `folder`, and return the option that selects that copy."""
    if defect.part != "trainer":
        return []
    shutil.copytree(project.suite_path(defect.suite) / TRAINER.parent, folder)
    copies.apply(defect, folder)
    return [f"--train-script={folder / TRAINER.name}"]


def _break_wheel(project: Project, defect: Defect, folder: Path) -> list[str]:
    """Build a wheel with the defect in `folder`, and return the option that makes it the candidate."""
    if defect.form not in (Form.WHEEL, Form.UNUSED_WHEEL, Form.SHADOWED_WHEEL):
        return []
    wheel = copies.broken_wheel(venvs.locate(project, defect.env, VenvRole(defect.part)), folder, defect)
    return [f"--sdk={wheel}" if defect.part == "sdk" else f"--wheel={defect.env}={wheel}"]


def _sound_copy(project: Project, defect: Defect, folder: Path) -> Path:
    """Fill `folder` with the package as it is installed, as a checkout's src/ would have it."""
    package = defect.path.partition("/")[0]
    folder.mkdir()
    (folder / package).symlink_to(
        copies.site_packages(venvs.locate(project, defect.env, VenvRole.SDK)) / package
    )
    return folder


def _selection(project: Project, defect: Defect) -> list[str]:
    where = [f"--env={defect.env}", f"--region={project.home_region}", "--backend=local"]
    return [defect.suite, *where, "--workers=1", "-k", defects.keyword(project, defect)]


def _baseline(project: Project, defect: Defect, root: Path) -> list[str]:
    """Run the sound candidate, and return the options that compare a run with that."""
    copies.narrow_release(project, defect, root)
    options, reports = ["--backend=local", "--workers=1"], root / "reports"
    sound = {variables.ENVS_DIR: str(venvs.home(project))}
    if _run_gate(options, sound, root=root, log=reports / LOG):
        raise GateError(f"The sound candidate is no GO: {' '.join(_verdict(reports).reasons)}")
    return [*options, f"--baseline={(reports / run_folder.LATEST).resolve()}"]


def _run_gate(options: list[str], overrides: dict[str, str], *, root: Path, log: Path) -> int:
    # Without the GITHUB_ variables, the deliberate NO-GO stays out of the CI job's summary.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    with log.open("wb") as output:
        return subprocess.call(
            [sys.executable, "-m", "relgate", "run", *options],
            cwd=root,
            env=inherited | overrides,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )


def _verdict(reports: Path) -> Verdict:
    try:
        return msgspec.json.decode((reports / run_folder.LATEST / "verdict.json").read_bytes(), type=Verdict)
    except (OSError, msgspec.MsgspecError):
        raise GateError(f"The gate gave no verdict: {suite_process.last_error(reports / LOG)}") from None
