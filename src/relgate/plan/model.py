"""plan.json."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from relgate import files
from relgate.candidate import Candidate, Snapshot
from relgate.config import BackendName, Exclusion, RegionMode
from relgate.errors import GateError, Undecidable

FORMAT = 1
RELEASE = "release"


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
    sdk: str = ""  # a wheel's path
    wheels: list[tuple[str, str]] = []  # each an env and a wheel's path
    images: dict[str, str] = {}  # by env

    def arguments(self) -> list[str]:
        pairs = [("--backend", self.backend if self.backend != "local" else ""), ("--sdk", self.sdk)]
        named = {"--wheel": self.wheels, "--image": self.images.items(), "--set": self.values.items()}
        pairs += [(flag, f"{name}={value}") for flag, items in named.items() for name, value in items]
        return [word for pair in pairs if pair[1] for word in pair]

    def overridden_by(self, other: "Options", *, backend: bool) -> "Options":
        return Options(
            backend=other.backend if backend else self.backend,
            values=self.values | other.values,
            sdk=other.sdk or self.sdk,
            wheels=other.wheels or self.wheels,
            images=self.images | other.images,
        )

    def without_paths(self) -> "Options":
        """A wheel is known by its hash, and may lie elsewhere on each machine."""
        return msgspec.structs.replace(self, sdk="", wheels=[])


class PlannedEnv(Struct, frozen=True, kw_only=True):
    python: str
    sdk_lock: str
    runtime_lock: str
    pins: dict[str, str]  # of the sdk half
    moved: dict[str, str] = {}  # where the candidate SDK needs other versions of its dependencies


class PlannedSuite(Struct, frozen=True, kw_only=True):
    envs: list[str]
    spread: RegionMode
    blocking: bool = True
    retries: int = 0
    select: str = ""
    command: bool = False
    allow_skips: dict[str, str] = {}
    without_inventory: list[str] = []  # envs
    one_region: bool = False  # its region is on its command line, so each needs a process of its own


class Required(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One result that the run owes. Only a suite that runs in all regions has a `region`."""

    suite: str
    env: str
    region: str
    test: str
    regions: list[str]  # where it can run, in order; none if it does not apply
    why_not: str = ""
    labels: list[str] = []
    types: list[str] = []  # the instance types that it is known to use
    image: str = ""  # the name of the candidate image that its jobs must run

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.suite, self.env, self.region, self.test


class Plan(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    hash: str = ""
    run_id: str
    scope: str  # RELEASE, or the suite whose own session this is
    options: Options = Options()
    endpoint: str = ""  # what stands in for AWS on the aws backend
    gpu: bool = False  # whether the planning machine has one
    candidate: Candidate = Candidate()
    regions: list[str] = []
    selection: Selection = Selection()  # of a suite's own session
    partial: bool = False  # one CI job's part of a plan, which other jobs may complete
    left_out: int = 0  # by that selection's regions and envs
    envs: dict[str, PlannedEnv] = {}
    suites: dict[str, PlannedSuite]
    exclusions: list[Exclusion] = []
    quotas: dict[str, dict[str, int]] = {}  # by region and instance type
    prices: dict[str, float] = {}
    obstacles: list[str] = []  # what keeps this plan from running at all
    required: list[Required]
    files: Snapshot = {}

    @property
    def backend(self) -> BackendName:
        return self.options.backend

    def frozen(self) -> "Plan":
        return msgspec.structs.replace(self, hash=_digest(msgspec.to_builtins(self)))

    def identity(self) -> dict[str, str]:
        """What a shard says of its plan, so that a foreign one can be told how it differs."""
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
        raise Undecidable(f"{files.shown(path)} is no readable plan: {error}. {remedy}") from error
    if plan.hash != _digest(fields):
        raise Undecidable(f"{files.shown(path)} was changed after it was frozen. {remedy}")
    return plan


def _digest(fields: dict[str, Any]) -> str:
    """Of the fields as stored, so that a plan keeps its hash when a later relgate knows more fields."""
    return hashlib.sha256(json.dumps({**fields, "hash": ""}, sort_keys=True).encode()).hexdigest()
