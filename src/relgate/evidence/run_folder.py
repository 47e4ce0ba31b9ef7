"""A run's folder under reports/: finding it, recording each launch in it, and reading its evidence.

plan.json           what the run must show
ignored-code.json   the hashes of the code that git ignores, which must not change before --resume
launched/ID.json    a record of each launch, by which the loss of a whole report is noticed
attempts/JOB.N      an empty file, which shows that attempt N of a CI job has uploaded whatever it had
ci-job-failed       an empty file, which shows that the last attempt of some CI job did not succeed
shards/ID/          the launch's settings, journal and log, and the report that is made from them
"""

import contextlib
import logging
import os
import secrets
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_relgate._process.locks import is_locked
from pytest_relgate._protocol import shard_config
from pytest_relgate._protocol.events import Event
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import DamagedJournal, Journal
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate import config, files
from relgate.candidate import Snapshot
from relgate.errors import GateError, Undecidable
from relgate.evidence import journal_to_report, junit, shard_report
from relgate.plan import model
from relgate.plan.model import Plan
from relgate.verdict.model import Evidence, Launch, LaunchRecord, Outcome, ShardReport, Try

LATEST = "latest"
PLAN = "plan.json"
VERDICT = "verdict.json"
IGNORED_CODE = "ignored-code.json"
RECORDS = "launched"
ATTEMPTS = "attempts"
CI_JOB_FAILED = "ci-job-failed"
SHARDS = "shards"
SETTINGS = shard_config.SETTINGS
JOURNAL = "journal.jsonl"
LOG = "pytest.log"
REPORT = "junit.xml"

_logger = logging.getLogger(__name__)


def reports_here() -> Path:
    """Return the reports folder of the project around the current folder, even if its gate.toml is broken."""
    return (config.find_root(Path.cwd()) or Path.cwd()) / "reports"


def open_run(reports: Path, plan: Plan, *, plan_file: Path | None = None) -> Path:
    """Make or reopen the plan's folder."""
    run_dir = reports / plan.run_id
    if not (run_dir / PLAN).exists():
        if plan_file:
            files.write(run_dir / PLAN, plan_file.read_bytes())
        else:
            model.save(plan, run_dir / PLAN)
    return run_dir


def make_latest(run_dir: Path) -> None:
    """Point the link `latest` to the run."""
    reports = run_dir.parent
    link = reports / LATEST
    if link.is_dir() and not link.is_symlink():  # Copying reports/ has turned the link into a folder.
        link.rename(reports / f"{LATEST}-{secrets.token_hex(4)}")
    files.link(link, run_dir.name)


def find_run(given: Path | None, reports: Path) -> tuple[Path, Plan]:
    """Return the folder to judge, and its plan. CI artifacts may lie in it side by side."""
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


def plan_file(run_dir: Path) -> Path:
    """Return the plan.json of a folder that `find_run` gave. CI artifacts each have a copy of it."""
    return run_dir / PLAN if (run_dir / PLAN).exists() else min(run_dir.rglob(PLAN))


class IgnoredCode(msgspec.Struct, kw_only=True):
    format: int = 1
    files: Snapshot
    ended: bool  # Whether it also has the files that the tests generated. After a kill, it does not.


def save_ignored_code(run_dir: Path, hashes: Snapshot, *, ended: bool) -> None:
    files.write(run_dir / IGNORED_CODE, msgspec.json.encode(IgnoredCode(files=hashes, ended=ended)))


def load_ignored_code(run_dir: Path) -> IgnoredCode | None:
    """Return None for a run that has not started, or that the first release made."""
    path = run_dir / IGNORED_CODE
    try:
        return msgspec.json.decode(path.read_bytes(), type=IgnoredCode)
    except FileNotFoundError:
        return None
    except msgspec.MsgspecError as error:
        raise GateError(f"{files.shown(path)} is damaged: {error}. Start a new run.") from error


@dataclass(frozen=True)
class LaunchFolder:
    """The folder of one launch, under shards/."""

    path: Path
    launch: Launch
    config: ShardConfig

    @property
    def journal(self) -> Journal:
        return Journal(self.path / JOURNAL)

    @property
    def driver_is_alive(self) -> bool:
        try:
            return is_locked(Path(self.config.driver_lock))
        except PermissionError:  # It is another user's, whose jobs a sweep must still be able to stop.
            return False

    def create(self) -> None:
        """Record the launch, and write what its processes need in order to start."""
        self._record(LaunchRecord(launch=self.launch))
        self.path.mkdir(parents=True)
        self.config.save(self.path / SETTINGS)
        (self.path / JOURNAL).touch()

    def close(self, history: History) -> ShardReport:
        """Write the report, and only then record that it exists."""
        report = self.report(history)
        shard_report.write(self.path / REPORT, report)
        replaceable = is_replaceable(report.tries, self.config.planned) and not report.launch.session_failure
        self._record(
            LaunchRecord(launch=replace(report.launch, packages={}), closed=True, replaceable=replaceable)
        )
        return report

    def report(self, history: History) -> ShardReport:
        return journal_to_report.convert(history.refresh(), self.launch, self.config, self.path / LOG)

    def events_after_kill(self, plan: Plan, history: History) -> list[Event]:
        launched = (self.path / SETTINGS).stat().st_mtime
        return journal_to_report.events_after_kill(plan, history.refresh(), self.config, launched)

    def _record(self, record: LaunchRecord) -> None:
        write_record(self.path.parents[1], record)


