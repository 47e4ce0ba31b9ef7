"""xdist's worker side: runs a ticket's test in its region, with retries and failover."""

from __future__ import annotations

import contextlib
import os
import random
import sys
import time
import uuid
from pathlib import Path
from typing import Any, Generator, Iterator

import pytest

from pytest_relgate._aws.interception import BotocoreInterceptor
from pytest_relgate._hooks.recording import record_failure, record_phase, summary_of
from pytest_relgate._hooks.tickets import Pause, Ticket
from pytest_relgate._hooks.time_limit import Watchdog
from pytest_relgate._process.context import ShardContext
from pytest_relgate._process.locks import Slots
from pytest_relgate._protocol import events
from pytest_relgate._protocol.journal import ATTEMPT_VARIABLE
from pytest_relgate._protocol.runtime import IMAGE_VARIABLE
from pytest_relgate.fixtures import PLACE, Place

_LONGEST_BACKOFF = 300


class Runner:
    def __init__(self, shard: ShardContext, watch: BotocoreInterceptor, config: pytest.Config) -> None:
        self._shard = shard
        self._settings = shard.settings
        self._config = config
        self._watch = watch
        self._slots = Slots(Path(shard.settings.shared, "workers"), shard.settings.workers)
        self._watchdog = Watchdog(shard, watch)
        self._ticket: Ticket | None = None
        self._setups = 0
        config.pluginmanager.register(self._watchdog, "relgate-watchdog")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if isinstance(item, Ticket):
            self._ticket = item
            with self._slot():
                self._run(item)
        elif isinstance(item, Pause):
            upcoming = nextitem if isinstance(nextitem, Ticket) else None
            stays = upcoming and self._place(upcoming, upcoming.regions[0]) == self._config.stash[PLACE]
            self._end_attempt(item.session, keep_for=upcoming.test if upcoming and stays else None)
        else:
            return None
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        self._setups += call.when == "setup"
        if call.when == "setup" and self._setups > 1:  # another plugin runs the test again
            self._close_attempt()
            self._begin_attempt(setups=1)
        record_phase(self._shard, report, call.excinfo.value if call.excinfo else None)
        report.relgate_saw = report.outcome

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and getattr(report, "relgate_saw", None) != "failed":
            record_failure(self._shard, str(report.when), None, summary_of(report), report.longreprtext)
        if self._ticket:
            report.nodeid = self._ticket.nodeid  # xdist insists on the id that it handed out

    def _run(self, ticket: Ticket) -> None:
        """Leave the last attempt open: its wider fixtures are torn down in the pause that follows."""
        regions = list(ticket.regions)
        retries, rounds, worth_a_round = self._settings.retries, 0, False
        while True:
            self._try(ticket, regions[0])
            judgement = self._shard.attempt().judge()
            wait = 0.0
            if judgement.outcome == "failed" and retries:
                retries -= 1
            elif judgement.outcome == "infra":
                worth_a_round = worth_a_round or judgement.transient
                regions.pop(0)
                if not regions and worth_a_round and rounds < self._settings.policy.rounds:
                    wait = min(self._settings.policy.backoff * 2**rounds, _LONGEST_BACKOFF) * random.uniform(
                        0.5, 1
                    )
                    regions, rounds, worth_a_round = list(ticket.regions), rounds + 1, False
                if not regions:
                    return
            else:
                return
            self._end_attempt(ticket.session, keep_for=None)
            time.sleep(wait)

    def _try(self, ticket: Ticket, region: str) -> None:
        test = ticket.test
        self._move_to(self._place(ticket, region))
        self._begin_attempt()
        test._report_sections.clear()
        with self._watchdog.watching():
            # With its parent as the next item, only the test's own fixtures are torn down.
            self._config.hook.pytest_runtest_protocol(item=test, nextitem=test.parent)
        if getattr(test, "cls", None):  # a test method gets a new instance for each try
            vars(test).pop("_instance", None)
            vars(test).pop("_obj", None)
        running = any(not job.ended for job in self._watch.refresh_jobs())
        if running or self._shard.attempt().judge().outcome in ("infra", "missing"):
            # A wider fixture may hold that job or that trouble. The next test gets a new one.
            self._tear_down(ticket.session, keep_for=None)
        self._watch.stop_jobs(by="cleanup")

    def _place(self, ticket: Ticket, region: str) -> Place:
        regions = ticket.regions[ticket.regions.index(region) :]
        return Place(region, regions, self._settings.image(ticket.test.nodeid, region))

    def _move_to(self, place: Place) -> None:
        self._config.stash[PLACE] = place
        os.environ[IMAGE_VARIABLE] = place.image.pinned if place.image else ""
        if place.region and os.environ.get("AWS_DEFAULT_REGION") != place.region:
            os.environ.update(AWS_DEFAULT_REGION=place.region, AWS_REGION=place.region)
            if "boto3" in sys.modules:
                sys.modules["boto3"].DEFAULT_SESSION = None  # type: ignore[attr-defined]

    def _begin_attempt(self, *, setups: int = 0) -> None:
        assert self._ticket
        name = os.environ[ATTEMPT_VARIABLE] = uuid.uuid4().hex[:12]
        worker = self._config.workerinput["workerid"]  # type: ignore[attr-defined]
        self._setups, place = setups, self._config.stash[PLACE]
        self._shard.journal.write(
            events.AttemptStarted(
                name,
                self._ticket.test.nodeid,
                place.region,
                worker,
                self._ticket.time_limit,
                os.getpid(),
                len(place.failover) > 1,
            )
        )

    def _end_attempt(self, session: pytest.Session, *, keep_for: pytest.Item | None) -> None:
        self._tear_down(session, keep_for=keep_for)
        self._close_attempt()

    def _tear_down(self, session: pytest.Session, *, keep_for: pytest.Item | None) -> None:
        """Tear down the fixtures that the next test does not share; an error there is this attempt's."""
        with self._watchdog.watching(afresh=True):
            call = pytest.CallInfo.from_call(
                lambda: session._setupstate.teardown_exact(keep_for), "teardown", reraise=KeyboardInterrupt
            )
        if call.excinfo:
            error = call.excinfo
            record_failure(
                self._shard, "teardown", error.value, error.exconly(), str(error.getrepr(style="short"))
            )

    def _close_attempt(self) -> None:
        self._watch.stop_jobs(by="cleanup")
        self._shard.journal.write(events.AttemptEnded(self._shard.attempt_id))

    @contextlib.contextmanager
    def _slot(self) -> Iterator[None]:
        held = self._slots.take()
        while held is None:
            time.sleep(0.02)
            held = self._slots.take()
        try:
            yield
        finally:
            held.release()
