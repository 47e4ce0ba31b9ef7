"""Recording each test as pytest runs it. Nothing here runs a test, or changes what pytest does with one."""

from __future__ import annotations

import contextlib
import functools
import traceback
import warnings
from collections import defaultdict, deque
from typing import Any, Generator, Iterator

import pytest

from pytest_relgate._hooks import compat, reports
from pytest_relgate._hooks.collection import Collection, Test
from pytest_relgate._hooks.compat import Finalizer, FixtureDef
from pytest_relgate._hooks.time_limit import TimeoutGuard
from pytest_relgate._process import imports
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.locks import Held, Slots
from pytest_relgate._process.unpatched import now, random_id, real
from pytest_relgate._protocol import events
from pytest_relgate._protocol.events import Phase, PhaseResult

_POLL_SECONDS = 0.02
_KEEP_SLOT_SECONDS = 0.1
_RECORD_METRIC = "record_metric"


class Recorder:
    """Registers the hooks of a process that runs tests, and records what happens around those tests."""

    def __init__(self, context: WorkerContext, config: pytest.Config, collection: Collection) -> None:
        self._context = context
        self._config = config
        self._collection = collection
        self.fixtures = WiderFixtures(context)
        self.guard = TimeoutGuard()
        self.attempt = ""
        config.pluginmanager.register(self.fixtures, "relgate-wider-fixtures")
        config.pluginmanager.register(self.guard, "relgate-time-limit")
        if compat.worker_input(config):
            self.guard.install()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        # Registered after every conftest.py, its hooks are the outermost and see each report's last state.
        hooks = _TestHooks(self._context, self, self._collection.selected, session)
        self._config.pluginmanager.register(hooks, "relgate-test-hooks")
        yield
        hooks.release_slot()
        self.start_session_teardown()

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = reports.cannot_fail_warning(warning_message)
        if text:
            self._context.journal.write(events.WarningRecorded(self._context.attempt_id, text))

    def start_attempt(self, test: str, time_limit: float) -> None:
        context = self._context
        self.attempt = random_id()
        failover = context.config.failover and len(context.config.planned.get(test, ())) > 1
        self.guard.attempt = events.AttemptStarted(
            self.attempt, test, context.spec.region, context.worker_name, time_limit, real.getpid(), failover
        )
        context.journal.write(self.guard.attempt)

    def end_attempt(self) -> None:
        attempt, self.attempt = self.attempt, ""
        imports.record_loaded()
        if self._context.has_work():
            self._context.stop_jobs(self._context.attempt_id)
        self._context.journal.write(events.AttemptEnded(attempt))

    def start_session_teardown(self) -> None:
        """Start a timed attempt for the session's teardown, unless an interrupted test's is still open."""
        if not self.attempt:
            self.start_attempt("", self._context.config.time_limit)

    def end_session(self) -> None:
        """A worker's process lives until the whole pytest ends, so it must not keep what others wait for."""
        if self.attempt and self.guard.attempt and not self.guard.attempt.test:
            self.end_attempt()
        self._context.stop_jobs(self._context.worker_name)  # These started outside any test.


