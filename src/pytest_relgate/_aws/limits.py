"""The budget and the quotas, which a job must fit before its request goes out."""

from __future__ import annotations

import functools
import math
import threading
from typing import Iterable, Iterator, Mapping

from pytest_relgate._aws.infra_errors import OverBudget, OverQuota
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.locks import Held, Slots
from pytest_relgate._process.unpatched import now, real
from pytest_relgate._protocol import quotas
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.resources import Billing, Json
from pytest_relgate._protocol.shard_config import JobPolicy, ShardConfig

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
            seconds = (until if until and not job.ended else job.ended_at or job.at) - job.created
        for instance_type, count in job.instances.items():
            hours[instance_type] = hours.get(instance_type, 0) + count * seconds / 3600
    return hours


def dollars(hours: Mapping[str, float], prices: Mapping[str, float]) -> float:
    """Return the cost of the instance types that have a price."""
    return sum(used * prices.get(instance_type, 0) for instance_type, used in hours.items())


class RunJobs:
    """The jobs of every launch in the run's folder, so that a resumed run does not start from nothing."""

    def __init__(self, config: ShardConfig) -> None:
        self.policy = config.policy
        self._journal = config.journal
        self._history_of = functools.lru_cache(maxsize=None)(lambda path: History(Journal(path)))
        self._reading = threading.Lock()

    def __iter__(self) -> Iterator[Job]:
        shards, _, name = self._journal.rsplit("/", 2)
        for shard in real.listdir(shards):
            with self._reading:
                jobs = self._history_of(f"{shards}/{shard}/{name}").refresh().jobs()
            yield from jobs


def check_budget(job: Job, run_jobs: RunJobs) -> None:
    """Raise OverBudget if no new job may start."""
    policy = run_jobs.policy
    if policy.budget_dollars is None and policy.budget_hours is None:
        return
    hours = instance_hours(run_jobs, now())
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


def choose_instances(policy: JobPolicy, job: Job, request: Json) -> tuple[dict[str, int], dict[str, int]]:
    """Return the instances that the job will use, and how much of each known quota they take.

    If the request has alternatives, these are the first that the quotas can hold. Raise OverQuota if none is.
    """
    known, errors = policy.quotas.get(job.region, {}), []
    for instances in job.resource.alternatives(request):
        usage = job.resource.quota_usage(request, instances)
        too_large = [name for name, count in usage.items() if count > known.get(name, count)]
        if not too_large:
            return instances, {name: count for name, count in usage.items() if name in known and count > 0}
        name = too_large[0]
        errors.append(
            f"{usage[name]} of {quotas.label(name)} in {job.region}, but the quota is {known[name]}"
        )
    raise OverQuota(f"The job needs {errors[0]}. Ask AWS for more, or raise it under [quotas] in gate.toml.")


def reserve_quota(context: WorkerContext, region: str, usage: Mapping[str, int]) -> list[Held]:
    """Wait until the usage fits the quotas, which all shards share, and return the slots that it holds."""
    policy, wanted = context.config.policy, {}
    for name, count in sorted(usage.items()):
        share = max(policy.quota_shares.get(region, {}).get(name, policy.quotas[region][name]), 1)
        wanted[name] = Slots(f"{context.config.shared}/quota.{region}.{name}", share), min(count, share)
    if not wanted:
        return []
    context.release_quota()
    turns = Held()
    try:
        return _take(wanted, turns) or _wait(context, region, wanted, turns)
    finally:
        turns.release()


def _wait(
    context: WorkerContext, region: str, wanted: dict[str, tuple[Slots, int]], turns: Held
) -> list[Held]:
    """Once the job is first in line, it waits no longer than the jobs before it can pend and run."""
    policy = context.config.policy
    held: list[Held] = []
    subject = f"quota for {', '.join(map(quotas.label, wanted))} in {region}"
    checked, deadline = 0.0, math.inf
    with context.waiting(subject):
        while not held:
            if len(turns) == len(wanted):
                deadline = min(deadline, now() + policy.slot_wait)
            if now() > deadline:
                raise OverQuota(f"Other jobs of this run have held the {subject} for {policy.slot_wait:g} s.")
            real.sleep(_POLL_SECONDS)
            if context.quota_slots and now() - checked > policy.backoff / 3:
                context.check_jobs()  # It may be this process's own earlier job that is in the way.
                checked = now()
            held = _take(wanted, turns)
    return held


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
