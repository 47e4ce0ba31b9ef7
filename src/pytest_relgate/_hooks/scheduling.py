"""Having xdist start a worker for each region and image, and giving each worker only its own tests."""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, Callable, Generator, List, Sequence

import pytest

from pytest_relgate._hooks import compat
from pytest_relgate._hooks.compat import END_OF_BATCH, WorkerNode
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._protocol import events, variables
from pytest_relgate._protocol.shard_config import ShardConfig, WorkerSpec

Batch = List[str]

_POLL_SECONDS = 0.005
_LEAST_TEST_SECONDS = 0.005
_MERGED_SECONDS = 0.3  # Batches that should take less than this in all are handed out as one.
# A new test is taken for quick once so many of its file's have passed in a row, each within so long.
_QUICK_PASSES, _QUICK_SECONDS = 30, 0.02


class Controller:
    """The hooks of xdist's controller. They start the workers, and record how each one ends."""

    def __init__(self, context: WorkerContext, config: pytest.Config) -> None:
        self._context = context
        self._config = config
        self._specs = context.config.worker_specs
        self._nodes: list[WorkerNode] = []
        self._scheduler = BatchScheduler(context.config, self._spec_of, self._collection_of)
        compat.start_workers(config, len(self._specs))

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """These variables are set before a worker imports any conftest.py."""
        for position, (gateway_spec, spec) in enumerate(zip(specs, self._specs)):
            gateway_spec.env.update({**spec.environment(), variables.WORKER_SPEC: str(position)})
            compat.run_in_main_thread(gateway_spec)

    def pytest_configure_node(self, node: WorkerNode) -> None:
        node.workerinput["relgate_dist"] = self._config.option.dist
        compat.receive_packed_events(node)
        self._nodes.append(node)
        self._context.journal.write(events.WorkerStarted(compat.name_of(node)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, Any, None]:
        """No scheduler of a conftest.py could know which worker serves which region."""
        outcome = yield
        outcome.force_result(self._scheduler)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._scheduler.observe(report)

    def pytest_testnodedown(self, node: WorkerNode) -> None:
        write, name, crashed = (
            self._context.journal.write,
            compat.name_of(node),
            not compat.has_finished(node),
        )
        running = self._context.history().worker(name).running if crashed else None
        if running:
            write(
                events.AttemptCrashed(
                    running.started.attempt, "The worker crashed or exited during the test."
                )
            )
        elif crashed:
            write(events.SessionFailed("a worker died outside any test, before pytest gave an exit status"))
        if crashed:
            write(events.SessionCutShort("pytest's workers died"))
        write(events.WorkerExited(name, crashed))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, Any, None]:
        compat.wait_for_workers(self._nodes)
        yield
        for node in filter(compat.has_finished, self._nodes):
            status = compat.exit_status_of(node)
            if status != 0:
                reason = f"after its last test, a worker's process ended with status {status}"
                self._context.journal.write(events.SessionFailed(reason))

    def _spec_of(self, node: WorkerNode) -> WorkerSpec:
        return self._specs[int(compat.environment_of(node)[variables.WORKER_SPEC])]

    def _collection_of(self, node: WorkerNode) -> events.CollectionFinished:
        """Wait for the journal, since xdist announces a collection while hooks can still change it."""
        name = compat.name_of(node)
        while not self._context.history().worker(name).collection and not node.shutting_down:
            time.sleep(_POLL_SECONDS)
        return self._context.history().worker(name).collection or events.CollectionFinished(name, "", [], [])


@dataclass
class _Queue:
    """The batches that are left for the workers of one region and image."""

    is_shared: bool
    batches: deque[Batch] = field(default_factory=deque)
    known: set[str] | None = None  # Every test that was ever queued. It is None until a worker has collected.


@dataclass
class _Worker:
    queue: _Queue
    index_of: dict[str, int] | None = None  # It is None until the worker has collected.
    running: deque[str] = field(default_factory=deque)


