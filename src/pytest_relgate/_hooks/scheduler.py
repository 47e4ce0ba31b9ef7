"""xdist's controller side: hands out one ticket at a time, and records how the shard ended."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, Generator, Iterator, Sequence

import pytest

from pytest_relgate._hooks import tickets
from pytest_relgate._process.context import ShardContext
from pytest_relgate._protocol import events

Worker = Any  # xdist.workermanage.WorkerController

_CUTTING_OPTIONS = {"collectonly": "--collect-only", "setupplan": "--setup-plan", "setuponly": "--setup-only"}


class LongestFirst:
    """xdist's Scheduling protocol. Tests of unknown length count as long, and keep their order.

    With `spread`, the least busy region comes first, so that workers do not all wait for one's quota.
    """

    def __init__(self, durations: dict[str, float], *, spread: bool) -> None:
        self._durations = durations
        self._spread = spread
        self._indices: dict[Worker, dict[str, int]] = {}
        self._running: dict[Worker, str] = {}
        self._seen: set[str] = set()
        self._pending: list[str] = []

    @property
    def nodes(self) -> list[Worker]:
        return list(self._indices)

    @property
    def collection_is_completed(self) -> bool:
        return bool(self._seen)

    @property
    def tests_finished(self) -> bool:
        return self.collection_is_completed and not self.has_pending

    @property
    def has_pending(self) -> bool:
        return bool(self._pending or self._running)

    def add_node(self, node: Worker) -> None:
        self._indices[node] = {}

    def add_node_collection(self, node: Worker, collection: Sequence[str]) -> None:
        self._indices[node] = {ticket: index for index, ticket in enumerate(collection)}
        new = [ticket for ticket in collection if ticket not in self._seen and ticket != tickets.PAUSE]
        self._seen.update(collection)
        self._pending = sorted(self._pending + new, key=self._rank)

    def mark_test_complete(self, node: Worker, item_index: int, duration: float = 0) -> None:
        if item_index != self._indices[node][tickets.PAUSE]:
            del self._running[node]
            self.schedule()

    def remove_node(self, node: Worker) -> None:
        """Name no crashed item: the journal knows it, and xdist would mistake pytest.exit for a crash."""
        del self._indices[node]
        self._running.pop(node, None)

    def schedule(self) -> None:
        for node, indices in self._indices.items():
            if not indices or node in self._running or node.shutting_down:
                continue
            ticket = self._next_of(each for each in self._pending if each in indices)
            if ticket is None:
                node.shutdown()
            else:
                self._pending.remove(ticket)
                self._running[node] = ticket
                node.send_runtest_some([indices[ticket], indices[tickets.PAUSE]])

    def _next_of(self, ranked: Iterator[str]) -> str | None:
        if not self._spread:
            return next(ranked, None)
        busy = Counter(tickets.split(ticket)[1] for ticket in self._running.values())
        return min(ranked, key=lambda ticket: busy[tickets.split(ticket)[1]], default=None)

    def _rank(self, ticket: str) -> tuple[float, str]:
        test, region = tickets.split(ticket)
        return -self._durations.get(test, math.inf), region


class Controller:
    def __init__(self, shard: ShardContext, config: pytest.Config) -> None:
        self._shard = shard
        cutting = [flag for name, flag in _CUTTING_OPTIONS.items() if config.getoption(name, False)]
        self._cut_short = f"pytest ran with {cutting[0]} (see addopts)" if cutting else ""

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_xdist_make_scheduler(self) -> LongestFirst:
        settings = self._shard.settings
        return LongestFirst(settings.durations, spread=any(settings.policy.quotas.values()))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Worker, error: object) -> None:
        if error is None or hasattr(node, "workeroutput"):
            return
        self._cut_short = self._cut_short or "pytest's workers died"
        for name, attempt in list(self._shard.history().attempts.items()):
            if attempt.began.worker == node.gateway.id and attempt.ended is None:
                self._shard.journal.write(
                    events.AttemptCrashed(name, "The worker crashed or exited during the test.")
                )

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._cut_short = f"pytest stopped early: {excinfo.value or 'interrupted'}"

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._cut_short = f"pytest had an internal error: {str(excinfo.value).strip().rpartition(chr(10))[2]}"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo is None:
            self._shard.journal.write(events.SessionFinished(int(session.exitstatus), self._cut_short))
