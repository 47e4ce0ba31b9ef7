"""Which suites were seen to use each candidate wheel and image. One that none used was not tested."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from pytest_relgate._protocol.events import Job, JobStatus
from pytest_relgate._protocol.resources import ResourceKind
from relgate.candidate import Wheel
from relgate.config import VenvRole
from relgate.envs.import_log import Import
from relgate.plan.model import RELEASE, Plan
from relgate.text import listed
from relgate.verdict.model import Outcome, Problem, ShardReport, Try, Use

_SHIP_IT = "Put candidate_wheel into the job's source_dir, and its file name into the requirements.txt there."


def find(plan: Plan, reports: list[ShardReport]) -> list[Use]:
    """Return the use of each wheel, and then of each image. Only a passing test counts."""
    candidate = plan.candidate
    # The reports that show a use, by the hash of a wheel or the URI of an image.
    users: defaultdict[str, list[ShardReport]] = defaultdict(list)
    for report in reports if candidate.wheels or candidate.images else ():
        passes = [tried for tried in report.tries if tried.outcome is Outcome.PASSED]
        jobs = _jobs_of_passes(report)
        used = [job.image for job in jobs if job.started or job.status == JobStatus.COMPLETED]
        for wheel in candidate.wheels:
            # A process imports a module once, for all of its tests.
            # A metapackage has no modules. The first release's plans name none, and it recorded no imports.
            imported = _has_imported(report.launch.imports, wheel) or not wheel.modules
            if _jobs_that_imported(jobs, wheel) or (
                imported and _was_in_venv(wheel, report.launch.env, passes, jobs)
            ):
                used.append(wheel.sha256)
        for key in set(used):
            users[key].append(report)

    def use(name: str, digest: str, found: list[ShardReport], jobs: int = 0) -> Use:
        suites, envs = ({getattr(report.launch, field) for report in found} for field in ("suite", "env"))
        return Use(name=name, digest=digest, suites=sorted(suites), envs=sorted(envs), jobs=jobs)

    uses = []
    for wheel in candidate.wheels:
        jobs = [job for report in users[wheel.sha256] for job in _jobs_of_passes(report)]
        uses.append(use(wheel.file, wheel.sha256, users[wheel.sha256], len(_jobs_that_imported(jobs, wheel))))
    for image in candidate.images:
        uses.append(
            use(image.name, image.digest, [report for uri in image.uris.values() for report in users[uri]])
        )
    return uses


def unused(plan: Plan, uses: list[Use]) -> Iterator[Problem]:
    """Yield a problem for each wheel or image that no blocking suite used."""
    blocking = {name for name, suite in plan.suites.items() if suite.blocking}
    used = {use.digest for use in uses if blocking.intersection(use.suites)}

    def no_test(digest: str) -> str:
        has_users = any(use.suites for use in uses if use.digest == digest)
        return "No passing test of a blocking suite" if has_users else "No passing test"

    if plan.partial:  # Another CI job may use it.
        return
    other_remedy = ""
    if plan.scope != RELEASE and (plan.selection.keyword or plan.selection.markexpr):
        other_remedy = " If only the tests that were left out use it, add --allow-unexercised."
    # One suite need not use the wheels that gate.toml names for the whole release.
    must_use = plan.scope == RELEASE or plan.options.wheels
    for wheel in plan.candidate.wheels:
        if wheel.sha256 not in used and (must_use or wheel.role is VenvRole.SDK):
            importer = "a job or a command in the runtime"
            importer = "a test" if wheel.role is VenvRole.SDK or wheel.importable else importer
            yield Problem(
                f"{no_test(wheel.sha256)} exercised the wheel {wheel.file} "
                f"in {', '.join(wheel.envs)}. "
                f"Have {importer} import {listed(wheel.modules or [wheel.package])}."
                + ("" if plan.is_local or wheel.role is VenvRole.SDK else f" {_SHIP_IT}")
                + other_remedy
            )
    for image in plan.candidate.images:
        if image.digest not in used:
            yield Problem(
                f"{no_test(image.digest)} ran the image {image.name}. "
                f"Have a test wait for a job that runs it.{other_remedy}"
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
        is_of_image = not plan.is_local and "-packages/" in found.file
        remedy = (
            "Keep that copy off Python's path: see pytest's pythonpath, PYTHONPATH and the suite's workdir, "
            "and give cwd=tmp_path to a command that runs python -c or python -m."
            if importer == "a test"
            else f"{_SHIP_IT} pip keeps an installed copy that has the same version number."
            if is_of_image
            else "Leave that copy out of the job's source_dir, dependencies and requirements.txt."
        )
        reason = f"The wheel {names[wheel]} was shadowed: in {suite}, {importer} imported {found.module} from"
        yield suite, Problem(f"{reason} {found.file}. {remedy}")


def unobserved(plan: Plan, reports: list[ShardReport]) -> Iterator[Problem]:
    """Yield a problem for each env of a release whose jobs may all have run another version of its wheel."""
    config = plan.candidate_config
    for env, jobs in _jobs_by_env(plan, reports).items() if config.wheels and plan.scope == RELEASE else ():
        unknown = [job for job in jobs if job.why_unobserved and not _runs_candidate_image(plan, job)]
        wheels = plan.candidate.wheels_in(env, VenvRole.RUNTIME)
        is_seen = any(_jobs_that_imported(jobs, wheel) for wheel in wheels)
        if unknown and not is_seen and env not in config.allow_other_versions:
            yield Problem(
                f"Nothing shows that a job of {env} ran {listed([wheel.file for wheel in wheels])}. "
                f"The imports of {unknown[0].name} are not known, because {unknown[0].why_unobserved}. "
                f"{_SHIP_IT} For a job whose code is in its image, give that image with --image."
            )


def notices(plan: Plan, reports: list[ShardReport], uses: list[Use]) -> Iterator[str]:
    """Yield what was not seen to be tested of the candidate, though that does not block."""
    if plan.candidate.untested_builds:
        yield untested_builds(plan)
    passed = {
        report.launch.env
        for report in reports
        if any(tried.outcome is Outcome.PASSED for tried in report.tries)
    }
    for wheel, use in zip(plan.candidate.wheels, uses, strict=False):
        if not wheel.modules and not wheel.is_metapackage:
            yield f"An earlier relgate planned this run, so it is not known that {wheel.file} was imported."
        elif use.envs and (idle := [env for env in wheel.envs if env in passed and env not in use.envs]):
            yield f"No passing test exercised the wheel {wheel.file} in {', '.join(idle)}."
    for env, jobs in _jobs_by_env(plan, reports).items():
        wheels, python = plan.candidate.wheels_in(env, VenvRole.RUNTIME), plan.envs[env].python
        if unknown := [job for job in jobs if job.why_unobserved]:
            names = listed([job.name for job in unknown])
            yield f"The imports of {names} ({env}) are not known, because {unknown[0].why_unobserved}."
        elif plan.candidate_config.wheels and not any(_jobs_that_imported(jobs, wheel) for wheel in wheels):
            yield f"No job of {env} imported {listed([wheel.file for wheel in wheels])}."
        if others := sorted({job.python for job in jobs} - {"", ".".join(python.split(".")[:2])}):
            yield f"Jobs of {env} ran on their image's Python {', '.join(others)}, not on {python}."


def untested_builds(plan: Plan) -> str:
    names = listed(plan.candidate.untested_builds)
    return f"No env gets {names}, since each takes only the build that suits its Python and platform best."


def _jobs_by_env(plan: Plan, reports: list[ShardReport]) -> dict[str, list[Job]]:
    """Return the training jobs that passing tests of blocking suites ran, by each env that has a wheel."""
    found = defaultdict(list)
    for report in reports:
        suite, env = plan.suites.get(report.launch.suite), report.launch.env
        if suite and suite.blocking and plan.candidate.wheels_in(env, VenvRole.RUNTIME):
            for job in _jobs_of_passes(report):
                if job.status == JobStatus.COMPLETED and job.trains and job.kind != ResourceKind.TUNING:
                    found[env].append(job)
    return found


def _runs_candidate_image(plan: Plan, job: Job) -> bool:
    return any(job.image in image.uris.values() for image in plan.candidate.images)


def _has_imported(imports: list[Import], wheel: Wheel) -> bool:
    return any(found.is_candidate and found.wheel == wheel.sha256 for found in imports)


def _jobs_that_imported(jobs: list[Job], wheel: Wheel) -> list[Job]:
    return [job for job in jobs if _has_imported(_imports_of(job), wheel)]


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
    return msgspec.convert([*job.ran.get("imports", []), *job.imports], list[Import])


def _was_in_venv(wheel: Wheel, env: str, passes: list[Try], jobs: list[Job]) -> bool:
    """Return whether one of these tests used a venv that holds the wheel."""
    if env not in wheel.envs:
        return False
    runtimes = [*(ran for tried in passes for ran in tried.runtimes), *(job.ran for job in jobs)]
    in_runtime = any(wheel.sha256 in ran.get("wheels", ()) for ran in runtimes)
    return bool(passes) if wheel.is_in(env, VenvRole.SDK) else in_runtime
