"""The plan and its file, plan.json. The names of the fields are stored, and count towards its hash."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from pytest_relgate._protocol.metrics import Metrics
from relgate import files
from relgate.candidate import Candidate, OtherVersion, Snapshot
from relgate.config import (
    BackendName,
    CandidateConfig,
    Exclusion,
    GateConfig,
    MetricRule,
    RegionMode,
    VenvRole,
    Waiver,
)
from relgate.errors import GateError, Undecidable

FORMAT = 1
RELEASE = "release"


def shard_name(suite: str, env: str, region: str = "") -> str:
    """Return a name that suits folders and CI artifacts. It is unambiguous, since no part can hold a dot."""
    return ".".join(filter(None, (suite, env, region)))


class Selection(Struct, frozen=True, kw_only=True):
    """What the command line narrows a run to."""

    regions: list[str] = []
    envs: list[str] = []
    keyword: str = ""
    markexpr: str = ""

    def arguments(self) -> list[str]:
        pairs = [*(("--env", env) for env in self.envs), ("--region", ",".join(self.regions))]
        pairs += [("-k", self.keyword), ("-m", self.markexpr)]
        return [word for pair in pairs if pair[1] for word in pair]


class Options(Struct, frozen=True, kw_only=True):
    """The options that change what a result means."""

    backend: BackendName = BackendName.LOCAL
    values: dict[str, str] = {}
    sdk: str | list[str] = ""  # One path is stored as text, as in plans from before there could be several.
    wheels: list[tuple[str, str]] = []  # Each is an env and a wheel's path.
    images: dict[str, str] = {}  # The keys are envs.
    baseline: str | None = None  # It takes the place of gate.toml's, so "" stands for no baseline.
    allow_unexercised: bool = False  # A release refuses it.

    @property
    def sdk_wheels(self) -> list[str]:
        return self.sdk if isinstance(self.sdk, list) else list(filter(None, [self.sdk]))

    def arguments(self) -> list[str]:
        backend = "" if self.backend == BackendName.LOCAL else self.backend
        pairs = [("--backend", backend), *(("--sdk", path) for path in self.sdk_wheels)]
        named = {"--wheel": self.wheels, "--image": self.images.items(), "--set": self.values.items()}
        pairs += [(flag, f"{name}={value}") for flag, items in named.items() for name, value in items]
        baseline = [] if self.baseline is None else ["--baseline", self.baseline]
        switches = ["--allow-unexercised"] if self.allow_unexercised else []
        return [word for pair in pairs if pair[1] for word in pair] + baseline + switches

    def overridden_by(self, other: "Options", *, backend: bool) -> "Options":
        """Return these options with those of a later command. `backend` says whether that named one."""
        return Options(
            backend=other.backend if backend else self.backend,
            values=self.values | other.values,
            sdk=other.sdk or self.sdk,
            wheels=other.wheels or self.wheels,
            images=self.images | other.images,
            baseline=self.baseline if other.baseline is None else other.baseline,
            allow_unexercised=self.allow_unexercised or other.allow_unexercised,
        )

    def without_paths(self) -> "Options":
        """Leave out the wheels and the baseline, which have hashes and may lie elsewhere on each machine."""
        return msgspec.structs.replace(self, sdk="", wheels=[], baseline=None)


class PlannedEnv(Struct, frozen=True, kw_only=True):
    python: str
    sdk_lock: str
    runtime_lock: str
    pins: dict[str, str]  # Those of the sdk lock.
    # The versions that the candidate wheels need: in the sdk venv besides the lock's or in their place,
    # and in the runtime besides the lock's.
    moved: dict[str, str] = {}
    added: dict[str, str] = {}
    frameworks: dict[str, str] | None = None  # Their versions in the runtime. Earlier plans have none.
    runtime_pins: dict[str, str] | None = None  # Those of the runtime lock. Earlier plans have none.

    def beyond_lock(self, role: VenvRole) -> dict[str, str]:
        return self.moved if role is VenvRole.SDK else self.added


class PlannedSuite(Struct, frozen=True, kw_only=True):
    envs: list[str]
    region_mode: RegionMode = field(name="spread")
    blocking: bool = True
    retries: int = 0
    select: str = ""
    command: bool = False
    allow_skips: dict[str, str] = {}
    without_inventory: list[str] = []  # The envs for which no inventory lists a test.
    one_region: bool = False  # Its command line names the region, so each region needs its own pytest.


class Required(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One result that the run must have. Only a suite that runs in all regions has a `region`."""

    suite: str
    env: str
    region: str
    test: str
    regions: list[str]  # Where it can run, in the order of failover. There is none if it does not apply.
    why_not: str = ""
    labels: list[str] = []
    types: list[str] = []  # The instance types that it is known to use.
    features: list[str] = []  # Those that its marker says it needs.
    image: str = ""  # The name of the candidate image that its jobs must run.

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.suite, self.env, self.region, self.test


class BaselineResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    suite: str
    env: str
    region: str
    test: str
    outcome: str  # A waived result has the outcome that was excused.
    metrics: Metrics = {}
    machine: str = ""


