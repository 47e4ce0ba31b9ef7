"""Running shards side by side until they end, or until a signal ends them."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from pytest_relgate._protocol.events import StopCause
from pytest_relgate._protocol.journal import DamagedJournal
from relgate.errors import GateError
from relgate.plan.model import Plan
from relgate.report.progress import Progress
from relgate.run import estimates
from relgate.run.assignments import Assignment
from relgate.run.invocation import Halt, Invocation
from relgate.run.shard import Shard

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SAME_SIGNAL_SECONDS = 0.2
_UNKNOWN_SECONDS = 10
_MEMORY_PER_WORKER = 400 << 20


def default_workers(plan: Plan, assignments: list[Assignment]) -> int:
    """On `local`, one more than the cores, to fill the gaps between jobs.

    On `aws`, as many as there are tests, quota and memory for.
    """
    cores = len(os.sched_getaffinity(0))
    if plan.backend == "local":
        return cores + 1
    in_cloud = {
        (each.suite, each.env, test) for each in assignments for test, region in each.starts if region
    }
    tests = sum(1 for each in assignments for _, region in each.starts if region)
    needed = [each for each in plan.required if (each.suite, each.env, each.test) in in_cloud]
    if all(each.types for each in needed):
        pools = {(region, name) for each in needed for region in each.regions for name in each.types}
        tests = min(tests, sum(plan.quotas.get(region, {}).get(name, tests) for region, name in pools))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    here = cores if any(not region for each in assignments for _, region in each.starts) else 0
    return max(1, min(tests + here, memory // 2 // _MEMORY_PER_WORKER))


@contextlib.contextmanager
def halting(deadline: float | None) -> Iterator[Halt]:
    """Within this, no signal that can be caught keeps the run from stopping its jobs and judging."""
    halt = Halt()
    clock = threading.Timer(
        deadline or 0,
        halt.call,
        [f"the run passed its deadline of {deadline or 0:g} s"],
        {"by": StopCause.DEADLINE},
    )
    if deadline:
        clock.start()

    first_signal = 0.0

    def handle(number: int, _frame: object) -> None:
        nonlocal first_signal
        first_signal = first_signal or time.monotonic()
        # A wrapper such as `timeout` passes on a signal that this process has also got itself.
        halt.at_once = time.monotonic() - first_signal > _SAME_SIGNAL_SECONDS
        halt.call(f"the run was interrupted ({signal.Signals(number).name})", by=StopCause.INTERRUPT)

    before = {
        number: signal.signal(number, handle)
        for number in _SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP
    }
    try:
        yield halt
    finally:
        clock.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)


def launch(invocation: Invocation, assignments: list[Assignment]) -> None:
    known = estimates.load(invocation.workshop.project.reports)
    backend = invocation.plan.backend
    shards = [
        Shard(invocation, each, known.seconds.get(estimates.key(backend, each.suite, each.env), {}))
        for each in assignments
    ]
    shards.sort(key=_length, reverse=True)
    total = sum(map(_length, shards))
    views = [shard.view for shard in shards]
    with (
        ThreadPoolExecutor(invocation.workers) as pool,
        Progress(views, invocation.workshop.progress) as progress,
    ):
        futures = [pool.submit(each.run, _processes(invocation, each, total)) for each in shards]
        try:
            while wait(futures, timeout=0.2).not_done:
                progress.update(halting=invocation.halt.reason)
        except BaseException:
            invocation.halt.call("relgate itself failed", by=StopCause.INTERRUPT)
            raise
    for future in futures:
        try:
            future.result()
        except (GateError, DamagedJournal) as error:  # the shard has no report, so the verdict will block
            progress.say(str(error))


def _length(shard: Shard) -> float:
    return sum(shard.durations.get(test, _UNKNOWN_SECONDS) for test, _ in shard.assignment.starts)


def _processes(invocation: Invocation, shard: Shard, total: float) -> int:
    """How many xdist workers the shard gets.

    Each costs seconds of imports, so where the cores are what is scarce, a shard gets only its share.
    """
    share = _length(shard) / total if invocation.short_of_cores and total else 1
    return max(1, min(math.ceil(invocation.workers * share), len(shard.assignment.starts)))
