"""Finding a run's evidence on disk.

Beside the shards' reports lies a register with one entry for each launch. It is what makes the
loss of a whole report noticeable.
"""

import os
from collections.abc import Container
from pathlib import Path

import msgspec
from msgspec import Struct

from relgate import files
from relgate.verdict import junit, shardfile
from relgate.verdict.model import Outcome, Try
from relgate.verdict.shardfile import ShardReport, Stamp

SHARDS = "shards"
REGISTER = "launched"
REPORT = "junit.xml"


class Launch(Struct, frozen=True, kw_only=True):
    stamp: Stamp
    closed: bool = False  # its report was written
    harmless: bool = False  # that report holds nothing that a later pass would not settle


class Evidence(Struct, frozen=True, kw_only=True):
    reports: list[ShardReport] = []
    launches: list[Launch] = []
    damaged: dict[str, str] = {}  # why there is no report in a shard's folder, by the folder's name


def is_harmless(tries: list[Try], planned: Container[str]) -> bool:
    """Whether losing these could only make a verdict worse."""
    return all(
        (each.outcome is Outcome.PASSED or (each.outcome is Outcome.MISSING and each.test in planned))
        and all(job.ended for job in each.jobs)
        for each in tries
    )


def register(run_dir: Path, launch: Launch) -> None:
    files.write(run_dir / REGISTER / f"{launch.stamp.id}.json", msgspec.json.encode(launch))


def read_register(run_dir: Path) -> list[Launch]:
    return _gather(run_dir, reports=False).launches


def gather(run_dir: Path) -> Evidence:
    """Search the whole folder, so that CI artifacts count whether they were merged or lie side by side."""
    return _gather(run_dir, reports=True)


def _gather(run_dir: Path, *, reports: bool) -> Evidence:
    evidence = Evidence()
    for parent, folders, names in os.walk(run_dir):
        folder = Path(parent)
        folders.sort()
        if folder.name == REGISTER:
            for name in sorted(name for name in names if name.endswith(".json") and not name.startswith(".")):
                _read_launch(folder / name, evidence)
        elif folder.name == SHARDS:
            for name in (
                sorted([*folders, *(name for name in names if name.endswith(".xml"))]) if reports else ()
            ):
                _read_report(folder / name, evidence)
            folders.clear()
    return evidence


def _read_launch(path: Path, evidence: Evidence) -> None:
    try:
        evidence.launches.append(msgspec.json.decode(path.read_bytes(), type=Launch))
    except (OSError, msgspec.MsgspecError):
        evidence.damaged.setdefault(path.stem, f"{files.shown(path)} cannot be read")


def _read_report(path: Path, evidence: Evidence) -> None:
    file = path / REPORT if path.is_dir() else path
    try:
        if not file.exists():
            raise junit.Unreadable(f"{files.shown(file)} is missing")
        report = shardfile.read(file)
    except junit.Unreadable as error:
        evidence.damaged[path.name] = str(error)
        return
    evidence.reports.append(report)
    if report.stamp.id != path.name:
        evidence.damaged[path.name] = f"{files.shown(file)} is a copy of the report of {report.stamp.id}"
