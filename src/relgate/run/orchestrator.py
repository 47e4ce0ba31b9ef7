"""A whole run: make the plan, run its shards side by side, and always give a verdict."""

import contextlib
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from pytest_relgate._protocol.events import StopCause
from relgate import ci, config, files, machine
from relgate.candidate import source, waiver_files
from relgate.config import Project, Waiver
from relgate.envs.installer import WheelConflict
from relgate.errors import GateError
from relgate.evidence import baselines, run_folder
from relgate.plan import builder, model
from relgate.plan.builder import RunOptions
from relgate.plan.model import Plan
from relgate.report import publishing
from relgate.report.progress import Progress
from relgate.run import estimates, preflight, resuming, shard_config, sharding
from relgate.run.context import CancelToken, RunContext, open_context
from relgate.run.credential_check import CredentialCheck
from relgate.run.shard import ShardRunner, record_error
from relgate.run.sharding import Shard
from relgate.verdict import provenance
from relgate.verdict.decide import decide
from relgate.verdict.model import LaunchRecord, Verdict

_SAME_SIGNAL_SECONDS = 0.2
_MEMORY_PER_WORKER = 400 << 20

_logger = logging.getLogger(__name__)


def run(project: Project, options: RunOptions) -> Verdict:
    """Run a release or one suite, write its reports, and return the verdict."""
    with _cancellable(ci.within_job_limit(project.gate.deadline_seconds)) as cancel_token:
        plan = _plan(project, options)
        waivers = waiver_files.find(project.root, plan.candidate.commit, plan.waivers)
        run_dir = run_folder.open_run(project.reports, plan, plan_file=options.plan_file)
        if options.resume:
            _check_ignored_code(project, plan, run_dir)
        publishing.withdraw(run_dir)
        errors = _launch(project, plan, options, run_dir, waivers.written, cancel_token)
        verdict = _judge(plan, options, run_dir, waivers, errors)
        estimates.remember(project.reports, verdict)
        publishing.publish(verdict, run_dir, run_dir=run_dir)
        return verdict


def _launch(
    project: Project,
    plan: Plan,
    options: RunOptions,
    run_dir: Path,
    waivers: list[Waiver],
    token: CancelToken,
) -> list[LaunchRecord]:
    """Run the shards that have work left. Return a record of each that an error kept from its end."""
    shards = sharding.make_shards(plan, options)
    try:
        run_folder.make_latest(run_dir)
        if options.resume:  # Otherwise an open launch may be that of a CI job that is still running.
            run_folder.close_killed_launches(run_dir, plan)
            shards = _shards_left(plan, options, run_dir, waivers)
        if not shards:
            return []
        envs = [shard.env for shard in shards]
        with (
            _recording_ignored_code(project, plan, run_dir),
            open_context(project, plan, options, envs, run_dir=run_dir, cancel_token=token) as context,
        ):
            if obstacle := preflight.before_run(context, [(shard.suite, shard.env) for shard in shards]):
                token.cancel(obstacle)  # Each shard then reports this as why it did not run.
            errors = _run_shards(context, shards)
    except WheelConflict:  # The command line has to change, so this is bad usage.
        raise
    except Exception as error:
        errors = [(shards, error)]
    return [record for failed, error in errors for record in record_error(plan, run_dir, failed, error)]


@contextlib.contextmanager
def _recording_ignored_code(project: Project, plan: Plan, run_dir: Path) -> Iterator[None]:
    """Record it at the start in case the driver is killed, and at the end since tests may generate some."""
    at_start = source.ignored_code(project.root, plan.files)
    run_folder.save_ignored_code(run_dir, at_start, ended=False)
    try:
        yield
    finally:
        with contextlib.suppress(GateError):  # A file that was edited meanwhile keeps its first hash.
            at_end = source.ignored_code(project.root, plan.files)
            run_folder.save_ignored_code(run_dir, at_end | at_start, ended=True)


def _check_ignored_code(project: Project, plan: Plan, run_dir: Path) -> None:
    if before := run_folder.load_ignored_code(run_dir):
        now = source.ignored_code(project.root, plan.files)
        compared = {name: sha256 for name, sha256 in now.items() if before.ended or name in before.files}
        builder.refuse_changes(plan, source.changes(before.files, compared))


def _plan(project: Project, options: RunOptions) -> Plan:
    if not options.resume and not options.plan_file:
        return builder.new_plan(project, options, baseline=baselines.load(project, options.planned))
    if options.plan_file:
        plan = model.load(options.plan_file)
    else:
        plan = resuming.find_plan(project.reports, options.scope)
    builder.check_still_fits(project, plan, options)
    baselines.check_is_that_of(plan, options.planned.baseline)
    return plan


def _shards_left(plan: Plan, options: RunOptions, run_dir: Path, waivers: list[Waiver]) -> list[Shard]:
    evidence = run_folder.read_evidence(run_dir, plan)
    launches = [report.launch for report in provenance.reports_of(plan, evidence)[0]]
    results = decide(plan, evidence, waivers, config.today()).results
    return sharding.make_shards(plan, options, results, launches)


