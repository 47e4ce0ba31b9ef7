"""relgate plan and relgate doctor: what a release would run, and what it lacks."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from relgate import config
from relgate.errors import Undecidable
from relgate.evidence import run_folder
from relgate.plan import builder, matrix, model
from relgate.plan.builder import RunOptions
from relgate.plan.matrix import CiJob
from relgate.plan.model import Plan, shard_name
from relgate.report import terminal
from relgate.run import estimates, preflight
from relgate.text import counted
from relgate.verdict.model import Cost


def show_plan(options: RunOptions, *, out: Path | None, as_matrix: bool) -> None:
    if options.plan_file:
        plan = model.load(options.plan_file)
    else:
        plan = builder.new_plan(config.load(), options, exclude=[out] if out else [])
    if plan.obstacles:
        raise Undecidable(" ".join(plan.obstacles))
    if out:
        model.save(plan, out)
    jobs = matrix.jobs(plan, options.selection)
    if as_matrix:
        print(msgspec.json.encode({"include": jobs}).decode())
    else:
        terminal.echo("\n".join(_describe(plan, jobs)))


def doctor(options: RunOptions) -> int:
    """Print what a release lacks, and return the exit code."""
    project = config.load()
    plan = builder.new_plan(project, options)
    findings = preflight.check_everything(project, plan)
    terminal.echo("\n".join(map(str, findings)) or f"Nothing is missing for a release on {plan.backend}.")
    return Undecidable.exit_code if any(finding.blocks for finding in findings) else 0


def _describe(plan: Plan, jobs: list[CiJob]) -> Iterator[str]:
    candidate = plan.candidate
    changes = " with uncommitted changes" if candidate.uncommitted else ""
    commit = f"commit {candidate.commit[:12]}{changes}, " if candidate.commit else ""
    yield f"Run {plan.run_id} on {plan.backend}: {commit}source {candidate.source[:12]}"
    tests = Counter(shard_name(test.suite, test.env, test.region) for test in plan.required if test.regions)
    width = max((len(job.name) for job in jobs), default=0)
    for job in jobs:
        remarks = (
            f"Python {job.python}" if job.python else "",
            f"in one of {job.region}" if "," in job.region else "",
            "" if job.blocking else "not blocking",
        )
        count = counted(tests[job.name], "test")
        yield f"  {job.name:<{width}}  {', '.join(filter(None, (count, *remarks)))}"
    for why, number in Counter(test.why_not for test in plan.required if not test.regions).items():
        yield f"Not applicable: {counted(number, 'test')}, each of which {why}."
    hours, unknown = estimates.load(run_folder.reports_here()).hours_of(plan)
    if hours:
        rest = f", not counting {counted(unknown, 'test')} with no earlier pass" if unknown else ""
        yield f"Estimate from earlier runs: {Cost.of(hours, plan.prices)}{rest}."
    for name, suite in plan.suites.items():
        if suite.without_inventory:
            yield f"The suite {name} has no inventory. Write one with: relgate inventory {name}"
