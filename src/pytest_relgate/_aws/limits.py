"""The budget and the quotas, which a job must fit before its request goes out."""

from __future__ import annotations

import contextlib
import math
import threading
from collections import Counter
from typing import Iterable, Iterator, Mapping

from pytest_relgate._aws.infra_errors import OverBudget, OverQuota
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.locks import Held
from pytest_relgate._process.unpatched import now, real
from pytest_relgate._protocol import quotas
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.history import History, Worker
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.resources import Billing, Json
from pytest_relgate._protocol.shard_config import SETTINGS, JobPolicy, ShardConfig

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
        self._config = config
        self._histories: dict[str, History] = {}
        self._is_of_this_command: dict[str, bool] = {}
        self._reading = threading.RLock()

    def __iter__(self) -> Iterator[Job]:
        return (job for folder in self._folders() for job in self._jobs_in(folder))

    def quota_in_use(self, region: str) -> Counter[str]:
        """Return how much of each quota this command's jobs take. One that cannot be stopped takes none."""
        used: Counter[str] = Counter()
        for folder in filter(self._belongs_to_this_command, self._folders()):
            for job in self._jobs_in(folder):
                used.update(job.quota_usage if job.region == region and job.holds_quota else {})
        return used

    def other_workers(self, worker: str) -> Iterator[Worker]:
        """Yield all workers of this command, but for the one of that name in this launch."""
        for folder in filter(self._belongs_to_this_command, self._folders()):
            is_here = self._config.journal.startswith(f"{folder}/")
            workers = list(self._history_in(folder).workers.values())
            yield from (other for other in workers if not (is_here and other.name == worker))

    def _folders(self) -> list[str]:
        shards = self._config.journal.rsplit("/", 2)[0]
        return [f"{shards}/{name}" for name in real.listdir(shards)]

    def _jobs_in(self, folder: str) -> list[Job]:
        with self._reading:
            return self._history_in(folder).jobs()

    def _history_in(self, folder: str) -> History:
        with self._reading:
            if folder not in self._histories:
                name = self._config.journal.rpartition("/")[2]
                self._histories[folder] = History(Journal(f"{folder}/{name}"))
            return self._histories[folder].refresh()

    def _belongs_to_this_command(self, folder: str) -> bool:
        """Nobody follows an earlier command's jobs any more, and another CI job has its own share."""
        if folder not in self._is_of_this_command:
            with contextlib.suppress(OSError, ValueError):  # The launch is only just being set up.
                shared = ShardConfig.load(f"{folder}/{SETTINGS}").shared
                self._is_of_this_command[folder] = shared == self._config.shared
        return self._is_of_this_command.get(folder, False)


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


@contextlib.contextmanager
def room_in_quotas(context: WorkerContext, run_jobs: RunJobs, job: Job) -> Iterator[None]:
    """Wait until the job fits the quotas. Until the context ends, no other process can take that room.

    The journals say what is in use, so a job goes on counting after the process that started it has died.
    """
    turns = Held()
    try:
        if not _fits(context, run_jobs, job, turns):
            _wait(context, run_jobs, job, turns)
        yield
    finally:
        turns.release()


def _wait(context: WorkerContext, run_jobs: RunJobs, job: Job, turns: Held) -> None:
    """Once the job is first in line, it waits no longer than the jobs before it can pend and run."""
    policy, names = context.config.policy, sorted(job.quota_usage)
    subject = f"quota for {quotas.label(names[0])} in {job.region}"
    checked, deadline = 0.0, math.inf
    with context.waiting(subject):
        while not _fits(context, run_jobs, job, turns):
            deadline = min(deadline, now() + policy.slot_wait) if turns else deadline
            if now() > deadline:
                raise OverQuota(f"Other jobs of this run have held the {subject} for {policy.slot_wait:g} s.")
            if context.holds_quota() and now() - checked > policy.backoff / 3:
                context.check_jobs()  # It may be this process's own earlier job that is in the way.
                checked = now()
            real.sleep(_POLL_SECONDS)


def _fits(context: WorkerContext, run_jobs: RunJobs, job: Job, turns: Held) -> bool:
    """Take the turn for each quota in order. Whoever waits keeps the turn, so a large job cannot starve."""
    policy, region = context.config.policy, job.region
    for position, (name, count) in enumerate(sorted(job.quota_usage.items())):
        if position == len(turns) and not turns.take(f"{context.config.shared}/quota.{region}.{name}"):
            return False
        share = policy.quota_shares.get(region, {}).get(name, policy.quotas[region][name])
        used = run_jobs.quota_in_use(region)[name]
        if used and used + count > share:  # A job that is larger than a CI job's share runs alone.
            return False
    return True
