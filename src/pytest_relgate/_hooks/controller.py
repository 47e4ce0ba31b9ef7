"""The hooks of xdist's controller: starting a worker for each region, and noticing how each one ends."""

from __future__ import annotations

import time
from typing import Any, Generator, Sequence

import pytest

from pytest_relgate._hooks import compat
from pytest_relgate._hooks.compat import WorkerNode
from pytest_relgate._hooks.scheduler import BatchScheduler
from pytest_relgate._process.context import ShardContext
from pytest_relgate._protocol import events, variables
from pytest_relgate._protocol.shard_config import WorkerSpec

_POLL_SECONDS = 0.005


class Controller:
    def __init__(self, context: ShardContext, config: pytest.Config) -> None:
        self._context = context
        self._config = config
        self._specs = context.config.worker_specs
        self._nodes: list[WorkerNode] = []
        compat.start_workers(config, len(self._specs))

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """These variables are set before a worker imports any conftest.py."""
        for position, (gateway_spec, spec) in enumerate(zip(specs, self._specs)):
            gateway_spec.env.update({**spec.environment(), variables.WORKER_SPEC: str(position)})
            compat.run_in_main_thread(gateway_spec)

    def pytest_configure_node(self, node: WorkerNode) -> None:
        node.workerinput["relgate_dist"] = self._config.option.dist
        self._nodes.append(node)
        self._context.journal.write(events.WorkerStarted(compat.name_of(node)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, Any, None]:
        """No scheduler of a conftest.py could know which worker serves which region."""
        outcome = yield
        outcome.force_result(BatchScheduler(self._context.config, self._spec_of, self._collection_of))

    def pytest_testnodedown(self, node: WorkerNode) -> None:
        write, name, crashed = (
            self._context.journal.write,
            compat.name_of(node),
            not compat.has_finished(node),
        )
        running = self._context.history().worker(name).running
        if crashed and running:
            write(
                events.AttemptCrashed(
                    running.started.attempt, "The worker crashed or exited during the test."
                )
            )
        elif crashed:
            write(events.SessionFailed("a worker died outside any test, with no exit status of pytest's"))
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
