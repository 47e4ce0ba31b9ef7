"""Stopping what a killed run left running."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.events import Job, StopCause
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import DamagedJournal, Journal
from pytest_relgate._protocol.resources import RESOURCES, ResourceKind
from pytest_relgate._protocol.runtime import LOCAL_TROUBLE
from relgate import config
from relgate.backends.client import AwsClient
from relgate.backends.job_tracker import JobTracker
from relgate.envs.venvs import Log
from relgate.errors import GateError
from relgate.plan import making
from relgate.plan.model import Plan
from relgate.regions import check as check_regions
from relgate.run import closing, folders

_CLOCK_SKEW = timedelta(hours=1)


def sweep(run_id: str | None, *, shard: str | None, regions: list[str], say: Log) -> list[str]:
    """Use the ledger where this machine has one, and the jobs' tags in any case. Return what is amiss."""
    check_regions(regions, "--region")
    reports = folders.reports_here()
    in_shard = _shard_filter(shard)
    problems: list[str] = []
    if run_id is None or (reports / run_id / folders.PLAN).exists():
        run_dir, plan = folders.find_run(reports / run_id if run_id else None, reports)
        if closing.is_running(run_dir):
            raise GateError(f"Run {plan.run_id} is still going. Interrupt it, or name the run to sweep.")
        if plan.backend == "local":
            return []  # its jobs cannot outlive it
        if plan.endpoint != (endpoint := making.endpoint(plan.options)):
            raise GateError(
                f"The run was against {plan.endpoint or 'AWS'}, "
                f'but AWS_ENDPOINT_URL is "{endpoint}". Set it as it was.'
            )
        run_id, regions = plan.run_id, regions or plan.regions
        try:
            problems += _from_ledger(run_dir, plan, in_shard, say)
        except (OSError, GateError, DamagedJournal) as error:
            say(f"The ledger cannot be used, so the jobs are looked for by their tags alone: {error}")
    since = _started(run_id) - _CLOCK_SKEW
    regions = regions or (config.load().gate.regions if config.find_root(Path.cwd()) else [])
    if not regions:
        raise GateError("There is no gate.toml here to name the regions. Give them with --region.")
    say(f"Looking for jobs of run {run_id} in {', '.join(regions)}.")
    for region, kind in itertools.product(regions, RESOURCES):
        problems += _by_tags(run_id, region, kind, since, in_shard, say)
    return list(dict.fromkeys(problems))


def _started(run_id: str) -> datetime:
    if re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]{6}", run_id):
        with contextlib.suppress(ValueError):
            return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    raise GateError(
        f'"{run_id}" is no run id. Give one like 20270131-093000-1a2b3c, the name of a run\'s folder.'
    )


def _shard_filter(shard: str | None) -> Callable[[str], bool]:
    """A shard's name also stands for those that it starts: `smdebug` for all of that suite's."""
    return lambda name: shard is None or f"{name}.".startswith(f"{shard}.")


def _from_ledger(run_dir: Path, plan: Plan, in_shard: Callable[[str], bool], say: Log) -> Iterator[str]:
    """Stop the journals' jobs, bring the reports up to date, and yield what could not be stopped."""
    closing.recover(run_dir, plan)
    for folder, launch, settings in closing.abandoned(run_dir):
        history = History(Journal(folder / closing.JOURNAL)).refresh()
        running = [job for job in history.jobs() if not job.ended]
        if running and in_shard(settings.shard):
            for job in running:  # another sweep, or MaxRuntime, may have got there first
                history.journal.write(
                    dataclasses.replace(job, stopped_by=job.stopped_by or StopCause.INTERRUPT)
                )
            left = JobTracker(history.journal.write, AwsClient()).stop(
                history.refresh().jobs(), by=StopCause.INTERRUPT
            )
            yield from _account_for(running, left, say)
            closing.close(folder, launch.stamp, settings)


def _by_tags(
    run_id: str, region: str, kind: ResourceKind, since: datetime, in_shard: Callable[[str], bool], say: Log
) -> Iterator[str]:
    """Stop every running job that carries the run's tag, and yield what could not be stopped or seen."""
    service = AwsClient()
    try:
        running = [
            job
            for job, shard in JobTracker(lambda _: None, service).find_by_tags(
                run_id, region, kind, since=since
            )
            if in_shard(shard)
        ]
    except Exception as error:
        # Who may not list a kind that few runs use is unlikely to have created one.
        if not RESOURCES[kind].opt_in or infra_errors.error_code(error) not in (
            "AccessDeniedException",
            LOCAL_TROUBLE,
        ):
            yield f"The {kind} jobs of {region} cannot be listed: {error}"
    else:
        yield from _account_for(
            running, JobTracker(lambda _: None, service).stop(running, by=StopCause.INTERRUPT), say
        )


def _account_for(running: list[Job], left: list[Job], say: Log) -> Iterator[str]:
    for job in running:
        if job.key not in {each.key for each in left}:
            say(f"{job.name} in {job.region} has ended.")
    for job in left:
        yield f"{job.name} in {job.region} may still be running: {job.reason or 'it is slow to stop'}"
