"""One launch of a shard, from its entry in the register to its JUnit file."""

import secrets
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from pytest_relgate._protocol.events import ResultsInvalidated, ShardAborted
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from relgate import candidate, files
from relgate.run import briefing, closing, command, envs, janitor, processes
from relgate.run.assignments import Assignment
from relgate.run.invocation import Invocation
from relgate.run.supervision import Supervisor
from relgate.verdict import evidence, reasons
from relgate.verdict.shardfile import Stamp

LOG = "pytest.log"
_POLL = 0.1


class Shard:
    def __init__(self, invocation: Invocation, assignment: Assignment, durations: dict[str, float]) -> None:
        self.invocation = invocation
        self.assignment = assignment
        self.id = f"{assignment.name}.{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}"
        self.folder = invocation.run_dir / evidence.SHARDS / self.id
        self.journal = Journal(self.folder / closing.JOURNAL)
        self.settings = briefing.settings(invocation, assignment, self.folder / closing.JOURNAL, durations)
        self._history = History(self.journal)

    def run(self, workers: int) -> None:
        stamp = self._stamp()
        evidence.register(self.invocation.run_dir, evidence.Launch(stamp=stamp))
        try:
            self.folder.mkdir(parents=True)
            self.settings.save(self.folder / closing.SETTINGS)
            (self.folder / closing.JOURNAL).touch()
            if doubt := self._install() or self._test(workers):
                self.journal.write(ResultsInvalidated(doubt))
        except OSError as error:
            raise files.unwritable(self.folder, error) from error
        finally:
            janitor.stop_jobs(
                self.journal,
                self._history.refresh().attempts.values(),
                by=self.invocation.halt.by or "cleanup",
            )
        closing.close(self.folder, stamp, self.settings)

    def _install(self) -> str:
        """Return why the shard cannot run, if it cannot."""
        workshop, env = self.invocation.workshop, self.assignment.env
        if env in workshop.unusable:
            return self._abort(workshop.unusable[env])
        if env and not workshop.halves[env, "sdk"].installed:
            line = envs.install_command(workshop.halves[env, "sdk"], workshop.progress)
            if self._wait_for(line, workshop.environment(env, "")):
                return self._abort(workshop.unusable.setdefault(env, processes.last_words(self.folder / LOG)))
        return ""

    def _test(self, workers: int) -> str:
        """Return a doubt about every pass, if there is one."""
        workshop, each = self.invocation.workshop, self.assignment
        environment = workshop.environment(each.env, each.regions[0])
        settings = self.folder / closing.SETTINGS
        if words := workshop.project.gate.suites[each.suite].command:
            line = command.command_line(settings, words)
            environment |= processes.plugin_variables(workshop, environment) if not each.env else {}
        else:
            own = briefing.pytest_arguments(workshop.project, self.settings)
            line = processes.pytest_command(
                workshop, each.suite, settings, *own, "-v", f"--numprocesses={workers}", "--dist=load"
            )
        self._wait_for(
            processes.in_session(workshop, each.suite, each.env, line, environment) if each.env else line,
            environment,
            Supervisor(self._history, self.settings.time_limit).look,
        )
        finished = self._history.refresh().finished
        if not self._history.aborted and (not finished or not self._history.observed):
            cause = f"{finished.cut_short}: " if finished and finished.cut_short else "the shard broke off: "
            return self._abort(cause + processes.last_words(self.folder / LOG))
        changes = candidate.altered(
            workshop.project.root, self.invocation.plan.files, self.invocation.plan.candidate
        )
        return f"the candidate changed during the run: {reasons.listed(changes)}" if changes else ""

    def _wait_for(self, line: list[str], environment: dict[str, str], look: Callable[[], str] = str) -> int:
        halt = self.invocation.halt
        if not halt.reason:
            with processes.running(
                line,
                environment=environment,
                cwd=processes.workdir(self.invocation.workshop.project, self.assignment.suite),
                log=self.folder / LOG,
            ) as process:
                ended = threading.Thread(target=process.wait)
                ended.start()
                while ended.is_alive():
                    if reason := halt.reason or look():
                        self._abort(reason)  # before the kill, so that nothing that it causes counts
                        return 1
                    ended.join(_POLL)
                return process.returncode
        self._abort(halt.reason)
        return 1

    def _abort(self, reason: str) -> str:
        if not self._history.refresh().aborted:
            self.journal.write(ShardAborted(reason))
        return reason

    def _stamp(self) -> Stamp:
        plan, each = self.invocation.plan, self.assignment
        earlier = {
            launch.stamp.id
            for launch in evidence.read_register(self.invocation.run_dir)
            if not launch.harmless and launch.stamp.plan_hash == plan.hash and each.overlaps(launch.stamp)
        }
        return Stamp(
            id=self.id,
            plan_hash=plan.hash,
            plan=plan.identity(),
            suite=each.suite,
            env=each.env,
            regions=each.regions,
            narrowed=self.invocation.narrowed,
            earlier=sorted(earlier),
        )
