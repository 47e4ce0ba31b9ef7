"""Making the plan for a command, or checking that a stored plan still fits the project."""

import contextlib
import logging
import re
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from relgate import ci, patterns, regions
from relgate.backends.base import fill_placeholders, get_backend, machine_has_gpu
from relgate.backends.local.faults import Fault
from relgate.candidate import (
    Candidate,
    Image,
    Snapshot,
    Wheel,
    dependencies,
    git,
    other_versions,
    source,
    waiver_files,
    wheel_paths,
    wheels,
)
from relgate.config import BackendName, Project, RegionMode, VenvRole
from relgate.envs import lockfiles
from relgate.errors import GateError, Undecidable, check_choice, suggest
from relgate.iam.policies import Policies
from relgate.plan import applicability, frameworks, inventory
from relgate.plan.model import RELEASE, Baseline, Options, Plan, PlannedEnv, PlannedSuite, Required, Selection
from relgate.text import listed

_logger = logging.getLogger(__name__)

_IMPORTS_RELGATE = re.compile(rb"(?m)^\s*(from|import) relgate\b")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What the command line asks for."""

    scope: str = RELEASE  # Or the name of one suite.
    # These change what a result means, so the plan records them.
    planned: Options = field(default_factory=Options)
    backend_given: bool = False
    selection: Selection = field(default_factory=Selection)
    workers: int | None = None
    resume: bool = False
    plan_file: Path | None = None
    faults: Sequence[Fault] = ()
    port: int = 0  # That of the local backend. With 0, it takes a free one.
    policies: Policies = field(default_factory=Policies)  # Those that the local backend enforces.

    def selection_in(self, plan: Plan) -> Selection:
        """Return what this command is to run of the plan."""
        return self.selection if self.selection.arguments() else plan.selection

    def is_ci_job(self, plan: Plan) -> bool:
        """Return whether this command runs one part of a plan that is for more."""
        narrows_a_suite = plan.scope != RELEASE and self.selection_in(plan) != plan.selection
        return self.scope != plan.scope or narrows_a_suite


def new_plan(
    project: Project, options: RunOptions, *, baseline: Baseline | None = None, exclude: Sequence[Path] = ()
) -> Plan:
    """Plan a release, which a selection never shrinks, or one suite's own session, which it does.

    `exclude` names files that are not source, such as the one that the plan is saved in.
    """
    _check_selection(project, options.scope, options.selection)
    _check_faults(options, options.planned.backend)
    if options.scope == RELEASE and options.planned.allow_unexercised:
        raise GateError(
            "--allow-unexercised: a release must test its candidate. Name a suite, or leave it out."
        )
    selection = Selection() if options.scope == RELEASE else options.selection
    names = list(project.gate.suites) if options.scope == RELEASE else [options.scope]
    plan = Plan(
        run_id=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        scope=options.scope,
        options=replace(options.planned, baseline=baseline.folder) if baseline else options.planned,
        endpoint=get_backend(options.planned.backend).stand_in(),
        gpu=machine_has_gpu(),
        has_nox_sessions=any(
            _IMPORTS_RELGATE.search(path.read_bytes()) for path in Path().glob("noxfile.py")
        ),
        ci_attempt=ci.attempt(),
        regions=selection.regions or project.gate.regions,
        selection=selection,
        suites={name: _planned_suite(project, name, options.scope, selection) for name in names},
        exclusions=project.gate.exclusions,
        prices=project.gate.prices,
        gate=project.gate,
        baseline=baseline,
        required=[],
    )
    plan = _with_tests(project, plan)
    plan = _with_candidate(project, plan, exclude)
    plan = _with_quotas(project, plan).frozen()
    _logger.info("Planned the run %s. Required results: %d.", plan.run_id, len(plan.required))
    return plan


def plan_without_tests(
    project: Project, *, with_wheels: Sequence[str] = (), backend: BackendName = BackendName.LOCAL
) -> Plan:
    """Return a plan for the commands that use envs and a backend, but give no verdict.

    Only the envs that `with_wheels` names get the wheels of gate.toml.
    """
    gate, envs = project.gate, list(dict.fromkeys(filter(None, with_wheels)))
    found = wheels.examine(project, envs, sdk=(), runtime=())
    return Plan(
        run_id="unplanned",
        options=Options(backend=backend),
        scope=RELEASE,
        candidate=Candidate(wheels=[file.wheel for file in found]),
        envs={env: _with_dependencies(project, env, found) for env in envs},
        suites={name: _planned_suite(project, name, name, Selection()) for name in gate.suites},
        prices=gate.prices,
        gate=gate,
        required=[],
    )


def check_still_fits(project: Project, plan: Plan, options: RunOptions) -> None:
    """Refuse to add evidence to a stored plan if the options or the candidate differ from its own."""
    _check_selection_in_plan(project, plan, options)
    _check_faults(options, plan.backend)
    wanted = plan.options.overridden_by(options.planned, backend=options.backend_given)
    if wanted.without_paths() != plan.options.without_paths():
        had, asked = (shlex.join(given.arguments()) or "no options" for given in (plan.options, wanted))
        raise GateError(
            f"Run {plan.run_id} was planned with {had}, not {asked}. "
            "Leave the option out, or start a new run."
        )
    found = wheels.examine(project, list(plan.envs), sdk=wanted.sdk_wheels, runtime=wanted.wheels)
    snapshot = _snapshot(project, [*(file.path for file in found), *filter(None, [options.plan_file])])
    changes = source.changes(plan.files, snapshot)
    if not changes and plan.gate and plan.gate != project.gate:  # git may ignore the file.
        changes.append("gate.toml has other settings")
    with contextlib.suppress(git.GitError):  # The files' hashes have shown that the source is the same.
        commit = git.head_commit(project.root)
        is_other = not changes and commit and plan.candidate.commit not in ("", commit)
        if is_other and waiver_files.why_not_only_waivers(project.root, plan.candidate.commit, commit):
            changes.append(f"the commit is {commit[:12]}, not {plan.candidate.commit[:12]}")
    changes += source.changes(_by_name(plan.candidate.wheels), _by_name([file.wheel for file in found]))
    if (endpoint := get_backend(plan.backend).stand_in()) != plan.endpoint:
        changes.append(f'AWS_ENDPOINT_URL is "{endpoint}", not "{plan.endpoint}"')
    # Jobs run an image by its digest, but if its tag has moved then the user means to test another.
    for image in plan.candidate.images if not changes else ():
        with contextlib.suppress(Undecidable):
            if (digest := _pin_image(project, plan, image.name).digest) != image.digest:
                changes.append(f"the image {image.name} is {digest}, not {image.digest}")
    refuse_changes(plan, changes)


def refuse_changes(plan: Plan, changes: list[str]) -> None:
    if changes:
        raise GateError(
            f"The candidate has changed since run {plan.run_id} was planned: "
            f"{listed(changes, separator='; ', limit=10)}. Undo that, or start a new run."
        )


def _planned_suite(project: Project, name: str, scope: str, selection: Selection) -> PlannedSuite:
    suite = project.gate.suites[name]
    names_region = any("{region}" in word or "{image}" in word for word in suite.pytest_args)
    return PlannedSuite(
        envs=selection.envs or project.default_envs(name) or [inventory.NO_ENV],
        region_mode=suite.regions,
        blocking=suite.blocking or scope != RELEASE,
        retries=suite.retries,
        select=suite.select if scope == RELEASE else "",
        command=bool(suite.command),
        one_region=bool(suite.command) or names_region,
        allow_skips=project.gate.allow_skips | suite.allow_skips,
    )


def _with_tests(project: Project, plan: Plan) -> Plan:
    """Add what the inventories require, and count what a suite's own session leaves out of that."""
    required: list[Required] = []
    suites, unselected, listed_tests = {}, set(), set[str]()
    for name, suite in plan.suites.items():
        tests = inventory.read(project.inventory_path(name), project.gate.suites[name].envs)
        listed_tests.update(entry.test for entries in tests.values() for entry in entries)
        suites[name] = replace(suite, without_inventory=[env for env in suite.envs if not tests.get(env)])
        required += applicability.required_tests(project, plan, name, tests, suite.envs, plan.regions)
        if plan.selection.regions or plan.selection.envs:
            envs = project.default_envs(name) or [inventory.NO_ENV]
            everything = applicability.required_tests(project, plan, name, tests, envs, project.gate.regions)
            unselected |= {result.key for result in everything if result.regions}
    left_out = len(unselected - {result.key for result in required})
    unknown = [
        rule.test
        for rule in plan.rules
        if rule.test and not any(patterns.matches(rule.test, test) for test in listed_tests)
    ]
    return replace(plan, suites=suites, required=required, left_out=left_out, unknown_tests=unknown)


