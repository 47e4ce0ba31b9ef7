"""Following the fixtures that outlive a test, which own their jobs and their teardown's errors."""

from __future__ import annotations

import contextlib
import functools
import traceback
from typing import Any, Generator, Iterator

import pytest

from pytest_relgate._hooks import compat, results
from pytest_relgate._hooks.compat import Finalizer, FixtureDef
from pytest_relgate._process.context import ShardContext
from pytest_relgate._process.unpatched import random_id
from pytest_relgate._protocol import events


class WiderFixtures:
    def __init__(self, context: ShardContext) -> None:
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
        """Record which fixtures' jobs the running test depends on."""
        with_jobs = self._context.history().fixture_jobs
        if with_jobs:
            attempt, names = self._context.attempt(), compat.requested_fixtures(item)
            used = {instance for fixture, instance in self._instances.items() if fixture.argname in names}
            new = sorted((used & with_jobs.keys()) - attempt.fixture_jobs.keys())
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
            except (KeyboardInterrupt, pytest.exit.Exception, *results.SKIPS):
                raise
            except BaseException as error:
                self._recorded_errors.append(error)
                cause = "".join(traceback.format_exception_only(type(error), error)).strip()
                message = f"The teardown of {subject} failed: {cause}"
                results.record_failure(
                    self._context, events.FIXTURE_TEARDOWN, error, message, traceback.format_exc()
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
