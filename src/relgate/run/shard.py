"""Running a shard: one launch of pytest for each of its rounds, each of which leaves a report."""

import contextlib
import logging
import random
import secrets
import shlex
import signal
import threading
import time
import traceback
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from pytest_relgate._protocol.events import ResultsInvalidated, SessionFailed, ShardAborted
from pytest_relgate._protocol.journal import DamagedJournal
from pytest_relgate._protocol.redaction import redact
from relgate import ci, files
from relgate.backends.job_imports import JobRecorder
from relgate.candidate import source
from relgate.config import VenvRole
from relgate.envs import installer
from relgate.errors import GateError, remedy_for
from relgate.evidence import run_folder
from relgate.evidence.run_folder import LaunchFolder
from relgate.plan.model import RELEASE, Plan
from relgate.report import terminal
from relgate.report.progress import ShardProgress
from relgate.run import rounds, shard_config, suite_process
from relgate.run.context import RunContext
from relgate.run.credential_check import CredentialCheck
from relgate.run.rounds import RetryPolicy, Round
from relgate.run.sharding import Shard
from relgate.run.suite_process import Command
from relgate.run.supervision import POLL_SECONDS, Supervisor
from relgate.text import listed
from relgate.verdict.model import Launch, LaunchRecord, ShardReport

TEARDOWN_SECONDS = 60  # How long the fixtures of an interrupted pytest have for their teardown.
_UNKNOWN_TEST_SECONDS = 10

_logger = logging.getLogger(__name__)


class ShardRunner:
    """Runs one shard, in a thread of its own. `durations` are its tests' seconds in earlier runs."""

    def __init__(
        self, context: RunContext, shard: Shard, durations: dict[str, float], credentials: CredentialCheck
    ) -> None:
        self.shard = shard
        self.progress = ShardProgress(shard.suite, shard.env, shard.starts)
        self.expected_seconds = sum(durations.get(test, _UNKNOWN_TEST_SECONDS) for test, _ in shard.starts)
        self._context = context
        self._durations = durations
        self._credentials = credentials

    def run(self, xdist_workers: int) -> None:
        """Run round after round, until nothing is left to try."""
        context, shard = self._context, self.shard
        policy = RetryPolicy(
            retries=context.plan.suites[shard.suite].retries,
            infra_retries=context.project.gate.aws.infra_retries,
            backoff=shard_config.job_policy(context).backoff,
        )
        done: list[tuple[Round, ShardReport]] = []
        try:
            while (upcoming := rounds.next_round(shard, done, policy)) is not None:
                self._back_off(upcoming.backoff * random.uniform(0.5, 1))
                if done and context.cancel_token.reason:
                    return
                folder = self._new_launch(upcoming, xdist_workers)
                _logger.info("Launching %s, which is round %d.", folder.launch.id, len(done) + 1)
                self.progress.follow(folder.journal.path)
                report, is_valid = _LaunchRunner(context, folder, self._credentials).run()
                self._credentials.wait()
                done.append((upcoming, report))
                if not is_valid:
                    return
        finally:
            self.progress.finished = True

    def _new_launch(self, upcoming: Round, xdist_workers: int) -> LaunchFolder:
        context, shard, plan = self._context, self.shard, self._context.plan
        launch = _launch_of(plan, shard)
        path = context.run_dir / run_folder.SHARDS / launch.id
        config = shard_config.build(context, shard, upcoming, path)
        config = shard_config.with_xdist_workers(context, config, xdist_workers, self._durations)
        earlier = set()
        for record in run_folder.read_records(context.run_dir):
            if (
                not record.replaceable
                and record.launch.plan_hash == plan.hash
                and shard.overlaps(record.launch)
            ):
                earlier.add(record.launch.id)
        selection = context.options.selection_in(plan)
        launch = replace(
            launch,
            regions=list(config.regions),
            narrowed=shlex.join(selection.arguments()) if context.options.scope == RELEASE else "",
            earlier=sorted(earlier),
            command_id=context.command_id,
            ci_attempt=ci.attempt() if context.options.plan_file else 0,
        )
        return LaunchFolder(path, launch, config)

    def _back_off(self, seconds: float) -> None:
        if seconds >= 1:
            line = f"{self.shard.name} tries its regions again in {seconds:.0f} s."
            files.append_line(self._context.progress_file, line)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._context.cancel_token.reason:
            time.sleep(POLL_SECONDS)


def record_error(plan: Plan, run_dir: Path, shards: list[Shard], error: BaseException) -> list[LaunchRecord]:
    """Record the error that has kept these shards from their end, so that the verdict can name it."""
    if isinstance(error, GateError | DamagedJournal):
        reason = str(error)
    elif isinstance(error, OSError):
        reason = f"{error}. {remedy_for(error)}"
    else:
        traceback.print_exception(error)
        reason = f"This is a bug in relgate: {error!r}. Please report it with the traceback that was printed."
    terminal.echo(f"Problem: {redact(reason)}")
    why = f"the shard could not be run. {redact(reason)}"
    records = [
        LaunchRecord(launch=_launch_of(plan, shard), closed=True, replaceable=True, error=why)
        for shard in shards
    ]
    with contextlib.suppress(GateError):
        for record in records:
            run_folder.write_record(run_dir, record)
    return records


