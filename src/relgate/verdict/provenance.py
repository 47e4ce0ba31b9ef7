"""Checking that the evidence belongs to the plan, and that each test ran where and on what it says."""

from collections.abc import Iterator
from typing import Any

from packaging.utils import canonicalize_name, canonicalize_version

from pytest_relgate._aws.sdk.patches import AWS_HOSTS
from pytest_relgate._protocol.events import Job, JobStatus
from relgate.candidate import Image
from relgate.config import RegionMode, VenvRole
from relgate.plan.model import Plan, PlannedEnv, shard_name
from relgate.verdict.model import Evidence, Launch, Problem, ShardReport, Try


def reports_of(plan: Plan, evidence: Evidence) -> tuple[list[ShardReport], list[Problem]]:
    """Return the plan's reports in the order of their launch, and a problem for each foreign or lost one."""
    by_id: dict[str, ShardReport] = {}
    reasons: set[str] = set()
    for report in evidence.reports:
        name = report.launch.id
        if report.launch.plan_hash != plan.hash:
            difference = _difference(plan, report.launch)
            reasons.add(f"The report of {name} is from another plan, and was refused: {difference}.")
        elif by_id.setdefault(name, report) != report:
            reasons.add(f"Two different reports claim to be that of {name}.")
            # Neither is dropped, since it may hold a failure. Sorting makes their order irrelevant.
            first, second = sorted((by_id[name], report), key=repr)
            by_id[name] = ShardReport(first.launch, sorted(first.tries + second.tries, key=repr))
    reasons.update(_lost_reports(plan, evidence, by_id))
    reports = sorted(by_id.values(), key=lambda report: (report.launch.started, report.launch.id))
    return reports, [Problem(reason) for reason in sorted(reasons)]


def lost_ci_attempts(plan: Plan, reports: list[ShardReport], evidence: Evidence) -> list[Problem]:
    """Return a problem for each CI job that was run again, if an earlier attempt's upload has not arrived."""
    launches = [report.launch for report in reports if report.launch.suite in plan.suites]
    arrived, last = set(evidence.ci_attempts), dict[str, int]()
    for launch in (launch for launch in launches if launch.ci_attempt and plan.suites[launch.suite].blocking):
        by_region = plan.suites[launch.suite].region_mode is RegionMode.ALL
        for region in launch.regions if by_region else [""]:
            name = shard_name(launch.suite, launch.env, region)
            arrived.add((name, launch.ci_attempt))
            last[name] = max(last.get(name, 0), launch.ci_attempt)
    return [
        Problem(
            f"Nothing has arrived from attempt {attempt} of the CI job {name}, "
            'and it may have held a failure. Start a new run with "Re-run all jobs".'
        )
        for name in sorted(last)
        for attempt in range(plan.ci_attempt or 1, last[name])
        if (name, attempt) not in arrived
    ]


def why_no_report(plan: Plan, evidence: Evidence) -> dict[str, str]:
    """Return the reason for each launch whose report is damaged, or that an error kept from starting."""
    records = (record for record in evidence.records if record.launch.plan_hash == plan.hash)
    return evidence.damaged | {record.launch.id: record.error for record in records if record.error}


def launch_mismatch(plan: Plan, launch: Launch) -> str:
    """Return how the launch's endpoint, Python or packages differ from the plan's, or ""."""
    if not plan.is_local and launch.endpoint != plan.endpoint:
        return f"it ran against {launch.endpoint or 'AWS'}, but the plan is for {plan.endpoint or 'AWS'}"
    if plan.suites[launch.suite].command:
        return ""
    env = plan.envs[launch.env]
    if not _same_python(launch.python, env):
        return f"it ran on Python {launch.python or 'unknown'}, but the env pins {env.python}"
    wheels = plan.candidate.wheels_in(launch.env, VenvRole.SDK)
    if sorted(launch.wheels) != sorted(wheel.sha256 for wheel in wheels):
        return "the wheels in its env are not the candidate's"
    packages = {str(canonicalize_name(name)): version for name, version in launch.packages.items()}
    for name, version in (env.pins | env.moved | {wheel.package: wheel.version for wheel in wheels}).items():
        # The name of a dist-info folder has "_" for the "+" of a local version.
        if canonicalize_version(packages.get(name, "").replace("_", "+")) != canonicalize_version(version):
            return f"it ran with {name} {packages.get(name, 'absent')}, but the env pins {version}"
    return ""


def try_mismatch(plan: Plan, env: str, tried: Try, image: Image | None) -> str:
    """Return how the region, backend, image or runtime of a test's jobs differ from the plan's, or ""."""
    jobs = [job for job in tried.jobs if not job.refused]
    regions = sorted({job.region for job in jobs if job.region})
    if tried.region and regions and tried.region not in regions:
        return f"it is labelled {tried.region}, but its job ran in {', '.join(regions)}"
    mismatches = [_job_mismatch(plan, job, image) for job in jobs]
    if plan.is_local and env:
        runtimes = [*tried.runtimes, *(job.ran for job in jobs)]
        mismatches += [_runtime_mismatch(plan.envs[env], ran) for ran in runtimes]
    return next(filter(None, mismatches), "")


def _difference(plan: Plan, launch: Launch) -> str:
    differences = [
        f"its {name} is {launch.plan.get(name) or 'none'}, not {value or 'none'}"
        for name, value in plan.identity().items()
        if launch.plan.get(name, "") != value
    ]
    return "; ".join(differences) or "its policy or required tests differ"


def _lost_reports(plan: Plan, evidence: Evidence, found: dict[str, ShardReport]) -> Iterator[str]:
    """Yield a reason for each launch without a report, unless its record shows that it held no failure."""
    records = [record for record in evidence.records if record.launch.plan_hash == plan.hash]
    expected = {record.launch.id for record in records} | set(evidence.damaged)
    expected |= {name for report in found.values() for name in report.launch.earlier}
    replaceable = {record.launch.id for record in records if record.replaceable}
    for name in expected - replaceable - found.keys():
        suite = plan.suites.get(name.partition(".")[0])
        if suite is None or suite.blocking:
            why = evidence.damaged.get(name, "its folder is gone")
            yield f"The report of the shard {name} is lost, and it may have held a failure: {why}."


def _job_mismatch(plan: Plan, job: Job, image: Image | None) -> str:
    on_aws = not plan.is_local and job.is_billed
    went_elsewhere = job.ran or (job.endpoint and not job.endpoint.endswith(AWS_HOSTS))
    if on_aws and went_elsewhere and not plan.endpoint:
        return f"it is labelled aws, but its job went to {job.endpoint or 'a local backend'}"
    has_trained = job.is_billed and job.resource.is_training_job and job.status == JobStatus.COMPLETED
    if has_trained and not on_aws and not job.ran:
        return "it is labelled local, but its job did not run on the local backend"
    if image and job.trains:
        if job.image not in image.uris.values():
            return f"its job ran {job.image}, not the candidate image"
        if job.ran and not on_aws and job.ran.get("image") != image.digest:
            return f"its job did not run the candidate image {image.digest}"
    return ""


def _runtime_mismatch(env: PlannedEnv, ran: dict[str, Any]) -> str:
    if "lock" in ran and (ran["lock"] != env.runtime_lock or not _same_python(ran.get("python", ""), env)):
        return "its runtime is not the one that the env pins"
    return ""


def _same_python(version: str, env: PlannedEnv) -> bool:
    return f"{version}.".startswith(f"{env.python}.")
