"""Which suites were seen to use each candidate wheel and image. One that none used was not tested."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from pytest_relgate._protocol.events import Job, JobStatus
from relgate.candidate import Wheel
from relgate.config import VenvRole
from relgate.envs.import_log import Import
from relgate.plan.model import Plan
from relgate.text import listed
from relgate.verdict.model import Outcome, Problem, ShardReport, Try, Use


def find(plan: Plan, reports: list[ShardReport]) -> list[Use]:
    """Return the use of each wheel, and then of each image. Only a passing test counts."""
    candidate = plan.candidate
    suites: defaultdict[str, set[str]] = defaultdict(set)  # By the hash of a wheel or the URI of an image.
    for report in reports if candidate.wheels or candidate.images else ():
        passes = [tried for tried in report.tries if tried.outcome is Outcome.PASSED]
        jobs = _jobs_of_passes(report)
        used = [job.image for job in jobs if job.started or job.status == JobStatus.COMPLETED]
        # A process imports a module once, for all of its tests.
        imports = [*report.launch.imports, *(found for job in jobs for found in _imports_of(job))]
        imported = {found.wheel for found in imports if found.is_candidate}
        for wheel in candidate.wheels:
            # The plans of the first release name no modules, and its runs recorded no imports.
            if _was_in_venv(wheel, report.launch.env, passes, jobs) and (
                wheel.sha256 in imported or not wheel.modules
            ):
                used.append(wheel.sha256)
        for key in used:
            suites[key].add(report.launch.suite)
    uses = [
        Use(name=wheel.file, digest=wheel.sha256, suites=sorted(suites[wheel.sha256]))
        for wheel in candidate.wheels
    ]
    for image in candidate.images:
        names = {suite for uri in image.uris.values() for suite in suites[uri]}
        uses.append(Use(name=image.name, digest=image.digest, suites=sorted(names)))
    return uses


def unused(plan: Plan, uses: list[Use]) -> Iterator[Problem]:
    """Yield a problem for each wheel or image that no suite used."""
    used = {use.digest for use in uses if use.suites}
    if plan.partial:  # Another CI job may use it.
        return
    for wheel in plan.candidate.wheels:
        if wheel.sha256 not in used:
            importer = "a test" if wheel.role is VenvRole.SDK else "a local job or a command in the runtime"
            yield Problem(
                f"No passing test exercised the wheel {wheel.file} in {', '.join(wheel.envs)}. "
                f"Have {importer} import {listed(wheel.modules or [wheel.package])}."
            )
    for image in plan.candidate.images:
        if image.digest not in used:
            yield Problem(
                f"No passing test ran the image {image.name}. Have a test wait for a job that runs it."
            )


def shadowed(plan: Plan, reports: list[ShardReport]) -> Iterator[tuple[str, Problem]]:
    """Yield each suite that imported another copy of a wheel's module, with the problem that this is."""
    names = {wheel.sha256: wheel.file for wheel in plan.candidate.wheels}
    copies: dict[tuple[str, str], tuple[str, Import]] = {}
    for report in (report for report in reports if names and report.launch.suite in plan.suites):
        jobs = (job for tried in report.tries for job in tried.jobs)
        seen = [("a test", found) for found in report.launch.imports]
        seen += [(f"the job {job.name}", found) for job in jobs for found in _imports_of(job)]
        for importer, found in seen:
            if not found.is_candidate and found.wheel in names:
                copies.setdefault((report.launch.suite, found.wheel), (importer, found))
    for (suite, wheel), (importer, found) in copies.items():
        remedy = (
            "Keep that copy off Python's path: see pytest's pythonpath, PYTHONPATH and the suite's workdir, "
            "and give cwd=tmp_path to a command that runs python -c or python -m."
            if importer == "a test"
            else "Leave that copy out of the job's source_dir, dependencies and requirements.txt."
        )
        reason = f"The wheel {names[wheel]} was shadowed: in {suite}, {importer} imported {found.module} from"
        yield suite, Problem(f"{reason} {found.file}. {remedy}")


def notices(plan: Plan) -> Iterator[str]:
    for wheel in plan.candidate.wheels:
        if not wheel.modules:
            yield f"An earlier relgate planned this run, so it is not known that {wheel.file} was imported."


def _jobs_of_passes(report: ShardReport) -> list[Job]:
    """Return the jobs of the passing tests, and those of the wider fixtures that they used."""
    fixtures = {name for tried in report.tries if tried.outcome is Outcome.PASSED for name in tried.fixtures}
    return [
        job
        for tried in report.tries
        for job in tried.jobs
        if tried.outcome is Outcome.PASSED or job.fixture in fixtures
    ]


def _imports_of(job: Job) -> list[Import]:
    return msgspec.convert(job.ran.get("imports", []), list[Import])


def _was_in_venv(wheel: Wheel, env: str, passes: list[Try], jobs: list[Job]) -> bool:
    """Return whether one of these tests used a venv that holds the wheel."""
    if env not in wheel.envs:
        return False
    runtimes = [*(ran for tried in passes for ran in tried.runtimes), *(job.ran for job in jobs)]
    in_runtime = any(wheel.sha256 in ran.get("wheels", ()) for ran in runtimes)
    return bool(passes) if wheel.role is VenvRole.SDK else in_runtime