def _launch_of(plan: Plan, shard: Shard) -> Launch:
    return Launch(
        id=f"{shard.name}.{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}",
        plan_hash=plan.hash,
        plan=plan.identity(),
        suite=shard.suite,
        env=shard.env,
        regions=shard.regions,
    )


class _LaunchRunner:
    """Runs one launch of pytest under a `Supervisor`, and turns its journal into a report."""

    def __init__(self, context: RunContext, folder: LaunchFolder, credentials: CredentialCheck) -> None:
        self._context = context
        self._folder = folder
        self._log = folder.path / run_folder.LOG
        self._journal = folder.journal
        is_command = context.plan.suites[folder.launch.suite].command
        env, recorder = folder.launch.env, None
        if folder.config.record_job_imports:
            planned = context.plan.envs[env]
            recorder = JobRecorder(
                context.client, context.wheels(env, VenvRole.RUNTIME), planned.added, planned.python
            )
        self._supervisor = Supervisor(
            self._journal,
            context.client,
            folder.config.time_limit,
            is_command=is_command,
            recorder=recorder,
            capacity_wait=shard_config.job_policy(context).allowed_pending,
            on_credential_error=credentials.start,
            is_in_a_hurry=lambda: context.cancel_token.is_in_a_hurry,
        )

    def run(self) -> tuple[ShardReport, bool]:
        """Install the env and run the tests. Return the report, and whether its passes are valid."""
        with self._supervisor:
            try:
                self._folder.create()
                why_invalid = self._install_and_run()
                if why_invalid:
                    self._journal.write(ResultsInvalidated(why_invalid))
            except OSError as error:
                raise files.unwritable(self._folder.path, error) from error
        _logger.info("%s has ended: %s.", self._folder.launch.id, why_invalid or "its results are valid")
        return self._folder.close(self._supervisor.history), not why_invalid

    def _install_and_run(self) -> str:
        """Return why the tests could not run, or why their results are invalid, or ""."""
        try:
            return self._install() or self._run_tests()
        except (OSError, GateError) as error:
            return self._abort(f"the shard could not be run: {error}")

    def _install(self) -> str:
        """Install the env if need be. Return why the shard cannot run, or ""."""
        context, launch = self._context, self._folder.launch
        if why := context.why_unusable(launch.suite, launch.env):
            return self._abort(why)
        if launch.env and not (venv := context.venvs[launch.env, VenvRole.SDK]).installed:
            arguments = installer.install_command(venv, context.progress_file)
            command = Command(
                arguments, context.environment(launch.env, ""), context.project.workdir(launch.suite)
            )
            if self._wait_for(command, supervised=False):
                why = suite_process.last_error(self._log)
                return self._abort(context.install_errors.setdefault(launch.env, why))
        return ""

    def _run_tests(self) -> str:
        """Run the tests. Return why their results are invalid, or ""."""
        context, plan, config = self._context, self._context.plan, self._folder.config
        workers = f"--numprocesses={len(config.worker_specs)}"
        command = suite_process.suite_command(context, config, self._folder.launch.env, "-v", workers)
        status = self._wait_for(command, supervised=True)

        history = self._supervisor.history.refresh()
        if not history.aborted and (not history.finished or not history.environment):
            cause = history.cut_short if history.finished and history.cut_short else "the shard ended early"
            return self._abort(f"{cause}: {suite_process.last_error(self._log)}")
        if status and not history.aborted:  # This counts only if the journal has no earlier reason.
            reason = "after its session, pytest's process ended with a status other than 0"
            self._journal.write(SessionFailed(reason))
        changes = source.changes_during_run(context.project.root, plan.files, plan.candidate)
        if changes:
            return f"the candidate changed during the run: {listed(changes)}"
        for venv in context.venvs.values():
            if venv.env == self._folder.launch.env and venv.why_changed():
                venv.accept_rewritten_data()
                if why := venv.why_changed():
                    return why
        return ""

    def _wait_for(self, command: Command, *, supervised: bool) -> int:
        """Run the command until it ends or must be ended, and return its exit status."""
        token = self._context.cancel_token
        if token.reason:
            self._abort(token.reason)
            return 1
        with suite_process.running(command, self._log) as process:
            waiter = threading.Thread(target=process.wait)
            waiter.start()
            while waiter.is_alive():
                if reason := token.reason or (self._supervisor.poll() if supervised else ""):
                    # This comes before the signal, so that nothing that the signal causes counts.
                    self._abort(reason)
                    if token.reason:
                        suite_process.signal_group(process, signal.SIGINT)
                        self._wait_for_teardown(waiter)
                    return 1
                waiter.join(POLL_SECONDS)
            return process.returncode

    def _wait_for_teardown(self, waiter: threading.Thread) -> None:
        token, deadline = self._context.cancel_token, time.monotonic() + TEARDOWN_SECONDS
        self._supervisor.stop_all_jobs(by=token.cause)
        while waiter.is_alive() and time.monotonic() < deadline and not token.skip_teardown:
            self._supervisor.poll()
            waiter.join(POLL_SECONDS)

    def _abort(self, reason: str) -> str:
        if not self._supervisor.history.refresh().aborted:
            self._journal.write(ShardAborted(reason))
        return reason
