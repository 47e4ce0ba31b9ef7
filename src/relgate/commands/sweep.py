"""relgate sweep: stopping what a killed run left running."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pytest_relgate._aws import infra_errors
from pytest_relgate._aws.job_policy import RUN_TAG, SHARD_TAG
from pytest_relgate._protocol.events import Job, JobStatus, StopCause
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import DamagedJournal
from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR
from relgate import config
from relgate.backends import definitions
from relgate.backends.base import get_backend
from relgate.backends.client import AwsClient
from relgate.backends.job_tracker import JobTracker
from relgate.errors import GateError
from relgate.evidence import run_folder
from relgate.evidence.run_folder import LaunchFolder
from relgate.plan.model import Plan
from relgate.regions import check as check_regions
from relgate.report import terminal

_CLOCK_SKEW = timedelta(hours=1)
_MAX_THREADS = 64


def sweep(run_id: str | None, *, shard: str | None, regions: list[str]) -> list[str]:
    """Stop the jobs that the run's journals list, and those that have its tag. Return what went wrong.

    All are stopped at once, so that one that is slow to end holds up no other.
    """
    check_regions(regions, "--region")
    reports, gate, folders = run_folder.reports_here(), None, []
    if run_id is None or (reports / run_id / run_folder.PLAN).exists():
        run_dir, plan = run_folder.find_run(reports / run_id if run_id else None, reports)
        folders = _launches_to_sweep(run_dir, plan, shard)
        if get_backend(plan.backend).runs_jobs_here:
            return []  # Its jobs ended with it.
        run_id, regions, gate = plan.run_id, regions or plan.regions, plan.gate
    since = _start_time(run_id) - _CLOCK_SKEW
    if not regions and config.find_root(Path.cwd()):
        gate = config.load().gate
        regions = gate.regions
    if not regions:
        raise GateError("There is no gate.toml here to name the regions. Give them with --region.")
    terminal.echo(f"Looking for jobs of run {run_id} in {', '.join(regions)}.")
    sweeper = _Sweeper(AwsClient(), run_id, shard, since, allowed=gate.aws.allow if gate else [])
    with ThreadPoolExecutor(_MAX_THREADS) as pool:
        tasks = [pool.submit(list, sweeper.stop_recorded(folder)) for folder in folders]
        tasks += [
            pool.submit(list, sweeper.stop_tagged(*where)) for where in itertools.product(regions, RESOURCES)
        ]
        problems = list(dict.fromkeys(problem for task in tasks for problem in task.result()))
        list(pool.map(sweeper.delete_definitions, regions))
    return problems


def _launches_to_sweep(run_dir: Path, plan: Plan, shard: str | None) -> list[LaunchFolder]:
    """Return the folders of the run's launches, after checking that the run can be swept from here."""
    folders = list(run_folder.launch_folders(run_dir, run_folder.read_records(run_dir)))
    if any(folder.driver_is_alive for folder in folders):
        raise GateError(f"Run {plan.run_id} is still going. Interrupt it, or name the run to sweep.")
    backend = get_backend(plan.backend)
    if backend.runs_jobs_here:
        return []
    if plan.endpoint != backend.stand_in():
        raise GateError(
            f"The run was against {plan.endpoint or 'AWS'}, "
            f'but AWS_ENDPOINT_URL is "{backend.stand_in()}". Set it as it was.'
        )
    try:
        run_folder.close_killed_launches(run_dir, plan)
    except (OSError, GateError) as error:
        terminal.echo(f"The journals cannot be used, so jobs are searched for by their tags alone: {error}")
        return []
    return [folder for folder in folders if _is_in(folder.config.shard, shard)]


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


@dataclasses.dataclass(frozen=True)
class _Sweeper:
    """Each of its methods stops some of the run's jobs, and yields what went wrong."""

    client: AwsClient
    run_id: str
    shard: str | None
    since: datetime
    allowed: list[str]  # The value of `allow` in gate.toml, as far as it is known.
    ended: set[str] = dataclasses.field(default_factory=set)  # The lines that were printed.

    def stop_recorded(self, folder: LaunchFolder) -> Iterator[str]:
        """Stop the jobs in a launch's journal, and bring its report up to date."""
        try:
            history = History(folder.journal).refresh()
            # Another sweep, or the job's MaxRuntime, may have stopped it first. That is not a failure.
            running = [
                dataclasses.replace(job, stopped_by=job.stopped_by or StopCause.INTERRUPT)
                for job in history.jobs()
                if not job.ended
            ]
            if running:
                for job in running:
                    history.journal.write(job)
                yield from self._stop(JobTracker(history.journal.write, self.client), running)
                folder.close(history)
        except (OSError, GateError, DamagedJournal) as error:
            terminal.echo(
                f"A journal cannot be used, so its jobs are searched for by their tags alone: {error}"
            )

    def stop_tagged(self, region: str, kind: ResourceKind) -> Iterator[str]:
        """List all jobs and read their tags, because Search can lag and a status filter hides pages."""
        resource, found = RESOURCES[kind], []
        try:
            listed = self.client.pages(
                *("sagemaker", region, f"List{resource.noun}s", resource.list_key),
                CreationTimeAfter=self.since,
                MaxResults=100,
            )
        except Exception as error:
            is_absent = infra_errors.error_code(error) == LOCAL_BACKEND_ERROR
            is_unused = infra_errors.is_denied(error) and kind not in self.allowed
            if not (resource.opt_in and (is_absent or is_unused)):
                yield f"The {kind} jobs of {region} cannot be listed: {error}"
            return
        for summary in listed:
            status = JobStatus.normalize(summary[f"{resource.noun}Status"])
            job = Job(
                "", kind, summary[resource.name_key], region, status, arn=summary[f"{resource.noun}Arn"]
            )
            try:
                if not job.ended and self._is_of_run(self.client.tags(region, job.arn)):
                    found.append(job)
            except Exception as error:
                if infra_errors.error_code(error) != "ValidationException":  # It has been deleted meanwhile.
                    yield f"It is not known whether {job.name} in {region} is this run's: {error}"
        yield from self._stop(JobTracker(lambda _: None, self.client), found)

    def delete_definitions(self, region: str) -> None:
        definitions.delete_tagged(self.client, region, self.since, self._is_of_run)

    def _is_of_run(self, tags: Json) -> bool:
        return tags.get(RUN_TAG) == self.run_id and _is_in(tags.get(SHARD_TAG, ""), self.shard)

    def _stop(self, tracker: JobTracker, jobs: list[Job]) -> Iterator[str]:
        left = {job.key: job for job in tracker.stop(jobs, by=StopCause.INTERRUPT)}
        for job in jobs:
            if job.key in left:
                yield f"{job.name} in {job.region} may still be running: {left[job.key].stop_error}"
            elif (line := f"{job.name} in {job.region} has ended.") not in self.ended:
                self.ended.add(line)
                terminal.echo(line)