class _TestHooks:
    """The hooks around each test and each of its phases."""

    def __init__(
        self, context: WorkerContext, recorder: Recorder, tests: list[Test], session: pytest.Session
    ) -> None:
        self._context = context
        self._recorder = recorder
        self._session = session
        self._tests: defaultdict[int, deque[Test]] = defaultdict(deque)  # A hook can list an item twice.
        for test in tests:
            self._tests[id(test.item)].append(test)
        self._test: Test | None = None
        self._was_set_up = False
        self._has_failed = False
        shard = context.config
        self._slots = Slots(f"{shard.shared}/workers", shard.workers)
        self._held: Held | None = None
        self._held_since = 0.0
        shares_its_tests = shard.worker_specs.count(context.spec) > 1
        self._end_of_batch = compat.add_end_of_batch(session) if shares_its_tests else None
        if shard.worker_specs:
            compat.filter_items(session.config, self._passes_over)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, Any, None]:
        waiting = self._tests[id(item)]
        if not waiting:
            yield
            return
        test = self._test = waiting.popleft() if len(waiting) > 1 else waiting[0]
        with self._slot(is_followed=nextitem not in (None, self._end_of_batch)):
            self._start(test)
            outcome = yield
            if not outcome.excinfo:
                for name, value in item.user_properties:
                    attempt = self._recorder.attempt
                    self._context.journal.write(events.PropertyRecorded(attempt, str(name), str(value)))
                self._recorder.end_attempt()
        self._test = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        if self._test and self._was_set_up:  # Another plugin is running the test again.
            self._recorder.end_attempt()
            self._start(self._test)
        self._was_set_up = True
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        made = yield
        if made.excinfo:
            return
        report, error = made.get_result(), call.excinfo.value if call.excinfo else None
        self._recorder.fixtures.record_use(item)
        result = reports.result_of(report, error)
        self._record_swallowed_timeout(result)
        if result is PhaseResult.FAILED:
            if not self._recorder.fixtures.has_recorded(error):
                self._record_failure(report, error)
        elif result is PhaseResult.SKIPPED or call.when == "call":  # Another phase's pass proves nothing.
            message = reports.summary_of(report) if result is PhaseResult.SKIPPED else ""
            self._context.journal.write(
                events.PhaseFinished(self._recorder.attempt, Phase(call.when), result, message)
            )
        report.relgate_phase_failed = result is PhaseResult.FAILED

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, Any, None]:
        """Record a failure that no `pytest_runtest_makereport` showed, and mark the report for ExitStatus."""
        self._has_failed = self._has_failed or getattr(report, "relgate_phase_failed", False)
        if report.failed and not self._has_failed:
            self._record_failure(report, None)
            self._has_failed = True
        report.relgate_attempt_failed = self._has_failed
        yield
        if report.failed and not self._has_failed:  # A plugin has changed the report just now.
            self._record_failure(report, None)

    def _passes_over(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Return whether xdist must not run the item. Older versions would go on after -x."""
        if item is self._end_of_batch and nextitem is None:
            self._tear_down_session()
        return item is self._end_of_batch or bool(self._session.shouldfail or self._session.shouldstop)

    def _start(self, test: Test) -> None:
        self._was_set_up = self._has_failed = False
        self._recorder.start_attempt(test.id, test.time_limit)

    def _record_swallowed_timeout(self, result: PhaseResult) -> None:
        """Fail a test that went on after pytest-timeout had fired, while its job was still running."""
        guard = self._recorder.guard
        limit, guard.expired_timeout = guard.expired_timeout, None
        if limit is not None and result is not PhaseResult.FAILED:
            for job in [job for job in self._context.attempt().used_jobs() if not job.ended][:1]:
                message = f"The job {job.name} was still running at the test's timeout of {limit:g} s."
                reports.record_failure(self._context, Phase.TIME_LIMIT, None, message, "")

    def _record_failure(self, report: pytest.TestReport, error: BaseException | None) -> None:
        message = (
            reports.summary_of(report) if report.failed or not error else f"{type(error).__name__}: {error}"
        )
        reports.record_failure(
            self._context, Phase(report.when), error, message, report.longreprtext, reports.output_of(report)
        )

    def _tear_down_session(self) -> None:
        """No test of this worker knew that it was the last, so the session's fixtures are still set up."""
        recorder = self._recorder
        recorder.start_session_teardown()
        recorder.fixtures.before_teardown(self._session, None)
        try:
            with recorder.guard.interruptible():
                compat.tear_down_session(self._session)
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except BaseException as error:
            if not recorder.fixtures.has_recorded(error) and not isinstance(error, reports.SKIPS):
                reports.record_failure(self._context, Phase.FIXTURE_TEARDOWN, error, repr(error), "")

    @contextlib.contextmanager
    def _slot(self, *, is_followed: bool) -> Iterator[None]:
        """Hold one of the slots that limit how many tests run at once, over all shards.

        It is kept while a fixture's job runs. Tests that wait for that job's quota or name could otherwise
        take every slot, and the fixture would never end. It is also kept from one quick test to the next.
        """
        while self._held is None:
            self._held, self._held_since = self._slots.take(), now()
            if self._held is None:
                real.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            is_quick = is_followed and now() - self._held_since < _KEEP_SLOT_SECONDS
            if not is_quick and not (self._context.has_work() and self._context.worker().holds_resources):
                self.release_slot()

    def release_slot(self) -> None:
        if self._held:
            self._held.release()
        self._held = None


class WiderFixtures:
    """Follows the fixtures that outlive a test. They own their jobs and the errors of their teardown."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._instances: dict[FixtureDef, str] = {}
        self._running = "", False
        self._recorded_errors: list[BaseException] = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef, request: Any) -> Generator[None, Any, None]:
        if isinstance(request.node, pytest.Item):  # Outside a class, the class scope also ends with the test.
            yield
            return
        instance = self._instances[fixturedef] = f"{fixturedef.argname}-{random_id(8)}"
        subject = f"the {fixturedef.scope} fixture {fixturedef.argname}"
        compat.wrap_fixture_finalizers(fixturedef, functools.partial(self._observed, instance, subject))
        with self._inside(instance, teardown=False):
            outcome = yield
        if outcome.excinfo and not issubclass(outcome.excinfo[0], KeyboardInterrupt):
            self._context.stop_jobs(instance)

    @pytest.hookimpl(trylast=True)
    def pytest_fixture_post_finalizer(self, fixturedef: FixtureDef) -> None:
        if fixturedef in self._instances:
            compat.unwrap_fixture_finalizers(fixturedef)
            self._context.stop_jobs(self._instances.pop(fixturedef))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        self.before_teardown(item.session, nextitem)

    def before_teardown(self, session: pytest.Session, nextitem: pytest.Item | None) -> None:
        """Also observe the finalizers that were added to a class, a module or the session directly."""
        compat.wrap_collector_finalizers(
            session,
            nextitem,
            lambda node, finalizer: self._observed("", node.nodeid or "the session", finalizer),
        )

    def record_use(self, item: pytest.Item) -> None:
        """Record which fixtures' jobs, commands and metrics the running test depends on."""
        if not self._instances:
            return
        names = compat.requested_fixtures(item)
        if _RECORD_METRIC not in names and not self._context.has_work():
            return
        history = self._context.history()
        with_work = history.fixture_jobs.keys() | history.fixture_runtimes.keys()
        if with_work or _RECORD_METRIC in names:
            attempt = self._context.attempt()
            used = {instance for fixture, instance in self._instances.items() if fixture.argname in names}
            used -= {self._instances.get(fixture, "") for fixture in compat.overridden_fixtures(item)}
            if _RECORD_METRIC not in names:  # Otherwise any of them may record one, even in its teardown.
                used &= with_work
            new = sorted(used - attempt.fixture_jobs.keys())
            if new:
                self._context.journal.write(events.FixturesUsed(attempt.started.attempt, new))

    def has_recorded(self, error: BaseException | None) -> bool:
        """Return whether the error, or each one in a group of errors, is from a wider fixture's teardown."""
        if any(error is recorded for recorded in self._recorded_errors):
            return True
        group = (
            getattr(error, "exceptions", None) if type(error).__name__.endswith("ExceptionGroup") else None
        )
        return bool(group) and all(map(self.has_recorded, group or ()))

    def _observed(self, instance: str, subject: str, finalizer: Finalizer) -> Finalizer:
        def run() -> None:
            __tracebackhide__ = True
            try:
                with self._inside(instance, teardown=True):
                    finalizer()
            except (KeyboardInterrupt, pytest.exit.Exception, *reports.SKIPS):
                raise
            except BaseException as error:
                self._recorded_errors.append(error)
                cause = "".join(traceback.format_exception_only(type(error), error)).strip()
                message = f"The teardown of {subject} failed: {cause}"
                reports.record_failure(
                    self._context, Phase.FIXTURE_TEARDOWN, error, message, traceback.format_exc()
                )
                raise

        return run

    @contextlib.contextmanager
    def _inside(self, instance: str, *, teardown: bool) -> Iterator[None]:
        outer, self._running = self._running, (instance, teardown)
        self._context.journal.write(events.FixtureRunning(self._context.worker_name, *self._running))
        try:
            yield
        finally:
            self._running = outer
            self._context.journal.write(events.FixtureRunning(self._context.worker_name, *outer))
