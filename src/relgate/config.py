"""gate.toml, checked at the door."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from relgate import files, regions, tomlfile
from relgate.errors import GateError, suggest

Text = Annotated[str, Meta(min_length=1)]
Amount = Annotated[float, Meta(ge=0)]
Seconds = Amount
Backend = Literal["local", "aws"]
Spread = Literal["all", "any", "none"]

RESERVED_SESSIONS = ("release", "verdict", "lock", "drill", "tests", "lint")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}")


class Env(Struct, frozen=True, kw_only=True):
    python: Text
    optional: bool = False
    lacks: list[str] = []
    image: str = ""
    values: dict[str, str] = {}


class Suite(Struct, frozen=True, kw_only=True):
    envs: list[str] = []
    regions: Spread = "all"
    path: str = ""
    workdir: str = ""
    pytest_args: list[str] = []
    command: list[str] = []
    image: str = ""
    images: dict[str, Text] = {}  # by test pattern
    select: str = ""
    blocking: bool = True
    retries: Annotated[int, Meta(ge=0)] = 0
    time_limit: Annotated[float, Meta(ge=1)] = 3600
    allow_skips: dict[str, Text] = {}
    values: dict[str, str] = {}


class Offer(Struct, frozen=True, kw_only=True):
    instance_types: list[str] | None = None
    features: list[str] | None = None


class Exclusion(Struct, frozen=True, kw_only=True):
    """Accepts that a suite, one of its regions, or some of its tests are not covered."""

    suite: Text
    test: str = ""
    region: str = ""
    backend: Backend | None = None
    reason: Text


class Vpc(Struct, frozen=True, kw_only=True):
    subnets: list[str]
    security_groups: list[str]


class Aws(Struct, frozen=True, kw_only=True):
    account: str = ""  # credentials for any other are refused
    role: str = ""
    bucket: str = ""
    kms_key: str | dict[str, str] = ""  # one alias, or a key for each region
    vpc: dict[str, Vpc] = {}  # by region
    tags: dict[str, str] = {}
    allow: list[Literal["endpoint", "processing", "transform"]] = []
    strip_debugger: bool = False
    infra_retries: Annotated[int, Meta(ge=0)] = 2
    backoff: Seconds | None = None
    quota_wait: Seconds | None = None


class Budget(Struct, frozen=True, kw_only=True):
    dollars: Amount | None = None
    instance_hours: Amount | None = None


class Gate(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    regions: list[str] = []
    envs: dict[str, Env] = {}
    suites: dict[str, Suite]
    values: dict[str, str] = {}
    quotas: dict[str, Annotated[int, Meta(ge=0)]] = {}
    offers: dict[str, Offer] = {}
    aws: Aws = Aws()
    prices: dict[str, Amount] = {}  # dollars an hour, by instance type
    budget: Budget = Budget()
    deadline: Seconds | None = None
    allow_skips: dict[str, Text] = {}
    exclusions: list[Exclusion] = []


@dataclass(frozen=True)
class Project:
    """A gate.toml and the files around it."""

    root: Path
    gate: Gate

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def home_region(self) -> str:
        """Where a client goes that has no region of its own."""
        return next(iter(self.gate.regions), "us-east-1")

    def suite_path(self, suite: str) -> Path:
        return (self.root / (self.gate.suites[suite].path or f"suites/{suite}")).resolve()

    def inventory_path(self, suite: str) -> Path:
        """Always under suites/, so that a suite that lives elsewhere stays unedited."""
        return self.root / "suites" / suite / "inventory.txt"

    def lock_path(self, env: str, half: str) -> Path:
        return self.root / "envs" / env / f"{half}.txt"

    def runs_pytest(self, env: str) -> bool:
        return any(env in suite.envs and not suite.command for suite in self.gate.suites.values())

    def check_suite(self, name: str) -> None:
        if name not in self.gate.suites:
            raise GateError(
                f'gate.toml has no suite "{name}". {suggest(name, [*self.gate.suites, "release"])}'
            )


def find_root(start: Path) -> Path | None:
    return next((folder for folder in (start, *start.parents) if (folder / "gate.toml").exists()), None)


def load(start: Path | None = None) -> Project:
    """The project that `start`, by default the current folder, lies in."""
    start = (start or Path.cwd()).resolve()
    root = find_root(start)
    if root is None:
        raise GateError(f"There is no gate.toml in {start} or above it. Write one with: relgate init")
    gate = tomlfile.load(root / "gate.toml", Gate)
    try:
        _check(gate)
    except GateError as error:
        raise GateError(f"{files.shown(root / 'gate.toml')}: {error}") from None
    return Project(root, gate)


def _check(gate: Gate) -> None:
    regions.check(gate.regions, "regions")
    regions.check(gate.offers, "offers", likely=gate.regions)
    _refuse_repeats(gate.regions, "regions")
    _check_aws(gate)
    if not gate.suites:
        raise GateError("there is no suite. Add a [suites.NAME] table.")
    for name in (*gate.envs, *gate.suites):
        if not _NAME.fullmatch(name):
            raise GateError(
                f'"{name}" cannot name an env or suite. Use up to 50 letters, digits, "-" and "_".'
            )
    for name, env in gate.envs.items():
        if not re.fullmatch(r"3\.([89]|\d\d)(\.\d+)?", env.python):
            raise GateError(
                f'envs.{name}.python is "{env.python}". Give a version from 3.8 on, such as "3.9".'
            )
    for name, suite in gate.suites.items():
        _check_suite(gate, name, suite)
    for number, exclusion in enumerate(gate.exclusions, 1):
        _check_names([exclusion.suite], gate.suites, f"exclusions number {number}", "suite")
        regions.check(filter(None, [exclusion.region]), f"exclusions number {number}", likely=gate.regions)


def _check_aws(gate: Gate) -> None:
    aws = gate.aws
    for name, by_region in (("vpc", aws.vpc), ("kms_key", aws.kms_key)):
        if by_region and isinstance(by_region, dict):
            regions.check(by_region, f"aws.{name}", likely=gate.regions)
            for region in gate.regions:
                if region not in by_region:
                    raise GateError(
                        f"aws.{name} has nothing for {region}, whose jobs would go without. Add it."
                    )
    for key, value in aws.tags.items():
        if not re.fullmatch(r"[\w .:/=+@-]{1,128}", key) or not re.fullmatch(r"[\w .:/=+@-]{0,256}", value):
            raise GateError(
                f'aws.tags: AWS refuses "{key}" = "{value}". Use letters, digits, spaces and _ . : / = + - @'
            )
    if aws.account and not re.fullmatch(r"\d{12}", aws.account):
        raise GateError(f'aws.account is "{aws.account}". Give the account\'s 12 digits.')
    for table, names in (("quotas", gate.quotas), ("prices", gate.prices)):
        for name in names:
            if not re.fullmatch(r"ml\.[a-z0-9-]+\.[a-z0-9]+", name):
                raise GateError(f'{table}: "{name}" is no instance type. Write it like "ml.c5.xlarge".')


def _check_suite(gate: Gate, name: str, suite: Suite) -> None:
    if name in RESERVED_SESSIONS:
        raise GateError(f'suites.{name}: "{name}" is one of relgate\'s own sessions. Rename the suite.')
    if not suite.envs and not suite.command:
        raise GateError(f'suites.{name} has no envs. Add: envs = ["{next(iter(gate.envs), "NAME")}"]')
    _check_names(suite.envs, gate.envs, f"suites.{name}.envs", "env")
    _refuse_repeats(suite.envs, f"suites.{name}.envs")
    if suite.envs and all(gate.envs[env].optional for env in suite.envs):
        raise GateError(f"suites.{name} has only optional envs, so a release would not run it. Add another.")
    if suite.regions != "none" and not gate.regions:
        raise GateError(f'suites.{name} runs in regions, but none is listed. Add: regions = ["us-west-2"]')
    if suite.command and not any("{junit}" in word for word in suite.command):
        raise GateError(f"suites.{name}.command must say where its report goes. Put {{junit}} in it.")


def _check_names(names: list[str], known: dict[str, Env] | dict[str, Suite], place: str, noun: str) -> None:
    for name in names:
        if name not in known:
            raise GateError(f'{place}: there is no {noun} "{name}". {suggest(name, known)}')


def _refuse_repeats(names: list[str], place: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise GateError(f'{place} has "{name}" twice. Remove one.')
