"""What a run needs of this machine and of the account, checked before anything is spent."""

import contextlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_relgate._protocol import quotas, variables
from pytest_relgate._protocol.shard_config import NO_REGION
from relgate import ci, files
from relgate.backends.base import Finding, get_backend
from relgate.backends.local.hosts.limitations import INSTALL_JAVA
from relgate.backends.local.hosts.toolkit import SYSTEM_PATH
from relgate.backends.local.launch import why_no_namespaces
from relgate.config import Project, RegionMode, VenvRole
from relgate.envs import installer, interpreters, lockfiles, venvs
from relgate.errors import Undecidable
from relgate.plan import applicability, frameworks, matrix
from relgate.plan.model import Plan
from relgate.report import terminal
from relgate.run import aws_suites, suite_process
from relgate.run.context import RunContext
from relgate.run.supervision import POLL_SECONDS
from relgate.text import listed, sentence, short_name
from relgate.verdict import baseline, gaps

Places = list[tuple[str, str]]  # Each is a suite and an env.

DEBUGGER = "debugger"  # The feature that a test of Debugger says it needs.
_JAVA_SERVERS = {"multi-model-server", "torchserve"}
_GIB = 2**30
_DISK_NEEDED = {VenvRole.SDK: _GIB // 2, VenvRole.RUNTIME: 4 * _GIB}  # With a framework, and uv's cache.


def check_everything(project: Project, plan: Plan) -> list[Finding]:
    places = [(name, env) for name, suite in plan.suites.items() for env in suite.envs]
    findings = [
        *_of_plan(project, plan),
        *_of_machine(project, plan, places),
        *_of_account(project, plan, places),
        *_of_images(plan, places, only_check=True),
        *_of_github(project, plan),
    ]
    findings += [Finding(text, blocks=False) for text in frameworks.differences_in_values(plan)]
    return list(dict.fromkeys(findings))


def before_run(context: RunContext, places: Places) -> str:
    """Print the findings, and return why the run cannot start, or "".

    Local jobs cost nothing, so there a problem with one env is left to that env's shards.
    """
    project, plan = context.project, context.plan
    findings = list(_of_plan(project, plan))
    if not context.backend.runs_jobs_here:
        findings += [*_of_machine(project, plan, places), *_of_account(project, plan, places)]
        findings = [replace(finding, blocks=finding.blocks and finding.is_certain) for finding in findings]
        findings += _of_images(plan, places, only_check=any(finding.blocks for finding in findings))
    if not plan.obstacles:  # A plan with an obstacle may lack the versions that the wheels need.
        findings += _install_candidate_wheels(context, places)
    findings = list(dict.fromkeys(findings))
    for finding in findings:
        terminal.echo(str(finding))
    blocking = " ".join(sentence(finding.text) for finding in findings if finding.blocks)
    return f"the run did not start. {blocking}" if blocking else ""


def _runs_here(plan: Plan, suite: str) -> bool:
    return get_backend(plan.backend).runs_jobs_here or plan.suites[suite].region_mode is RegionMode.NONE


def _venvs_used(plan: Plan, places: Places) -> set[tuple[str, VenvRole]]:
    used = {(env, VenvRole.SDK) for _, env in places if env}
    return used | {(env, VenvRole.RUNTIME) for suite, env in places if env and _runs_here(plan, suite)}


def _of_plan(project: Project, plan: Plan) -> Iterator[Finding]:
    yield from map(Finding, plan.obstacles)
    for table, sources in (
        (("s3", project.s3_sources), ("files", project.host_files)) if plan.is_local else ()
    ):
        for target, path in sources.items():
            if not (path.is_file() or (path.is_dir() and any(path.iterdir()))):
                remedy = f"Put the data there, or correct [local.{table}] in gate.toml."
                yield Finding(
                    f"{target} is to be filled from {files.shown(path)}, which is absent or empty. {remedy}"
                )
    for other in plan.other_versions:
        if other.env not in plan.candidate_config.allow_other_versions:
            yield Finding(f"{other} A release that uses it cannot be GO. {other.remedy}", blocks=False)
    yield from (
        Finding(hint, blocks=False) for rule in plan.rules if (hint := baseline.only_local(plan, rule))
    )
    needed = {
        (region, name)
        for test in plan.required
        for region in filter(None, test.regions)
        for name in (*test.types, quotas.TOTAL)
    }
    for region, name in sorted(needed):
        if plan.quotas.get(region, {}).get(name) == 0:
            remedy = f'Ask for "{quotas.aws_name(name)}" in Service Quotas.'
            yield Finding(f"The quota for {quotas.label(name)} in {region} is 0. {remedy}", blocks=False)


def _of_images(plan: Plan, places: Places, *, only_check: bool) -> Iterator[Finding]:
    """Fetch the candidate images that run on this machine, so that none is found lacking after paid jobs."""
    names = {
        test.image
        for test in plan.required
        if test.regions == [NO_REGION] and (test.suite, test.env) in places
    }
    for image in (image for image in plan.candidate.images if image.name in names):
        try:
            get_backend(plan.backend).fetch_image(image.uris[NO_REGION], only_check=only_check)
        except Undecidable as error:
            yield Finding(str(error))


def _of_github(project: Project, plan: Plan) -> Iterator[Finding]:
    if not (project.root / ci.WORKFLOW).exists():
        return
    if (count := len(matrix.jobs(plan, plan.selection))) > ci.MAX_MATRIX_JOBS:
        yield Finding(ci.too_many_jobs(count), blocks=False)
    for name, suite in project.gate.suites.items():
        if suite.time_limit > ci.MAX_RUN_SECONDS:
            yield Finding(
                f"A test of the suite {name} may take {suite.time_limit:g} s, but GitHub's own runners "
                "end a job after 6 hours. Lower its time_limit, or use a self-hosted runner.",
                blocks=False,
            )


def _install_candidate_wheels(context: RunContext, places: Places) -> Iterator[Finding]:
    """Install the venvs that hold a candidate now, so that a conflict is refused before any test.

    Each gets a process of its own, which an interrupt can end at once.
    """
    used = _venvs_used(context.plan, places)
    wanted = [
        venv
        for venv in context.venvs.values()
        if venv.wheels and (venv.env, venv.role) in used and venv.env not in context.install_errors
    ]
    log, progress = context.scratch / "install.log", context.scratch / "install.progress"
    progress.touch()
    with progress.open(encoding="utf-8") as news:
        for venv in (venv for venv in wanted if not venv.installed):
            log.unlink(missing_ok=True)
            command = suite_process.Command(
                installer.install_command(venv, progress), dict(os.environ), Path.cwd()
            )
            with suite_process.running(command, log) as process:
                while process.returncode is None:
                    if context.cancel_token.reason:
                        return
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(POLL_SECONDS)
                    for line in news:
                        terminal.echo(line.rstrip())
            if process.returncode == installer.WheelConflict.exit_code:
                raise installer.WheelConflict(suite_process.last_error(log))
            if process.returncode:
                why = context.install_errors[venv.env] = suite_process.last_error(log)
                yield Finding(why, blocks=not context.backend.runs_jobs_here)


def _of_machine(project: Project, plan: Plan, places: Places) -> Iterator[Finding]:
    yield from map(Finding, filter(None, (project.why_absent(suite) for suite, _ in places)))
    for env in dict.fromkeys(env for suite, env in places if not plan.suites[suite].command):
        if why := lockfiles.why_pytest_unsupported(project.lock_path(env, VenvRole.SDK)):
            yield Finding(why)
    to_install = []
    for env, role in sorted(_venvs_used(plan, places)):
        try:
            if interpreters.would_fetch(python := project.gate.envs[env].python):
                to_install.append(role)
                yield Finding(f"Python {python} is not installed, so the run will download it.", blocks=False)
                continue
            venv = venvs.locate(project, env, role)
            to_install += [] if venv.installed else [role]
            if why := venv.why_changed():
                yield Finding(sentence(why))
            if venv.error_log.exists():
                why = f"The last attempt to install {venv} failed. See {files.shown(venv.error_log)}."
                yield Finding(why, blocks=False)
        except Undecidable as error:
            to_install.append(role)
            yield Finding(str(error))
    for env in (env for env, role in sorted(_venvs_used(plan, places)) if role is VenvRole.RUNTIME):
        yield from _of_java(project, env)
    compiler = shlex.split(os.environ.get("CC") or "cc")[0]
    if VenvRole.RUNTIME in to_install and not shutil.which(compiler):
        yield Finding(
            f'There is no C compiler "{compiler}", and sagemaker-training is built from source. '
            "Install one: apt-get install build-essential"
        )
    home = venvs.home(project)
    folder = next(folder for folder in (home, *home.parents) if folder.exists())
    free, needed = shutil.disk_usage(folder).free, sum(_DISK_NEEDED[role] for role in to_install) + _GIB // 2
    if free < needed:
        text = f"{folder} has {free / _GIB:.1f} GiB free, and the envs may need {needed / _GIB:.1f}."
        yield Finding(f"{text} Free some, or set {variables.ENVS_DIR}.", blocks=free < _GIB // 2)
    if any(_runs_here(plan, suite) for suite, _ in places) and (why := why_no_namespaces()):
        yield Finding(why, blocks=False)


def _of_java(project: Project, env: str) -> Iterator[Finding]:
    """The servers of AWS's inference toolkits run on Java, which a host gets from this machine."""
    if not project.gate.envs[env].serve or shutil.which("java", path=SYSTEM_PATH):
        return
    if servers := _JAVA_SERVERS & lockfiles.read(project.lock_path(env, VenvRole.RUNTIME)).pins.keys():
        yield Finding(f"The runtime of {env} has {min(servers)}, which needs Java. {INSTALL_JAVA}")


def _of_account(project: Project, plan: Plan, places: Places) -> Iterator[Finding]:
    gate = project.gate
    values = [
        applicability.values(gate, plan, suite, env) for suite, env in places if not _runs_here(plan, suite)
    ]
    if not values:
        return
    yield from map(
        Finding, filter(None, (aws_suites.why_no_image(project, plan, *place) for place in places))
    )
    roles = list(dict.fromkeys(given["role"] for given in values))
    buckets = list(dict.fromkeys(given["bucket"] for given in values if given.get("bucket")))
    try:
        yield from get_backend(plan.backend).check_account(gate.aws, plan.regions, roles, buckets)
    except Undecidable as error:
        yield Finding(str(error))  # Without credentials the quotas could not be read either.
    else:
        yield from (Finding(error, blocks=False) for error in plan.unread_quotas.values())
        yield from _of_debugger(project, plan, places)


def _of_debugger(project: Project, plan: Plan, places: Places) -> Iterator[Finding]:
    """Check the account if tests need Debugger, and gate.toml says nothing about whether it has that."""
    gate = project.gate
    tests = [
        test
        for test in plan.required
        if DEBUGGER in test.features
        and (test.suite, test.env) in places
        and any(gate.offer(region, plan.backend).features is None for region in test.regions)
        and not gaps.is_expected_not_to_run(plan, test)
    ]
    try:
        if not tests or get_backend(plan.backend).has_debugger(plan.regions):
            return
    except Undecidable as error:
        yield Finding(str(error), blocks=False)
        return
    names = listed(list(dict.fromkeys(short_name(test.test) for test in tests)))
    yield Finding(
        f"{names} cannot run: Debugger is closed to new customers, and no job of this account has used it. "
        'Accept that in gate.toml, under [[exclusions]] with backend = "aws". If the account does have '
        f'Debugger, list "{DEBUGGER}" in features under [offers.REGION].'
    )
