"""What jobs cost, and the budget past which none starts."""

from __future__ import annotations

import contextlib
from typing import Iterable, Mapping

from pytest_relgate._aws.infra_errors import OverBudget
from pytest_relgate._process import unpatched
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.shard_config import ShardConfig


def instance_hours(jobs: Iterable[Job], now: float | None = None) -> dict[str, float]:
    """By instance type. With `now`, a job that is still running counts up to then.

    A tuning job's trials are jobs of their own once it has ended, and until then it stands for them.
    """
    hours: dict[str, float] = {}
    for job in jobs:
        if job.kind == "local" or job.status == "Refused" or (job.kind == "tuning" and job.ended):
            continue
        timed = job.kind == "training" and job.ended
        seconds = job.billable_seconds if timed else (now if now and not job.ended else job.at) - job.created
        for instance_type, count in job.instances.items():
            hours[instance_type] = hours.get(instance_type, 0) + count * seconds / 3600
    return hours


def dollars(hours: Mapping[str, float], prices: Mapping[str, float]) -> float:
    """For the types that have a price."""
    return sum(used * prices.get(instance_type, 0) for instance_type, used in hours.items())


class Budget:
    """Counts every launch in the run's folder, so a resume does not start from nothing."""

    def __init__(self, config: ShardConfig) -> None:
        self._policy = config.policy
        self._journal = config.journal
        self._histories: dict[str, History] = {}

    def check(self, job: Job) -> None:
        policy = self._policy
        if policy.budget_dollars is None and policy.budget_hours is None:
            return
        hours = instance_hours(self._jobs(), unpatched.now())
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
        for shard in unpatched.real.listdir(shards):
            path = f"{shards}/{shard}/{name}"
            with contextlib.suppress(NotADirectoryError):
                yield from self._histories.setdefault(path, History(Journal(path))).refresh().jobs()