def _with_candidate(project: Project, plan: Plan, exclude: Sequence[Path]) -> Plan:
    """Add the envs, wheels, images and source. A stale lock or an unknown image is an obstacle."""
    options = plan.options
    names = list(dict.fromkeys(env for suite in plan.suites.values() for env in suite.envs if env))
    for env in options.images:
        check_choice(env, names, f'--image: this run has no env "{env}".')
    found = wheels.examine(project, names, sdk=options.sdk_wheels, runtime=options.wheels)
    if unused := next((file for file in found if not file.wheel.envs), None):
        raise GateError(f"--sdk: no env of this run has the SDK version of {unused.path.name}. Leave it out.")
    envs, images = {env: _planned_env(project, env) for env in names}, []
    stale = (
        lockfiles.why_stale(project.lock_path(env, role), envs[env].python)
        for env in names
        for role in VenvRole
    )
    obstacles = list(filter(None, stale))
    try:
        envs = envs if obstacles else {env: _with_dependencies(project, env, found) for env in names}
    except Undecidable as error:
        obstacles.append(str(error))
    of_tests = [required.image for required in plan.required if required.regions]
    for name in dict.fromkeys(filter(None, [*options.images.values(), *of_tests])):
        try:
            images.append(_pin_image(project, plan, name))
        except Undecidable as error:
            obstacles.append(str(error))
    paths = [file.path for file in found]
    snapshot = _snapshot(project, [*exclude, *paths])
    candidate = source.describe(project.root, snapshot, [file.wheel for file in found], images)
    if plan.scope == RELEASE:
        candidate = replace(candidate, untested_builds=wheel_paths.untested_builds(project, paths))
    has_image = {required.env for required in plan.required if required.image}
    return replace(
        plan,
        envs=envs,
        candidate=candidate,
        other_versions=other_versions.find(project, names, candidate.wheels, has_image=has_image),
        waivers=waiver_files.committed(project.root, candidate.commit),
        files=snapshot,
        obstacles=obstacles,
    )


