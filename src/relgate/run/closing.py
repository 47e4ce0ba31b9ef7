"""Writing a launch's JUnit file, also where a killed driver did not get to it."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pytest_relgate._process.locks import is_locked
from pytest_relgate._protocol.events import ResultsInvalidated, ShardAborted, StopCause
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import DamagedJournal, Journal
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate.candidate import source
from relgate.plan.model import Plan
from relgate.run import journal_to_report
from relgate.text import (
    listed,
)
from relgate.verdict import evidence, shardfile
from relgate.verdict.evidence import Launch
from relgate.verdict.shardfile import ShardReport, Stamp

JOURNAL = "journal.jsonl"
SETTINGS = "settings.json"
LOG = "pytest.log"


def close(folder: Path, stamp: Stamp, settings: ShardConfig) -> ShardReport:
    """Write the report, then say so in the register."""
    history = History(Journal(folder / JOURNAL)).refresh()
    report = journal_to_report.convert(history, stamp, settings, folder / LOG)
    shardfile.write(folder / evidence.REPORT, report)
    harmless = evidence.is_harmless(report.tries, settings.planned) and not report.stamp.session_failure
    launch = Launch(stamp=replace(report.stamp, packages={}), closed=True, harmless=harmless)
    evidence.register(folder.parent.parent, launch)
    return report


def recover(run_dir: Path, plan: Plan) -> None:
    """Write the reports that a killed driver did not get to."""
    for folder, launch, settings in abandoned(run_dir):
        if launch.closed or (folder / evidence.REPORT).exists():
            continue
        journal = Journal(folder / JOURNAL)
        try:
            journal.write(ShardAborted("the run was killed"))
            launched = (folder / SETTINGS).stat().st_mtime
            if changes := source.changes_during_run(
                Path(settings.root), plan.files, plan.candidate, since=launched
            ):
                journal.write(
                    ResultsInvalidated(
                        f"the run was killed, and the candidate may have changed before: {listed(changes)}"
                    )
                )
            for job in History(journal).refresh().jobs():
                died_with_the_run = settings.backend == "local" or job.kind == "local"
                if died_with_the_run and not job.ended:
                    journal.write(dataclasses.replace(job, status="Stopped", stopped_by=StopCause.INTERRUPT))
            close(folder, launch.stamp, settings)
        except DamagedJournal:
            continue  # the verdict names the shard as lost


def is_running(run_dir: Path) -> bool:
    return any(is_locked(Path(settings.driver_lock)) for _, _, settings in _launches(run_dir))


def abandoned(run_dir: Path) -> Iterator[tuple[Path, Launch, ShardConfig]]:
    """The launches that have a journal and whose driver is no more."""
    return (each for each in _launches(run_dir) if not is_locked(Path(each[2].driver_lock)))


def _launches(run_dir: Path) -> Iterator[tuple[Path, Launch, ShardConfig]]:
    for launch in evidence.read_register(run_dir):
        for folder in run_dir.glob(f"**/{evidence.SHARDS}/{launch.stamp.id}"):
            try:
                settings = ShardConfig.load(folder / SETTINGS)
            except (OSError, ValueError, TypeError, KeyError):
                continue
            if (folder / JOURNAL).exists():
                yield folder, launch, settings
