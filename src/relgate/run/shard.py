"""Running a shard: one launch of pytest for each of its rounds, from the register to the JUnit file."""

import random
import secrets
import signal
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from pytest_relgate._protocol.events import ResultsInvalidated, SessionFailed, ShardAborted
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from relgate import files
from relgate.candidate import source
from relgate.envs import venvs
from relgate.report.progress import ShardView
from relgate.run import briefing, closing, command, processes, rounds
from relgate.run.assignments import Assignment
from relgate.run.invocation import Invocation
from relgate.run.rounds import Round
from relgate.run.supervision import POLL_SECONDS, Supervisor
from relgate.text import (
    listed,
)
from relgate.verdict import evidence
from relgate.verdict.shardfile import ShardReport, Stamp

TEARDOWN_SECONDS = 60  # How long the fixtures of an interrupted pytest have for their teardown.


class Shard:
    def __init__(self, invocation: Invocation, assignment: Assignment, durations: dict[str, float]) -> None:
        self.invocation = invocation
        self.assignment = assignment
        self.durations = durations
        self.view = ShardView(assignment.suite, assignment.env, assignment.starts)

    def run(self, processes: int) -> None:
        """Run round after round, with up to that many xdist workers, until nothing is left to try."""
        invocation = self.invocation
        policy = briefing.retry_policy(invocation.workshop.project, invocation.plan, self.assignment.suite)
        done: list[tuple[Round, ShardReport]] = []
        try:
            while (upcoming := rounds.next_round(self.assignment, done, policy)) is not None:
                self._back_off(upcoming.backoff * random.uniform(0.5, 1))
                if done and invocation.halt.reason:
                    return
                launch = _Launch(self, upcoming, processes)
                done.append((upcoming, launch.run()))
                if launch.invalidated:
                    return
        finally:
            self.view.over = True

    def _back_off(self, seconds: float) -> None:
        if seconds >= 1:
            with self.invocation.workshop.progress.open("a", encoding="utf-8") as progress:
                print(f"{self.assignment.name} tries its regions again in {seconds:.0f} s.", file=progress)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.invocation.halt.reason:
            time.sleep(POLL_SECONDS)


class _Launch:
    def __init__(self, shard: Shard, upcoming: Round, processes: int) -> None:
        self._invocation = invocation = shard.invocation
        self._assignment = assignment = shard.assignment
        self._id = f"{assignment.name}.{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}"
        self._folder = invocation.run_dir / evidence.SHARDS / self._id
        self._journal = Journal(self._folder / closing.JOURNAL)
        self._config = briefing.settings(
            invocation, assignment, upcoming, self._folder / closing.JOURNAL, shard.durations, processes
        )
        self._supervisor = Supervisor(self._journal, self._config.time_limit)
        self.invalidated = ""
        shard.view.histories.append(History(Journal(self._journal.path)))

    def run(self) -> ShardReport:
        stamp = self._stamp()
        evidence.register(self._invocation.run_dir, evidence.Launch(stamp=stamp))
        with self._supervisor:
            try:
                self._folder.mkdir(parents=True)
                self._config.save(self._folder / closing.SETTINGS)
                Path(self._journal.path).touch()
                self.invalidated = self._install() or self._test()
                if self.invalidated:
                    self._journal.write(ResultsInvalidated(self.invalidated))
            except OSError as error:
                raise files.unwritable(self._folder, error) from error
        return closing.close(self._folder, stamp, self._config)

    def _install(self) -> str:
        """Install the env if need be. Return why the shard cannot run, or ""."""
        workshop, env = self._invocation.workshop, self._assignment.env
        if why := workshop.why_unusable(self._assignment.suite, env):
            return self._abort(why)
        if env and not workshop.halves[env, "sdk"].installed:
            line = venvs.install_command(workshop.halves[env, "sdk"], workshop.progress)
            if self._wait_for(line, workshop.environment(env, ""), supervised=False):
                why = processes.last_words(self._folder / closing.LOG)
                return self._abort(workshop.unusable.setdefault(env, why))
        return ""

    def _test(self) -> str:
        """Run the tests. Return why their passes cannot be trusted, or ""."""
        workshop, plan = self._invocation.workshop, self._invocation.plan
        suite, env = self._assignment.suite, self._assignment.env
        environment = workshop.environment(env, next(iter(self._config.regions)))
        settings = self._folder / closing.SETTINGS
        if words := workshop.project.gate.suites[suite].command:
            line = command.command_line(settings, words)
            environment |= processes.plugin_variables(workshop, environment) if not env else {}
        else:
            own = briefing.pytest_arguments(workshop.project, self._config)
            workers = f"--numprocesses={len(self._config.worker_specs)}"
            line = processes.pytest_command(workshop, suite, settings, *own, "-v", workers)
        line = processes.in_session(workshop, suite, env, line, environment) if env else line
        status = self._wait_for(line, environment, supervised=True)

        history = self._supervisor.history.refresh()
        if not history.aborted and (not history.finished or not history.environment):
            cause = history.cut_short if history.finished and history.cut_short else "the shard broke off"
            return self._abort(f"{cause}: {processes.last_words(self._folder / closing.LOG)}")
        if status and not history.aborted:  # This counts only if the journal has no earlier reason.
            self._journal.write(
                SessionFailed("after its session, pytest's process ended with a status other than 0")
            )
        changes = source.changes_during_run(workshop.project.root, plan.files, plan.candidate)
        return f"the candidate changed during the run: {listed(changes)}" if changes else ""

    def _wait_for(self, line: list[str], environment: dict[str, str], *, supervised: bool) -> int:
        """Run the command until it ends or must be ended, and return its exit status."""
        halt = self._invocation.halt
        if halt.reason:
            self._abort(halt.reason)
            return 1
        workdir = processes.workdir(self._invocation.workshop.project, self._assignment.suite)
        with processes.running(
            line, environment=environment, cwd=workdir, log=self._folder / closing.LOG
        ) as process:
            ended = threading.Thread(target=process.wait)
            ended.start()
            while ended.is_alive():
                if reason := halt.reason or (self._supervisor.poll() if supervised else ""):
                    self._abort(reason)  # Before the signal, so that nothing that it causes counts.
                    if halt.reason:
                        processes.signal_group(process, signal.SIGINT)
                        self._await_teardown(ended)
                    return 1
                ended.join(POLL_SECONDS)
            return process.returncode

    def _await_teardown(self, ended: threading.Thread) -> None:
        halt, deadline = self._invocation.halt, time.monotonic() + TEARDOWN_SECONDS
        self._supervisor.stop_all_jobs(by=halt.by)
        while ended.is_alive() and time.monotonic() < deadline and not halt.at_once:
            self._supervisor.poll()
            ended.join(POLL_SECONDS)

    def _abort(self, reason: str) -> str:
        if not self._supervisor.history.refresh().aborted:
            self._journal.write(ShardAborted(reason))
        return reason

    def _stamp(self) -> Stamp:
        plan, assignment = self._invocation.plan, self._assignment
        earlier = {
            launch.stamp.id
            for launch in evidence.read_register(self._invocation.run_dir)
            if not launch.harmless
            and launch.stamp.plan_hash == plan.hash
            and assignment.overlaps(launch.stamp)
        }
        return Stamp(
            id=self._id,
            plan_hash=plan.hash,
            plan=plan.identity(),
            suite=assignment.suite,
            env=assignment.env,
            regions=list(self._config.regions),
            narrowed=self._invocation.narrowed,
            earlier=sorted(earlier),
            invocation=self._invocation.id,
        )
