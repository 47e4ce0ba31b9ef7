"""Keeping the instances in use, over all shards on this machine, within the quotas."""

from __future__ import annotations

import fcntl
import time
from pathlib import Path
from typing import IO, Callable, Sequence

from pytest_relgate._aws.infra_errors import OverQuota
from pytest_relgate._process.context import ShardContext
from pytest_relgate._process.locks import Held, Slots
from pytest_relgate._protocol.events import Job

_POLL = 0.05


class Quotas:
    """The instances that this process holds, by job."""

    def __init__(self, shard: ShardContext) -> None:
        self._shard = shard
        self._policy = shard.settings.policy
        self._held: dict[tuple[str, str, str], list[Held]] = {}

    def reserve(self, job: Job, meanwhile: Callable[[], object]) -> None:
        """Wait until the job fits. `meanwhile` must notice the end of this process's other jobs."""
        wanted = self._wanted(job)
        if not wanted:
            return
        self.release_ended()
        folder = Path(self._shard.settings.shared, "quotas", job.region)
        folder.mkdir(parents=True, exist_ok=True)
        # Whoever waits first holds the turn for those types, so small jobs cannot starve a large one.
        turns = [(folder / f"{name}.turn").open("a") for name in sorted(wanted)]
        try:
            if not self._take(job, wanted, turns):
                with self._shard.waiting(f"quota for {', '.join(wanted)} in {job.region}"):
                    while not self._take(job, wanted, turns):
                        time.sleep(_POLL)
                        if self._held:
                            meanwhile()
                            self.release_ended()
        finally:
            for turn in turns:
                turn.close()

    def release_ended(self) -> None:
        if not self._held:
            return
        attempts = list(self._shard.history().attempts.values())
        running = {key for each in attempts for key, job in list(each.jobs.items()) if not job.ended}
        for key in self._held.keys() - running:
            for held in self._held.pop(key, []):
                held.release()

    def _wanted(self, job: Job) -> dict[str, tuple[Slots, int]]:
        wanted = {}
        for name, count in job.instances.items() if job.kind in ("training", "tuning") else ():
            quota = self._policy.quotas.get(job.region, {}).get(name)
            if quota is None:
                continue
            if count > quota:
                raise OverQuota(
                    f"The job needs {count} of {name} in {job.region}, but the quota is {quota}. "
                    "Ask AWS for more, or raise it under [quotas] in gate.toml."
                )
            share = max(quota // self._policy.quota_sharers, 1)
            wanted[name] = (
                Slots(Path(self._shard.settings.shared, "quotas", job.region, name), share),
                min(count, share),
            )
        return wanted

    def _take(self, job: Job, wanted: dict[str, tuple[Slots, int]], turns: Sequence[IO[str]]) -> bool:
        try:
            for turn in turns:
                fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        taken = [slots.take(count) for slots, count in wanted.values()]
        held = [each for each in taken if each]
        if len(held) == len(taken):
            self._held.setdefault(job.key, []).extend(held)
            return True
        for each in held:
            each.release()
        return False
