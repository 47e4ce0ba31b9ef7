"""The budget and the quotas, which a job must fit before its request goes out."""

from __future__ import annotations

import contextlib
import functools
from typing import Iterable, Mapping

from pytest_relgate._aws.infra_errors import OverBudget, OverQuota
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.locks import Held, Slots
from pytest_relgate._process.unpatched import now, real
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.resources import Billing
from pytest_relgate._protocol.shard_config import ShardConfig

_POLL_SECONDS = 0.05


def instance_hours(jobs: Iterable[Job], until: float | None = None) -> dict[str, float]:
    """Return the billed hours by instance type. A job that is still running counts `until` that time.

    A tuning job's trials are recorded once it has ended, and until then it stands for them.
    """
    hours: dict[str, float] = {}
    for job in jobs:
        if not job.is_billed or job.refused or (job.ended and job.resource.has_trials):
            continue
        if job.ended and job.resource.billing is Billing.BILLABLE_SECONDS:
            seconds = float(job.billable_seconds)
        else:
            seconds = (until if until and not job.ended else job.at) - job.created
        for instance_type, count in job.instances.items():
            hours[instance_type] = hours.get(instance_type, 0) + count * seconds / 3600
    return hours


def dollars(hours: Mapping[str, float], prices: Mapping[str, float]) -> float:
    """Return the cost of the instance types that have a price."""
    return sum(used * prices.get(instance_type, 0) for instance_type, used in hours.items())


class BudgetCheck:
    """Counts every launch in the run's folder, so a resume does not start from nothing."""

    def __init__(self, config: ShardConfig) -> None:
        self._policy = config.policy
        self._journal = config.journal
        self._history_of = functools.lru_cache(maxsize=None)(lambda path: History(Journal(path)))

    def check(self, job: Job) -> None:
        """Raise OverBudget if no new job may start."""
        policy = self._policy
        if policy.budget_dollars is None and policy.budget_hours is None:
            return
        hours = instance_hours(self._jobs(), now())
        remedy = "Raise [budget] in gate.toml."
        if policy.budget_hours is not None and sum(hours.values()) >= policy.budget_hours:
            raise OverBudget(f"The budget of {policy.budget_hours:g} instance-hours is used up. {remedy}")
        if policy.budget_dollars is None:
            return
        for name in job.instances.keys() - policy.prices.keys():
            raise OverBudget(
                f"The budget is in dollars, but {name} has no price. Add it to [prices] in gate.toml."
            )
        if dollars(hours, policy.prices) >= policy.budget_dollars:
            raise OverBudget(f"The budget of ${policy.budget_dollars:g} is used up. {remedy}")

    def _jobs(self) -> Iterable[Job]:
        shards, _, name = self._journal.rsplit("/", 2)
        for shard in real.listdir(shards):
            with contextlib.suppress(NotADirectoryError):
                yield from self._history_of(f"{shards}/{shard}/{name}").refresh().jobs()


def reserve_quota(context: WorkerContext, job: Job) -> list[Held]:
    """Wait until the job fits the quotas, which all shards share, and return the slots that it holds."""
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


def _wanted(context: WorkerContext, job: Job) -> dict[str, tuple[Slots, int]]:
    """Return the semaphore of each instance type that has a quota, and how many slots the job needs."""
    policy, wanted = context.config.policy, {}
    for name, count in sorted(job.instances.items()) if job.resource.trains else ():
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