class Baseline(Struct, frozen=True, kw_only=True):
    """All that the verdict needs of an earlier GO, so that only the command that plans needs its folder."""

    folder: str  # It has no link in it, since reports/latest moves on.
    run_id: str
    plan_hash: str
    sha256: str  # That of its verdict.json.
    commit: str
    has_metrics: bool  # Whether its version of relgate recorded any.
    packages: dict[str, dict[str, str]]  # As `Plan.packages` has them.
    results: list[BaselineResult]


class Plan(Struct, frozen=True, kw_only=True):
    """All that a run must show, and all the settings that it runs with."""

    format: int = FORMAT
    hash: str = ""
    run_id: str
    scope: str  # RELEASE, or the suite whose own session this is.
    options: Options = Options()
    endpoint: str = ""  # What stands in for AWS on the aws backend, if anything does.
    gpu: bool = False  # Whether the machine that made the plan has a GPU.
    has_nox_sessions: bool = True  # Whether the folder in which it was made has a noxfile for the gate.
    ci_attempt: int = 0  # On GitHub, the attempt of the workflow's run that made the plan.
    candidate: Candidate = Candidate()
    other_versions: list[OtherVersion] = []
    # Those of the candidate's commit, for judging the run away from its checkout. The first release had none.
    waivers: list[Waiver] | None = None
    regions: list[str] = []
    selection: Selection = Selection()  # What a suite's own session was narrowed to.
    partial: bool = False  # Whether this is one CI job's part of a plan, which other jobs complete.
    left_out: int = 0  # How many tests the selection's regions and envs left out.
    envs: dict[str, PlannedEnv] = {}
    suites: dict[str, PlannedSuite]
    exclusions: list[Exclusion] = []
    quotas: dict[str, dict[str, int]] = {}  # By region, then by their names in gate.toml.
    prices: dict[str, float] = {}
    obstacles: list[str] = []  # What keeps this plan from running at all.
    unread_quotas: dict[str, str] = {}  # The error for each region whose quotas could not be read.
    gate: GateConfig | None = None  # gate.toml as it was. The first release stored plans without it.
    baseline: Baseline | None = None
    unknown_tests: list[str] = []  # The rules' patterns that match nothing in its suites' inventories.
    required: list[Required]
    files: Snapshot = {}

    @property
    def backend(self) -> BackendName:
        return self.options.backend

    @property
    def is_local(self) -> bool:
        return self.backend is BackendName.LOCAL

    @property
    def rules(self) -> list[MetricRule]:
        rules = self.gate.metrics if self.gate else []
        return [rule for rule in rules if rule.backend in (None, self.backend)]

    @property
    def candidate_config(self) -> CandidateConfig:
        return self.gate.candidate if self.gate else CandidateConfig()

    def tests_of(self, suite: str, env: str) -> list[Required]:
        return [required for required in self.required if (required.suite, required.env) == (suite, env)]

    def packages(self) -> dict[str, dict[str, str]]:
        """Return the packages' versions in each venv that the plan knows, by a name such as "py39 sdk"."""
        found = {}
        for name, env in self.envs.items():
            for role, pins in ((VenvRole.SDK, env.pins), (VenvRole.RUNTIME, env.runtime_pins)):
                if pins is not None:
                    wheels = {wheel.package: wheel.version for wheel in self.candidate.wheels_in(name, role)}
                    found[f"{name} {role}"] = pins | env.beyond_lock(role) | wheels
        return found

    def frozen(self) -> "Plan":
        """Return the plan with its hash, to which all of its evidence is bound."""
        return msgspec.structs.replace(self, hash=_hash(msgspec.to_builtins(self)))

    def identity(self) -> dict[str, str]:
        """Return what a launch records of its plan, so that a message can say how a foreign one differs."""
        return {
            "run": self.run_id,
            "commit": self.candidate.commit[:12],
            "source": self.candidate.source[:12],
            "lock": " ".join(
                f"{name}:{env.sdk_lock[:6]}{env.runtime_lock[:6]}" for name, env in self.envs.items()
            ),
            "wheel": " ".join(f"{wheel.file}:{wheel.sha256[:12]}" for wheel in self.candidate.wheels),
            "image": " ".join(image.digest[:19] for image in self.candidate.images),
            "backend": self.backend,
            "options": " ".join([self.scope, *self.selection.arguments(), *self.options.arguments()]),
        }


def save(plan: Plan, path: Path) -> None:
    files.write(path, msgspec.json.format(msgspec.json.encode(plan), indent=1) + b"\n")


def load(path: Path) -> Plan:
    remedy = "Fetch it again, or start a new run."
    try:
        fields = msgspec.json.decode(files.read_text(path), type=dict[str, Any])
        if isinstance(fields.get("format"), int) and fields["format"] > FORMAT:
            raise GateError(
                f"{files.shown(path)} has format {fields['format']}, from a newer relgate. Upgrade relgate."
            )
        plan = msgspec.convert(fields, Plan)
    except msgspec.MsgspecError as error:
        raise Undecidable(f"{files.shown(path)} is not a readable plan: {error}. {remedy}") from error
    if plan.hash != _hash(fields):
        raise Undecidable(f"{files.shown(path)} was changed after it was frozen. {remedy}")
    return plan


def _hash(fields: dict[str, Any]) -> str:
    """Hash the fields as they are stored, so that a plan keeps its hash when relgate gains more fields."""
    return hashlib.sha256(json.dumps({**fields, "hash": ""}, sort_keys=True).encode()).hexdigest()