class BatchScheduler:
    """A worker that is alone in its region gets all of its tests at once, in pytest's own order.

    Workers that share a region each take one batch at a time, the longest first.
    """

    def __init__(
        self,
        config: ShardConfig,
        spec_of: Callable[[WorkerNode], WorkerSpec],
        collection_of: Callable[[WorkerNode], events.CollectionFinished],
    ) -> None:
        self._config = config
        self._spec_of = spec_of
        self._collection_of = collection_of
        specs = config.worker_specs
        self._queues = {spec: _Queue(is_shared=specs.count(spec) > 1) for spec in specs}
        self._workers: dict[WorkerNode, _Worker] = {}
        self._quick_passes: Counter[str] = Counter()

    @property
    def nodes(self) -> list[WorkerNode]:
        return list(self._workers)

    @property
    def collection_is_completed(self) -> bool:
        """No worker waits for another's collection."""
        return True

    @property
    def has_pending(self) -> bool:
        return not self.tests_finished

    @property
    def tests_finished(self) -> bool:
        queued = any(queue.known is None or queue.batches for queue in self._queues.values())
        return not queued and not any(worker.running for worker in self._workers.values())

    def add_node(self, node: WorkerNode) -> None:
        self._workers[node] = _Worker(self._queues[self._spec_of(node)])

    def add_node_collection(self, node: WorkerNode, *_: object, **__: object) -> None:
        """Take the tests from the journal, where two with the same node id can be told apart."""
        worker, collection = self._workers[node], self._collection_of(node)
        worker.index_of = {test: index for index, test in enumerate(collection.tests)}
        queue, known = worker.queue, worker.queue.known or set()
        batches = [[collection.tests[index] for index in batch] for batch in collection.batches]
        if not queue.is_shared:  # It has no placeholder item to end a batch, so its tests form one batch.
            left = {test for batch in queue.batches for test in batch}
            batches, known = [collection.tests], known - left
            queue.batches.clear()
        for batch in batches:
            new = [test for test in batch if test not in known]
            queue.batches.extend([new] if new else [])
        queue.batches = deque(sorted(queue.batches, key=self._duration, reverse=True))
        queue.known = known | set(collection.tests)

    def observe(self, report: pytest.TestReport) -> None:
        """Count each file's quick passes in a row. A skip is quick too, but says nothing of the next test."""
        if not report.passed or report.duration >= _QUICK_SECONDS:
            self._quick_passes[_file_of(report.nodeid)] = 0
        elif report.when == "call":
            self._quick_passes[_file_of(report.nodeid)] += 1

    def mark_test_complete(self, node: WorkerNode, item_index: int, duration: float = 0) -> None:
        worker = self._workers.get(node)
        if worker and worker.running and item_index != END_OF_BATCH:
            worker.running.popleft()
            if not worker.running:
                self.schedule()

    def remove_node(self, node: WorkerNode) -> None:
        """Name no crashed item: the journal knows it, and xdist would mistake pytest.exit for a crash."""
        worker = self._workers.pop(node)
        queue, rest = worker.queue, list(worker.running)[1:]
        if not compat.has_finished(node):
            queue.batches.extendleft([rest] if rest else [])  # xdist is about to start a replacement.
        elif not any(other.queue is queue for other in self._workers.values()):
            queue.batches.clear()  # Its session has ended, and no worker is left for these.
            queue.known = queue.known or set()
        self.schedule()

    def schedule(self) -> None:
        active = self._active_queues()
        for node, worker in self._workers.items():
            if worker.index_of is None or worker.running or node.shutting_down:
                continue
            if not worker.queue.batches:
                node.shutdown()
            elif any(worker.queue is queue for queue in active):
                self._send_batch(node, worker, worker.index_of)

    def _active_queues(self) -> list[_Queue]:
        """Return the queues that may be worked on.

        With fewer `workers` than regions, a region waits until an earlier one has torn its session down.
        """
        unfinished = [
            queue
            for queue in self._queues.values()
            if queue.known is None
            or queue.batches
            or any(worker.queue is queue for worker in self._workers.values())
        ]
        return unfinished[: self._config.workers]

    def _send_batch(self, node: WorkerNode, worker: _Worker, index_of: dict[str, int]) -> None:
        batches = worker.queue.batches
        # Workers collect different tests if their ids are random.
        batch = next((batch for batch in batches if any(test in index_of for test in batch)), [])
        if batch:
            batches.remove(batch)
            batch = batch + self._quick_batches(batches, _MERGED_SECONDS - self._duration(batch))
            worker.running.extend(test for test in batch if test in index_of)
            indices = [index_of[test] for test in worker.running]
            node.send_runtest_some([*indices, END_OF_BATCH] if batches else indices)
        if not batch or not batches:  # pytest then knows the last test, and ends the session with it.
            node.shutdown()

    def _quick_batches(self, batches: deque[Batch], seconds: float) -> Batch:
        """Take the next batches while they fit, since handing one out costs as much as a quick test.

        A short queue is left as it is, so that all workers share it.
        """
        tests: Batch = []
        most = len(batches) // (4 * len(self._config.worker_specs))
        while len(tests) < most and (seconds := seconds - self._duration(batches[0])) > 0:
            tests += batches.popleft()
        return tests

    def _duration(self, batch: Batch) -> float:
        return sum(max(self._expected_seconds(test), _LEAST_TEST_SECONDS) for test in batch)

    def _expected_seconds(self, test: str) -> float:
        is_quick = self._quick_passes[_file_of(test)] >= _QUICK_PASSES
        return self._config.durations.get(test, _QUICK_SECONDS if is_quick else math.inf)


def _file_of(test: str) -> str:
    return test.partition("::")[0]