def _with_quotas(project: Project, plan: Plan) -> Plan:
    """Add each region's quotas. Those of gate.toml override the account's."""
    in_use = {region for required in plan.required for region in required.regions}
    backend, quotas, errors = get_backend(plan.backend), {}, {}
    for region in plan.regions:
        quotas[region] = project.gate.quotas
        try:
            if region in in_use:
                quotas[region] = backend.read_quotas(region) | project.gate.quotas
        except Undecidable as error:
            errors[region] = str(error)
    return replace(plan, quotas=quotas, unread_quotas=errors)


def _planned_env(project: Project, env: str) -> PlannedEnv:
    sdk, runtime = (lockfiles.read(project.lock_path(env, role)) for role in VenvRole)
    return PlannedEnv(
        python=project.gate.envs[env].python,
        sdk_lock=sdk.sha256,
        runtime_lock=runtime.sha256,
        pins=dict(sdk.pins),
        runtime_pins=dict(runtime.pins),
    )


def _with_dependencies(project: Project, env: str, found: list[wheels.WheelFile]) -> PlannedEnv:
    pins = dependencies.resolve(project, env, found)
    in_runtime = lockfiles.read(project.lock_path(env, VenvRole.RUNTIME)).pins | pins[VenvRole.RUNTIME]
    in_runtime |= {
        file.wheel.package: file.wheel.version for file in found if file.wheel.is_in(env, VenvRole.RUNTIME)
    }
    return replace(
        _planned_env(project, env),
        moved=pins[VenvRole.SDK],
        added=pins[VenvRole.RUNTIME],
        frameworks=frameworks.versions_in(in_runtime),
    )


