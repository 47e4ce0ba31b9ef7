"""Keeping the instances in use, over all shards on this machine, within the quotas."""

from __future__ import annotations

from pytest_relgate._aws.infra_errors import OverQuota
from pytest_relgate._process.context import ShardContext
from pytest_relgate._process.locks import Held, Slots
from pytest_relgate._process.unpatched import now, real
from pytest_relgate._protocol.events import Job

_POLL_SECONDS = 0.05


def reserve(context: ShardContext, job: Job) -> list[Held]:
    """Wait until the job fits, and return the slots that it holds."""
    wanted = _wanted(context, job)
    if not wanted:
        return []
    context.release_quota()
    turns = Held()
    try:
        held = _take(wanted, turns)
        if held:
            return held
        with context.waiting(f"quota for {', '.join(wanted)} in {job.region}"):
            checked = 0.0
            while not held:
                real.sleep(_POLL_SECONDS)
                if context.quota_slots and now() - checked > context.config.policy.backoff / 3:
                    context.check_jobs()  # It may be this process's own earlier job that is in the way.
                    checked = now()
                held = _take(wanted, turns)
        return held
    finally:
        turns.release()


def _wanted(context: ShardContext, job: Job) -> dict[str, tuple[Slots, int]]:
    """Return the semaphore of each instance type that has a quota, and how many slots the job needs."""
    policy, wanted = context.config.policy, {}
    for name, count in sorted(job.instances.items()) if job.kind in ("training", "tuning") else ():
        quota = policy.quotas.get(job.region, {}).get(name)
        if quota is None or count < 1:
            continue
        if count > quota:
            raise OverQuota(
                f"The job needs {count} of {name} in {job.region}, but the quota is {quota}. "
                "Ask AWS for more, or raise it under [quotas] in gate.toml."
            )
        share = max(quota // policy.quota_sharers, 1)
        wanted[name] = Slots(f"{context.config.shared}/quota.{job.region}.{name}", share), min(count, share)
    return wanted


def _take(wanted: dict[str, tuple[Slots, int]], turns: Held) -> list[Held]:
    """Take all of the slots or none. Whoever waits first keeps the turn, so a large job cannot starve."""
    for slots, _ in list(wanted.values())[len(turns) :]:
        if not turns.take(f"{slots.folder}/first-in-line"):
            return []
    taken = [slots.take(count) for slots, count in wanted.values()]
    held = [slots for slots in taken if slots]
    if len(held) == len(taken):
        return held
    for partial in held:
        partial.release()
    return []
