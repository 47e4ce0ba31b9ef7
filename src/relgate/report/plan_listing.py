"""A plan on the terminal."""

from collections import Counter
from collections.abc import Iterator

from relgate.plan.matrix import CiJob, shard_name
from relgate.plan.model import Plan
from relgate.text import (
    counted,
)
from relgate.verdict import spending


def lines(plan: Plan, jobs: list[CiJob], hours: dict[str, float], unknown: int) -> Iterator[str]:
    candidate = plan.candidate
    commit = (
        f"commit {candidate.commit[:12]}{' with uncommitted changes' if candidate.uncommitted else ''}, "
        if candidate.commit
        else ""
    )
    yield f"Run {plan.run_id} on {plan.backend}: {commit}source {candidate.source[:12]}"
    tests = Counter(shard_name(each.suite, each.env, each.region) for each in plan.required if each.regions)
    width = max((len(job.name) for job in jobs), default=0)
    for job in jobs:
        remarks = (
            f"Python {job.python}" if job.python else "",
            f"in one of {job.region}" if "," in job.region else "",
            "" if job.blocking else "informs only",
        )
        count = counted(tests[job.name], "test")
        yield f"  {job.name:<{width}}  {', '.join(filter(None, (count, *remarks)))}"
    for why, number in Counter(each.why_not for each in plan.required if not each.regions).items():
        yield f"Not applicable: {counted(number, 'test')}, each of which {why}."
    if hours:
        rest = f", not counting {counted(unknown, 'test')} with no earlier pass" if unknown else ""
        yield f"Estimate from earlier runs: {spending.describe(spending.cost_of(hours, plan.prices))}{rest}."
    for name, suite in plan.suites.items():
        if suite.without_inventory:
            yield f"The suite {name} has no inventory. Write one with: relgate inventory {name}"