def _pin_image(project: Project, plan: Plan, name: str) -> Image:
    gate, backend = project.gate, get_backend(plan.backend)
    account = plan.options.values.get("account") or gate.aws.account or gate.values.get("account", "")
    in_use = [region for required in plan.required if required.image == name for region in required.regions]
    named = {
        region: fill_placeholders(backend, name, region or project.home_region, account)
        for region in dict.fromkeys(in_use or [""])
    }
    digest, uris = backend.pin_image(named)
    return Image(name=name, digest=digest, named=named, uris=uris)


def _snapshot(project: Project, exclude: Sequence[Path]) -> Snapshot:
    suites = project.gate.suites
    folders = [project.root / "envs", *map(project.suite_path, suites), *map(project.workdir, suites)]
    built = wheel_paths.matching(project.root, project.gate.candidate.wheels)
    return source.snapshot(project.root, include=folders, exclude=[*exclude, *built])


def _by_name(found: list[Wheel]) -> dict[str, str]:
    return {
        f"the wheel {wheel.file}": f"{wheel.sha256} {sorted(wheel.envs)} {wheel.extras}" for wheel in found
    }


def _check_faults(options: RunOptions, backend: BackendName) -> None:
    if options.faults and not get_backend(backend).runs_jobs_here:
        raise GateError(
            "--fault needs --backend local. Leave --backend out, or give --fault to relgate serve."
        )


def _check_selection(project: Project, scope: str, selection: Selection) -> None:
    gate = project.gate
    if scope != RELEASE:
        project.check_suite(scope)
    regions.check(selection.regions, "--region", likely=gate.regions)
    for region in selection.regions:
        if scope == RELEASE and region not in gate.regions:
            raise GateError(
                f"--region: a release covers only the regions of gate.toml, and {region} is not one. "
                f"{suggest(region, gate.regions)} One suite's session takes any region."
            )
    envs = project.default_envs() if scope == RELEASE else gate.suites[scope].envs
    for env in selection.envs:
        if scope == RELEASE and env in gate.envs and gate.envs[env].optional:
            raise GateError(f'--env: "{env}" is optional, so it is in no release. Name a suite to run it.')
        check_choice(env, envs, f'--env: {scope} has no env "{env}".')


def _check_selection_in_plan(project: Project, plan: Plan, options: RunOptions) -> None:
    if options.scope != RELEASE:
        project.check_suite(options.scope)
    subject = f"Run {plan.run_id} was planned"
    if options.scope not in (plan.scope, *plan.suites):
        raise GateError(
            f"{subject} for {plan.scope}, not {options.scope}. Name its plan with --plan, or start a new run."
        )
    suites = plan.suites.values() if options.scope == RELEASE else [plan.suites[options.scope]]
    envs = [env for suite in suites for env in suite.envs]
    has_regions = any(suite.region_mode is not RegionMode.NONE for suite in suites)
    selected = options.selection.regions if has_regions else []
    for noun, asked_for, known in (("env", options.selection.envs, envs), ("region", selected, plan.regions)):
        for name in asked_for:
            check_choice(name, known, f'{subject} without the {noun} "{name}".')
