"""relgate sweep: stopping what a killed run left running."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.events import Job, StopCause
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import DamagedJournal
from pytest_relgate._protocol.resources import RESOURCES, ResourceKind
from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR
from relgate import config
from relgate.backends.base import get_backend
from relgate.backends.client import AwsClient
from relgate.backends.job_tracker import JobTracker
from relgate.errors import GateError
from relgate.evidence import run_folder
from relgate.evidence.run_folder import LaunchFolder
from relgate.regions import check as check_regions
from relgate.report import terminal

_CLOCK_SKEW = timedelta(hours=1)


def sweep(run_id: str | None, *, shard: str | None, regions: list[str]) -> list[str]:
    """Stop the jobs that the run's journals list, and those that have its tag. Return what went wrong."""
    check_regions(regions, "--region")
    reports, client = run_folder.reports_here(), AwsClient()
    problems: list[str] = []
    if run_id is None or (reports / run_id / run_folder.PLAN).exists():
        run_dir, plan = run_folder.find_run(reports / run_id if run_id else None, reports)
        folders = list(run_folder.launch_folders(run_dir, run_folder.read_records(run_dir)))
        if any(folder.driver_is_alive for folder in folders):
            raise GateError(f"Run {plan.run_id} is still going. Interrupt it, or name the run to sweep.")
        backend = get_backend(plan.backend)
        if backend.runs_jobs_here:
            return []  # Its jobs ended with it.
        if plan.endpoint != backend.stand_in():
            raise GateError(
                f"The run was against {plan.endpoint or 'AWS'}, "
                f'but AWS_ENDPOINT_URL is "{backend.stand_in()}". Set it as it was.'
            )
        run_id, regions = plan.run_id, regions or plan.regions
        try:
            run_folder.close_killed_launches(run_dir, plan)
            for folder in folders:
                if _is_in(folder.config.shard, shard):
                    problems += _stop_journal_jobs(folder, client)
        except (OSError, GateError, DamagedJournal) as error:
            terminal.echo(
                f"The journals cannot be used, so jobs are searched for by their tags alone: {error}"
            )
    since = _start_time(run_id) - _CLOCK_SKEW
    regions = regions or (config.load().gate.regions if config.find_root(Path.cwd()) else [])
    if not regions:
        raise GateError("There is no gate.toml here to name the regions. Give them with --region.")
    terminal.echo(f"Looking for jobs of run {run_id} in {', '.join(regions)}.")
    tracker = JobTracker(lambda _: None, client)
    for region, kind in itertools.product(regions, RESOURCES):
        try:
            tagged = tracker.find_by_tags(run_id, region, kind, since=since)
            found = [job for job, name in tagged if _is_in(name, shard)]
        except Exception as error:
            if not _is_unused_kind(kind, error):
                problems.append(f"The {kind} jobs of {region} cannot be listed: {error}")
        else:
            problems += _stop(tracker, found)
    return list(dict.fromkeys(problems))


def _start_time(run_id: str) -> datetime:
    if re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]{6}", run_id):
        with contextlib.suppress(ValueError):
            return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    raise GateError(
        f'"{run_id}" is not a run id. Give one like 20270131-093000-1a2b3c, the name of a run\'s folder.'
    )


def _is_in(name: str, shard: str | None) -> bool:
    """Return whether --shard selects that shard. `smdebug` selects all shards of that suite."""
    return shard is None or f"{name}.".startswith(f"{shard}.")


def _is_unused_kind(kind: ResourceKind, error: Exception) -> bool:
    """Return whether the kind is opt-in and cannot be listed here, so the run is unlikely to have one."""
    cannot_list = infra_errors.error_code(error) in ("AccessDeniedException", LOCAL_BACKEND_ERROR)
    return RESOURCES[kind].opt_in and cannot_list


def _stop_journal_jobs(folder: LaunchFolder, client: AwsClient) -> Iterator[str]:
    """Stop the launch's jobs, bring its report up to date, and yield what could not be stopped."""
    history = History(folder.journal).refresh()
    # Another sweep, or the job's MaxRuntime, may have stopped it first. That must not count as a failure.
    running = [
        dataclasses.replace(job, stopped_by=job.stopped_by or StopCause.INTERRUPT)
        for job in history.jobs()
        if not job.ended
    ]
    if running:
        for job in running:
            history.journal.write(job)
        yield from _stop(JobTracker(history.journal.write, client), running)
        folder.close(history)


def _stop(tracker: JobTracker, jobs: list[Job]) -> Iterator[str]:
    left = {job.key: job for job in tracker.stop(jobs, by=StopCause.INTERRUPT)}
    for job in jobs:
        if job.key in left:
            why = left[job.key].reason or "it is slow to stop"
            yield f"{job.name} in {job.region} may still be running: {why}"
        else:
            terminal.echo(f"{job.name} in {job.region} has ended.")
