"""relgate plan and relgate doctor: what a release would run, and what it lacks."""

import glob
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from relgate import ci, config, files
from relgate.candidate import wheel_paths
from relgate.errors import GateError, Undecidable
from relgate.evidence import baselines, run_folder
from relgate.plan import builder, matrix, model
from relgate.plan.builder import RunOptions
from relgate.plan.matrix import CiJob
from relgate.plan.model import Plan, shard_name
from relgate.report import terminal
from relgate.run import estimates, preflight
from relgate.text import counted
from relgate.verdict import exercised, explain
from relgate.verdict.model import Cost


def show_plan(options: RunOptions, *, out: Path | None, as_matrix: bool) -> None:
    if options.plan_file:
        plan = model.load(options.plan_file)
    else:
        project = config.load()
        baseline = baselines.load(project, options.planned)
        plan = builder.new_plan(project, options, baseline=baseline, exclude=[out] if out else [])
    if plan.obstacles:
        raise Undecidable(" ".join(plan.obstacles))
    if out:
        model.save(plan, out)
    jobs = matrix.jobs(plan, options.selection)
    if as_matrix and ci.is_on_github() and len(jobs) > ci.MAX_MATRIX_JOBS:
        raise GateError(ci.too_many_jobs(len(jobs)))
    if as_matrix:
        print(msgspec.json.encode({"include": jobs}).decode())
    else:
        terminal.echo("\n".join(_describe(plan, jobs)))


def show_wheel_folder() -> None:
    """Print where a build must put its wheels for the patterns of gate.toml to match, if it has any."""
    project = config.load()
    patterns = [wheel_paths.split_extras(pattern)[0] for pattern in project.gate.candidate.wheels]
    folders = {Path(pattern.replace("**/", "")).parent for pattern in patterns}
    if len(folders) > 1 or any(glob.has_magic(str(folder)) for folder in folders):
        raise GateError(
            "gate.toml: the patterns of [candidate] do not name one folder. Have the build put all wheels "
            'into one, and match them there, as in "dist/*.whl".'
        )
    for folder in folders:
        print(files.shown(project.root / folder))


def doctor(options: RunOptions) -> int:
    """Print what a release lacks, and return the exit code."""
    project = config.load()
    plan = builder.new_plan(project, options, baseline=baselines.load(project, options.planned))
    findings = preflight.check_everything(project, plan)
    terminal.echo("\n".join(map(str, findings)) or f"Nothing is missing for a release on {plan.backend}.")
    return Undecidable.exit_code if any(finding.blocks for finding in findings) else 0


def _describe(plan: Plan, jobs: list[CiJob]) -> Iterator[str]:
    candidate = plan.candidate
    changes = " with uncommitted changes" if candidate.uncommitted else ""
    commit = f"commit {candidate.commit[:12]}{changes}, " if candidate.commit else ""
    yield f"Run {plan.run_id} on {plan.backend}: {commit}source {candidate.source[:12]}"
    for wheel in candidate.wheels:
        name = wheel.file + (f"[{','.join(wheel.extras)}]" if wheel.extras else "")
        importable = ", where tests can import it" if wheel.importable else ""
        yield f"Candidate: {name} (sha256 {wheel.sha256[:12]}) in {', '.join(wheel.envs)}{importable}"
    yield from (f"Candidate: {image.name} ({image.digest[:19]})" for image in candidate.images)
    if plan.baseline:
        yield f"Baseline: run {plan.baseline.run_id}"
    yield from explain.pins_beyond_locks(plan)
    if candidate.untested_builds:
        yield exercised.untested_builds(plan)
    yield from (f"{other} {other.remedy}" for other in plan.other_versions)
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