def _judge(
    plan: Plan, options: RunOptions, run_dir: Path, waivers: waiver_files.Waivers, errors: list[LaunchRecord]
) -> Verdict:
    evidence = run_folder.read_evidence(run_dir, plan)
    evidence.records.extend(errors)  # It may not have been possible to write them.
    if options.is_ci_job(plan):
        plan, evidence = sharding.part_of_ci_job(plan, options, evidence)
    return decide(plan, evidence, waivers.written, config.today(), committed_waivers=waivers.committed)


def _run_shards(context: RunContext, shards: list[Shard]) -> list[tuple[list[Shard], BaseException]]:
    """Run the shards in threads, the longest first, and show their progress. Return their errors."""
    context.workers = context.options.workers or _default_workers(context, shards)
    _logger.info("Shards to run: %d. Tests at once: up to %d.", len(shards), context.workers)
    known = estimates.load(context.project.reports)
    credentials = CredentialCheck(context, wait_seconds=shard_config.job_policy(context).backoff)
    runners = [
        ShardRunner(context, shard, known.durations(context.plan.backend, shard), credentials)
        for shard in shards
    ]
    runners.sort(key=lambda runner: runner.expected_seconds, reverse=True)
    total = sum(runner.expected_seconds for runner in runners)
    progresses, selection = (
        [runner.progress for runner in runners],
        context.options.selection_in(context.plan),
    )
    had_started = not context.cancel_token.reason
    with (
        ThreadPoolExecutor(context.workers) as pool,
        Progress(
            progresses, context.progress_file, is_narrowed=bool(selection.keyword or selection.markexpr)
        ) as progress,
    ):
        futures = [pool.submit(runner.run, _xdist_workers(context, runner, total)) for runner in runners]
        try:
            while wait(futures, timeout=0.2).not_done:
                _cancel_if_backend_died(context)
                progress.update(cancelled=context.cancel_token.reason if had_started else "")
        except BaseException:
            context.cancel_token.cancel("relgate itself failed")
            raise
    ended = zip(runners, futures, strict=True)
    return [([runner.shard], error) for runner, future in ended if (error := future.exception())]


def _cancel_if_backend_died(context: RunContext) -> None:
    if context.backend.runs_jobs_here and not context.server.is_alive():
        log = files.shown(context.server.folder / context.server.log_name)
        context.cancel_token.cancel(f"the local backend died (see {log}, and whether memory ran out)")
        context.cancel_token.skip_teardown = True  # The fixtures would only wait for the backend.


def _default_workers(context: RunContext, shards: list[Shard]) -> int:
    """Return how many tests may run at once.

    If jobs run here, that is one more than the cores, to fill the gaps between jobs. Otherwise it is as
    many as there are tests, quota and memory for.
    """
    plan, cores = context.plan, machine.cores()
    if context.backend.runs_jobs_here:
        return cores + 1
    starts = [(shard.suite, shard.env, test, region) for shard in shards for test, region in shard.starts]
    in_regions = [start[:3] for start in starts if start[3]]
    remote, wanted = len(in_regions), set(in_regions)
    required = [test for test in plan.required if (test.suite, test.env, test.test) in wanted]
    if all(test.types for test in required):
        pools = {(region, name) for test in required for region in test.regions for name in test.types}
        remote = min(remote, sum(plan.quotas.get(region, {}).get(name, remote) for region, name in pools))
    here = cores if len(in_regions) < len(starts) else 0
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(remote + here, memory // 2 // _MEMORY_PER_WORKER))


def _xdist_workers(context: RunContext, runner: ShardRunner, total_seconds: float) -> int:
    """Each worker costs seconds of imports, so where the cores are the limit a shard gets only its share."""
    limited_by_cores = context.backend.runs_jobs_here and not context.options.workers
    share = runner.expected_seconds / total_seconds if limited_by_cores and total_seconds else 1
    return max(1, min(math.ceil(context.workers * share), len(runner.shard.starts)))


@contextlib.contextmanager
def _cancellable(deadline: float) -> Iterator[CancelToken]:
    """Turn signals and the deadline into a cancellation, so that the run still stops its jobs and judges."""
    token, first_signal = CancelToken(), 0.0

    def on_signal(number: int, _frame: object) -> None:
        nonlocal first_signal
        first_signal = first_signal or time.monotonic()
        # A wrapper such as `timeout` passes on a signal that this process has also got itself.
        token.skip_teardown = time.monotonic() - first_signal > _SAME_SIGNAL_SECONDS
        token.cancel(f"the run was interrupted ({signal.Signals(number).name})")

    with contextlib.ExitStack() as stack:
        if deadline:
            reason = f"the run passed its deadline of {deadline:g} s"
            timer = threading.Timer(
                min(deadline, threading.TIMEOUT_MAX), token.cancel, [reason, StopCause.DEADLINE]
            )
            timer.daemon = True
            timer.start()
            stack.callback(timer.cancel)
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        yield token
