"""Which evidence counts for a plan."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from pytest_relgate._aws.sdk import AWS_HOSTS
from pytest_relgate._protocol.events import Job
from relgate.candidate import Image
from relgate.plan.model import Plan, PlannedEnv
from relgate.verdict.evidence import Evidence
from relgate.verdict.model import Outcome, Problem, Try
from relgate.verdict.shardfile import ShardReport, Stamp


def admit(plan: Plan, evidence: Evidence) -> tuple[list[ShardReport], list[Problem]]:
    """The plan's own reports in the order of their launch, and what is foreign or lost.

    A pass that cannot be trusted comes back as missing. A failure is never set aside.
    """
    own: dict[str, ShardReport] = {}
    problems: set[Problem] = set()
    for report in evidence.reports:
        if report.stamp.plan_hash != plan.hash:
            problems.add(
                Problem(
                    f"The report of {report.stamp.id} is from another plan, and was refused: "
                    f"{_difference(plan, report.stamp)}."
                )
            )
        elif own.setdefault(report.stamp.id, report) != report:
            problems.add(Problem(f"Two different reports claim to be that of {report.stamp.id}."))
            own[report.stamp.id] = _united(own[report.stamp.id], report)
    problems.update(_lost(plan, evidence, own))
    reports = [
        _vetted(plan, own[name]) for name in sorted(own, key=lambda name: (own[name].stamp.launched, name))
    ]
    return reports, sorted(problems, key=lambda problem: problem.reason)


def _united(one: ShardReport, other: ShardReport) -> ShardReport:
    first, second = sorted((one, other), key=repr)
    return ShardReport(first.stamp, sorted(first.tries + second.tries, key=repr))


def _difference(plan: Plan, stamp: Stamp) -> str:
    differences = [
        f"its {name} is {stamp.plan.get(name) or 'none'}, not {value or 'none'}"
        for name, value in plan.identity().items()
        if stamp.plan.get(name, "") != value
    ]
    return "; ".join(differences) or "its policy or required tests differ"


def _lost(plan: Plan, evidence: Evidence, own: dict[str, ShardReport]) -> Iterator[Problem]:
    """Launches without a report, unless the register shows that nothing is hidden by that."""
    launches = [launch for launch in evidence.launches if launch.stamp.plan_hash == plan.hash]
    harmless = {launch.stamp.id for launch in launches if launch.harmless}
    owed = {launch.stamp.id for launch in launches} | set(evidence.damaged)
    owed |= {name for report in own.values() for name in report.stamp.earlier}
    for name in owed - harmless - own.keys():
        suite = plan.suites.get(name.partition(".")[0])
        if suite is None or suite.blocking:
            why = evidence.damaged.get(name, "its folder is gone")
            yield Problem(f"The report of the shard {name} is lost, and it may have held a failure: {why}.")


def _vetted(plan: Plan, report: ShardReport) -> ShardReport:
    stamp = report.stamp
    images = {image.name: image for image in plan.candidate.images}
    image_of = {
        each.test: images.get(each.image)
        for each in plan.required
        if (each.suite, each.env) == (stamp.suite, stamp.env)
    }
    shard_doubt = _doubt_shard(plan, stamp)
    tries = []
    for each in report.tries:
        trusted = each.outcome in (Outcome.FAILED, Outcome.MISSING)
        doubt = "" if trusted else shard_doubt or _doubt_try(plan, stamp, each, image_of.get(each.test))
        tries.append(replace(each, outcome=Outcome.MISSING, message=doubt) if doubt else each)
    return ShardReport(stamp, tries)


def _doubt_shard(plan: Plan, stamp: Stamp) -> str:
    if plan.backend == "aws" and stamp.endpoint != plan.endpoint:
        return f"it ran against {stamp.endpoint or 'AWS'}, but the plan is for {plan.endpoint or 'AWS'}"
    if stamp.suite not in plan.suites or plan.suites[stamp.suite].command:
        return ""
    env = plan.envs[stamp.env]
    if not _same_python(stamp.python, env):
        return f"it ran on Python {stamp.python or 'unknown'}, but the env pins {env.python}"
    wheels = [wheel for wheel in plan.candidate.wheels if wheel.role == "sdk" and stamp.env in wheel.envs]
    if sorted(stamp.wheels) != sorted(wheel.sha256 for wheel in wheels):
        return "the wheels in its env are not the candidate's"
    packages = {str(canonicalize_name(name)): version for name, version in stamp.packages.items()}
    for name, version in (env.pins | env.moved | {wheel.package: wheel.version for wheel in wheels}).items():
        if not _same_version(packages.get(name), version):
            return f"it ran with {name} {packages.get(name, 'absent')}, but the env pins {version}"
    return ""


def _doubt_try(plan: Plan, stamp: Stamp, each: Try, image: Image | None) -> str:
    jobs = [job for job in each.jobs if not job.refused]
    in_cloud = sorted({job.region for job in jobs if job.region})
    if each.region and in_cloud and each.region not in in_cloud:
        return f"it is labelled {each.region}, but its job ran in {', '.join(in_cloud)}"
    doubts = [_doubt_job(plan, job, image) for job in jobs]
    if plan.backend == "local" and stamp.env:
        doubts += [
            _doubt_runtime(plan.envs[stamp.env], ran) for ran in (*each.runtimes, *(job.ran for job in jobs))
        ]
    return next(filter(None, doubts), "")


def _doubt_job(plan: Plan, job: Job, image: Image | None) -> str:
    on_aws = plan.backend == "aws" and job.kind != "local"
    elsewhere = job.ran or (job.endpoint and not job.endpoint.endswith(AWS_HOSTS))
    if on_aws and elsewhere and not plan.endpoint:
        return f"it is labelled aws, but its job went to {job.endpoint or 'a local backend'}"
    if job.kind == "training" and job.status == "Completed" and not on_aws and not job.ran:
        return "it is labelled local, but its job did not run on the local backend"
    if image and job.kind in ("training", "tuning", "local"):
        if job.image not in image.uris.values():
            return f"its job ran {job.image}, not the candidate image"
        if job.ran and not on_aws and job.ran.get("image") != image.digest:
            return f"its job did not run the candidate image {image.digest}"
    return ""


def _doubt_runtime(env: PlannedEnv, ran: dict[str, Any]) -> str:
    if "lock" in ran and (ran["lock"] != env.runtime_lock or not _same_python(ran.get("python", ""), env)):
        return "its runtime is not the one that the env pins"
    return ""


def _same_python(version: str, env: PlannedEnv) -> bool:
    return f"{version}.".startswith(f"{env.python}.")


def _same_version(found: str | None, pinned: str) -> bool:
    if found is None or found == pinned:
        return found is not None
    from packaging.utils import canonicalize_version

    return canonicalize_version(found.replace("_", "+")) == canonicalize_version(pinned)