def write_record(run_dir: Path, record: LaunchRecord) -> None:
    files.write(run_dir / RECORDS / f"{record.launch.id}.json", msgspec.json.encode(record))


def is_replaceable(tries: list[Try], planned: Container[str]) -> bool:
    """Return whether every try passed or is a planned test without a result, and no job is running."""
    for tried in tries:
        will_run_again = tried.outcome is Outcome.MISSING and tried.test in planned
        jobs_ended = all(job.ended for job in tried.jobs)
        if not (tried.outcome is Outcome.PASSED or will_run_again) or not jobs_ended:
            return False
    return True


def launch_folders(run_dir: Path, records: list[LaunchRecord]) -> Iterator[LaunchFolder]:
    """Yield the folder of each of these launches that has its settings and a journal."""
    for record in records:
        for path in run_dir.glob(f"**/{SHARDS}/{record.launch.id}"):
            try:
                settings = ShardConfig.load(path / SETTINGS)
            except (OSError, ValueError, TypeError, KeyError):
                continue
            if (path / JOURNAL).exists():
                yield LaunchFolder(path, record.launch, settings)


def close_killed_launches(run_dir: Path, plan: Plan) -> None:
    """Write the reports that a killed driver did not get to, before more evidence is added to the run."""
    for folder in _killed(run_dir, read_records(run_dir)):
        _logger.info("Writing the report of the killed launch %s.", folder.launch.id)
        with contextlib.suppress(DamagedJournal):  # The verdict names such a shard as lost.
            history = History(folder.journal)
            for event in folder.events_after_kill(plan, history):
                folder.journal.write(event)
            folder.close(history)


def read_records(run_dir: Path) -> list[LaunchRecord]:
    return _read(run_dir, with_reports=False).records


def read_evidence(run_dir: Path, plan: Plan) -> Evidence:
    """Return the run's evidence. A killed launch has no report yet, so one is made in memory."""
    evidence = _read(run_dir, with_reports=True)
    for folder in _killed(run_dir, evidence.records):
        with contextlib.suppress(DamagedJournal):  # The verdict names such a shard as lost.
            history = History(folder.journal)
            for event in folder.events_after_kill(plan, history):
                history.add(event)
            evidence.reports.append(folder.report(history))
            if evidence.damaged.get(folder.launch.id) == _missing(folder.path / REPORT):
                del evidence.damaged[folder.launch.id]
    _logger.info("Reports in %s: %d read, %d lost.", run_dir, len(evidence.reports), len(evidence.damaged))
    return evidence


def _killed(run_dir: Path, records: list[LaunchRecord]) -> Iterator[LaunchFolder]:
    for folder in launch_folders(run_dir, [record for record in records if not record.closed]):
        if not folder.driver_is_alive and not (folder.path / REPORT).exists():
            yield folder


def _read(run_dir: Path, *, with_reports: bool) -> Evidence:
    """Search the whole folder, so that CI artifacts count whether they were merged or lie side by side."""
    evidence = Evidence(ci_job_failed=(run_dir / CI_JOB_FAILED).exists())
    for parent, folders, names in os.walk(run_dir):
        folder = Path(parent)
        folders.sort()
        if folder.name == RECORDS:
            for name in sorted(names):
                if name.endswith(".json") and not name.startswith("."):
                    _add_record(folder / name, evidence)
        elif folder.name == ATTEMPTS:
            parts = (name.rpartition(".") for name in names)
            evidence.ci_attempts.update((job, int(number)) for job, _, number in parts if number.isdecimal())
        elif folder.name == SHARDS:
            stray_reports = [name for name in names if name.endswith(".xml")]
            for name in sorted(folders + stray_reports) if with_reports else ():
                _add_report(folder / name, evidence)
            folders.clear()
    return evidence


def _add_record(path: Path, evidence: Evidence) -> None:
    try:
        evidence.records.append(msgspec.json.decode(path.read_bytes(), type=LaunchRecord))
    except (OSError, msgspec.MsgspecError):
        evidence.damaged.setdefault(path.stem, f"{files.shown(path)} cannot be read")


def _add_report(path: Path, evidence: Evidence) -> None:
    file = path / REPORT if path.is_dir() else path
    try:
        report = shard_report.read(file)
    except junit.Unreadable as error:
        evidence.damaged[path.name] = str(error) if file.exists() else _missing(file)
        return
    evidence.reports.append(report)
    if report.launch.id != path.name:
        evidence.damaged[path.name] = f"{files.shown(file)} is a copy of the report of {report.launch.id}"


def _missing(report: Path) -> str:
    return f"{files.shown(report)} is missing"
