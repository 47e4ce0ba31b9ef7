"""Turning a shard's journal into its JUnit file, however the shard ended."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pytest_relgate._process.locks import is_locked
from pytest_relgate._protocol.events import ResultsInvalidated, ShardAborted
from pytest_relgate._protocol.history import Attempt, History
from pytest_relgate._protocol.journal import DamagedJournal, Journal
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate import candidate
from relgate.plan.model import Plan
from relgate.verdict import evidence, reasons, shardfile
from relgate.verdict.evidence import Launch
from relgate.verdict.model import LEFT_OUT, Outcome, Try
from relgate.verdict.shardfile import ShardReport, Stamp

JOURNAL = "journal.jsonl"
SETTINGS = "settings.json"
OUTSIDE_TESTS = "(outside any test)"


def close(folder: Path, stamp: Stamp, settings: ShardConfig) -> None:
    """Write the report, then say so in the register."""
    history = History(Journal(folder / JOURNAL)).refresh()
    doubt = history.doubt or _unexplained_exit(history)
    tries = [
        *_errors(history),
        *(_try(each, history, doubt) for each in history.attempts.values() if each.began.test),
    ]
    tries += [*_absent(history, settings, tries), *_stray_jobs(history)]
    if history.observed:
        stamp = replace(stamp, **dataclasses.asdict(history.observed[-1]))
    shardfile.write(
        folder / evidence.REPORT, ShardReport(replace(stamp, finished=bool(history.finished)), tries)
    )
    harmless = evidence.is_harmless(tries, settings.planned)
    evidence.register(
        folder.parent.parent, Launch(stamp=replace(stamp, packages={}), closed=True, harmless=harmless)
    )


def recover(run_dir: Path, plan: Plan) -> None:
    """Write the reports that a killed driver did not get to."""
    for folder, launch, settings in abandoned(run_dir):
        if launch.closed or (folder / evidence.REPORT).exists():
            continue
        journal = Journal(folder / JOURNAL)
        try:
            journal.write(ShardAborted("the run was killed"))
            launched = (folder / SETTINGS).stat().st_mtime
            if changes := candidate.altered(Path(settings.root), plan.files, plan.candidate, since=launched):
                journal.write(
                    ResultsInvalidated(
                        "the run was killed, and the candidate may have changed before: "
                        f"{reasons.listed(changes)}"
                    )
                )
            for attempt in History(journal).refresh().attempts.values():
                for job in attempt.jobs.values():
                    died_with_the_run = settings.backend == "local" or job.kind == "local"
                    if died_with_the_run and not job.ended:
                        journal.write(dataclasses.replace(job, status="Stopped", stopped_by="interrupt"))
            close(folder, launch.stamp, settings)
        except DamagedJournal:
            continue  # the verdict names the shard as lost


def is_running(run_dir: Path) -> bool:
    return any(is_locked(Path(settings.lifeline)) for _, _, settings in _launches(run_dir))


def abandoned(run_dir: Path) -> Iterator[tuple[Path, Launch, ShardConfig]]:
    """The launches that have a journal and whose driver is no more."""
    return (each for each in _launches(run_dir) if not is_locked(Path(each[2].lifeline)))


def _launches(run_dir: Path) -> Iterator[tuple[Path, Launch, ShardConfig]]:
    for launch in evidence.read_register(run_dir):
        for folder in run_dir.glob(f"**/{evidence.SHARDS}/{launch.stamp.id}"):
            try:
                settings = ShardConfig.load(folder / SETTINGS)
            except (OSError, ValueError, TypeError, KeyError):
                continue
            if (folder / JOURNAL).exists():
                yield folder, launch, settings


def _try(attempt: Attempt, history: History, doubt: str) -> Try:
    outcome, message, text, _ = attempt.judge()
    if outcome != "failed" and attempt.ended is None:
        outcome, message = "missing", _ending(history)
    elif outcome != "failed" and (outcome == "missing" or doubt):
        outcome, message = "missing", (message if outcome == "missing" else "") or doubt or _ending(history)
    end = attempt.ended or (history.aborted.at if history.aborted else attempt.began.at)
    return Try(
        test=attempt.began.test,
        region=attempt.began.region,
        outcome=Outcome(outcome),
        message=message,
        also=[each.message for each in attempt.failures()[1:]],
        text=text,
        output=next((phase.output for phase in reversed(attempt.phases) if phase.output), ""),
        started=attempt.began.at,
        seconds=max(end - attempt.began.at, 0),
        waited=round(attempt.waited(end), 3),
        jobs=list(attempt.jobs.values()),
        runtimes=list({repr(ran): ran for ran in attempt.runtimes}.values()),
        notes=attempt.notes,
    )


def _errors(history: History) -> Iterator[Try]:
    for each in history.not_collected.values():
        if not each.skipped:
            node = each.node or "(collection)"
            yield Try(
                test=node, outcome=Outcome.FAILED, kind="collection", message=each.message, text=each.text
            )


def _absent(history: History, settings: ShardConfig, tries: list[Try]) -> Iterator[Try]:
    """An entry, with the cause, for each test that was to run and did not start."""
    ran = {(each.test, "" if settings.failover else each.region) for each in tries}
    for test, regions in settings.planned.items():
        for region in regions[: 1 if settings.failover else None]:
            if (test, "" if settings.failover else region) not in ran:
                left_out = test in history.dropped and history.dropped[test].by_command_line
                message = LEFT_OUT if left_out else _why_absent(history, test)
                yield Try(
                    test=test,
                    region=region,
                    outcome=Outcome.MISSING,
                    message=message,
                    kind="left out" if left_out else "test",
                )


def _stray_jobs(history: History) -> Iterator[Try]:
    jobs = [
        job
        for each in history.attempts.values()
        if not each.began.test
        for job in each.jobs.values()
        if not job.ended
    ]
    if jobs:
        yield Try(
            test=OUTSIDE_TESTS,
            region=jobs[0].region,
            outcome=Outcome.MISSING,
            message="it started a job",
            jobs=jobs,
        )


def _why_absent(history: History, test: str) -> str:
    if test in history.dropped:
        return "pytest deselected it, through addopts or a hook"
    for each in history.not_collected.values():
        if test.startswith((f"{each.node}::", f"{each.node}/")) or each.node in ("", "."):
            return (
                f"{each.node} {'was skipped' if each.skipped else 'gave an error'} during "
                f"collection: {each.message}"
            )
    if test not in history.collected and history.observed and history.finished:
        return (
            "it was not collected, so it was deleted, renamed or ignored. If that is meant, run: "
            "relgate inventory --allow-removed"
        )
    return _ending(history)


def _ending(history: History) -> str:
    if history.aborted:
        return history.aborted.reason
    return (history.finished.cut_short if history.finished else "") or "pytest ended without running it"


def _unexplained_exit(history: History) -> str:
    """pytest can fail for what is no test's result: a hook, or a plugin's own check."""
    finished = history.finished
    if not finished or finished.exit_status == 0 or finished.cut_short:
        return ""
    failed = any(phase.outcome == "failed" for each in history.attempts.values() for phase in each.phases)
    if finished.exit_status == 1 and (failed or any(_errors(history))):
        return ""
    return f"its process ended with status {finished.exit_status}, which no test's result explains"
