"""A project's gate.toml and waivers.toml, as typed objects that are checked before anything runs."""

import enum
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from pytest_relgate._protocol import quotas
from pytest_relgate._protocol.resources import RESOURCES
from relgate import files, regions, tomlfile
from relgate.errors import GateError, check_choice, suggest
from relgate.text import figure

Text = Annotated[str, Meta(min_length=1)]
Amount = Annotated[float, Meta(ge=0)]
Seconds = Amount

DEFAULT_DEADLINE = 12 * 3600
WAIVERS_FILE = "waivers.toml"
RESERVED_SESSIONS = ("release", "verdict", "lock", "drill", "tests", "lint")
CONTAINER_HOME = "/root"  # What "~" stands for in a job that runs in an image.
_SYSTEM_FOLDER = re.compile(r"/(s?bin|dev|etc|lib(32|64|x32)?|nix|proc|sys|usr)(/|$)|/opt/?$")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}")


class BackendName(enum.StrEnum):
    LOCAL = "local"
    AWS = "aws"


class RegionMode(enum.StrEnum):
    """In how many regions a suite's tests must pass."""

    ALL = "all"
    ANY = "any"  # A test runs in the first region, and fails over to the next on an infrastructure error.
    NONE = "none"  # The tests start no job on SageMaker.


class VenvRole(enum.StrEnum):
    """The two venvs of an env."""

    SDK = "sdk"  # pytest and the SageMaker SDK run here.
    RUNTIME = "runtime"  # The jobs of the local backend run here.


class EnvConfig(Struct, frozen=True, kw_only=True):
    python: Text
    optional: bool = False
    lacks: list[str] = []
    image: str = ""
    serve: list[Text] = []  # In the runtime, this command stands in for the `serve` of a model's image.
    values: dict[str, str] = {}

    @property
    def py_version(self) -> str:
        """The Python version as the names of AWS's images have it, such as py39."""
        return "py" + "".join(self.python.split(".")[:2])


class SuiteConfig(Struct, frozen=True, kw_only=True):
    envs: list[str] = []
    regions: RegionMode = RegionMode.ALL
    path: str = ""
    workdir: str = ""
    pytest_args: list[str] = []
    command: list[str] = []
    image: str = ""
    images: dict[str, Text] = {}  # The keys are test patterns.
    select: str = ""
    blocking: bool = True
    retries: Annotated[int, Meta(ge=0)] = 0
    time_limit: Annotated[float, Meta(ge=1)] = 3600
    allow_skips: dict[str, Text] = {}
    values: dict[str, str] = {}


class CandidateConfig(Struct, frozen=True, kw_only=True):
    wheels: list[Text] = []  # Glob patterns, relative to the project's root. Each may end with [extras].
    envs: list[str] = []  # With none, the wheels are for every env.
    importable: bool = False
    allow_other_versions: dict[str, Text] = {}  # The reason, by env.

    def is_for(self, env: str) -> bool:
        return bool(env) and (not self.envs or env in self.envs)


class Offer(Struct, frozen=True, kw_only=True):
    """What a region offers. None stands for everything."""

    backend: BackendName | None = None  # On any other backend, the region offers everything.
    instance_types: list[str] | None = None
    features: list[str] | None = None


class Exclusion(Struct, frozen=True, kw_only=True):
    """Accepts that a suite, one of its regions, or some of its tests are not covered."""

    suite: Text
    test: str = ""
    region: str = ""
    backend: BackendName | None = None
    reason: Text


class MetricRule(Struct, frozen=True, kw_only=True):
    """Says by how much a metric may be worse than in the baseline."""

    name: Text
    test: str = ""
    backend: BackendName | None = None
    better: Literal["higher", "lower"]
    tolerance: float | str  # In the metric's unit, or a share such as "25%".

    @property
    def tolerance_text(self) -> str:
        return self.tolerance.strip() if isinstance(self.tolerance, str) else figure(self.tolerance)

    def limit(self, baseline: float) -> float:
        """Return the worst value that is within the tolerance."""
        allowed = self.tolerance
        if isinstance(allowed, str):
            allowed = abs(baseline) * float(allowed.strip().removesuffix("%")) / 100
        return baseline - allowed if self.better == "higher" else baseline + allowed


class Vpc(Struct, frozen=True, kw_only=True):
    subnets: list[str]
    security_groups: list[str]


class AwsConfig(Struct, frozen=True, kw_only=True):
    account: str = ""  # Credentials for any other account are refused.
    role: str = ""
    bucket: str = ""
    kms_key: str | dict[str, str] = ""  # One alias, or a key for each region.
    vpc: dict[str, Vpc] = {}  # The keys are regions.
    tags: dict[str, str] = {}
    allow: list[str] = []
    strip_debugger: bool = False
    infra_retries: Annotated[int, Meta(ge=0)] = 2
    backoff: Seconds | None = None
    quota_wait: Seconds | None = None
    capacity_wait: Seconds | None = None


class LocalConfig(Struct, frozen=True, kw_only=True):
    s3: dict[str, Text] = {}  # The file or folder that each S3 URI is filled from, relative to the root.
    files: dict[str, Text] = {}  # The same for each path on a job's hosts.


class Budget(Struct, frozen=True, kw_only=True):
    dollars: Amount | None = None
    instance_hours: Amount | None = None


class GateConfig(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    regions: list[str] = []
    candidate: CandidateConfig = CandidateConfig()
    envs: dict[str, EnvConfig] = {}
    suites: dict[str, SuiteConfig]
    values: dict[str, str] = {}
    quotas: dict[str, Annotated[int, Meta(ge=0)]] = {}
    offers: dict[str, Offer] = {}
    aws: AwsConfig = AwsConfig()
    local: LocalConfig = LocalConfig()
    prices: dict[str, Amount] = {}  # Dollars an hour, by instance type.
    budget: Budget = Budget()
    deadline: Seconds | None = None
    allow_skips: dict[str, Text] = {}
    exclusions: list[Exclusion] = []
    metrics: list[MetricRule] = []
    baseline: str = ""  # A run's folder, relative to the root.

    @property
    def deadline_seconds(self) -> float:
        """How long a run may take, or 0 for no limit. The default leaves room for the slowest test."""
        longest = max(suite.time_limit for suite in self.suites.values())
        return max(DEFAULT_DEADLINE, 3 * longest) if self.deadline is None else self.deadline

    def offer(self, region: str, backend: BackendName) -> Offer:
        offer = self.offers.get(region, Offer())
        return offer if offer.backend in (None, backend) else Offer()


class Waiver(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Excuses the failures, skips, infrastructure errors and metrics of some tests until it expires."""

    test: Text
    suite: str = ""
    env: str = ""
    region: str = ""
    backend: BackendName | None = None
    message: str = ""
    owner: Text
    reason: Text
    expires: date


class _WaiverAsWritten(Waiver, frozen=True, kw_only=True):
    expires: Any  # People also write a date as text.


class _WaiversFile(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    waivers: list[_WaiverAsWritten] = []


@dataclass(frozen=True)
class Project:
    """A gate.toml and the files around it."""

    root: Path
    gate: GateConfig

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def home_region(self) -> str:
        """The region of a client that is given none."""
        return next(iter(self.gate.regions), "us-east-1")

    @property
    def s3_sources(self) -> dict[str, Path]:
        return {uri: self.root / path for uri, path in self.gate.local.s3.items()}

    @property
    def host_files(self) -> dict[str, Path]:
        return {target: self.root / path for target, path in self.gate.local.files.items()}

    def suite_path(self, suite: str) -> Path:
        return (self.root / (self.gate.suites[suite].path or f"suites/{suite}")).resolve()

    def inventory_path(self, suite: str) -> Path:
        """Return a path under suites/, so that a suite that lives elsewhere stays unedited."""
        return self.root / "suites" / suite / "inventory.txt"

    def workdir(self, suite: str) -> Path:
        return (self.root / self.gate.suites[suite].workdir).resolve()

    def lock_path(self, env: str, role: VenvRole) -> Path:
        return self.root / "envs" / env / f"{role}.txt"

    def default_envs(self, suite: str | None = None) -> list[str]:
        """Return the envs that are not optional: those of one suite, or all of them."""
        names = self.gate.suites[suite].envs if suite else self.gate.envs
        return [env for env in names if not self.gate.envs[env].optional]

    def runs_pytest(self, env: str) -> bool:
        return any(env in suite.envs and not suite.command for suite in self.gate.suites.values())

    def why_absent(self, suite: str) -> str:
        """Return which of the suite's folders does not exist, with the remedy, or ""."""
        if not self.workdir(suite).is_dir():
            key, path = "workdir", self.workdir(suite)
        elif not self.gate.suites[suite].command and not self.suite_path(suite).exists():
            key, path = "path", self.suite_path(suite)
        else:
            return ""
        return (
            f"The {key} of the suite {suite}, {files.shown(path)}, does not exist. "
            f"Correct suites.{suite}.{key} in gate.toml, or check out the submodule that holds it."
        )

    def check_suite(self, name: str) -> None:
        if name not in self.gate.suites:
            raise GateError(
                f'gate.toml has no suite "{name}". {suggest(name, [*self.gate.suites, "release"])}'
            )


def is_free_on_host(path: str) -> bool:
    """Return whether a local job can have a folder of its own there. System folders are this machine's."""
    return bool(re.fullmatch(r"(/(?!\.\.?(/|$))[^/\0]+)+/?", path)) and not _SYSTEM_FOLDER.match(path)


def find_root(start: Path) -> Path | None:
    return next((folder for folder in (start, *start.parents) if (folder / "gate.toml").exists()), None)


def load(start: Path | None = None) -> Project:
    """Return the project that contains `start`, which is by default the current folder."""
    start = (start or Path.cwd()).resolve()
    root = find_root(start)
    if root is None:
        raise GateError(f"There is no gate.toml in {start} or above it. Write one with: relgate init")
    gate = tomlfile.load(root / "gate.toml", GateConfig)
    try:
        _check(gate)
    except GateError as error:
        raise GateError(f"{files.shown(root / 'gate.toml')}: {error}") from None
    return Project(root, gate)


def today() -> date:
    """Return the date against which waivers expire, which is the same all over the world."""
    return datetime.now(UTC).date()


def find_waivers(given: Path | None, *near: Path) -> list[Waiver]:
    """Return the waivers of the given file, or else of the first project that contains one of `near`."""
    if given:
        return load_waivers(given)
    root = next(filter(None, map(find_root, near)), None)
    return load_waivers(root / WAIVERS_FILE) if root and (root / WAIVERS_FILE).exists() else []


def load_waivers(path: Path) -> list[Waiver]:
    return parse_waivers(files.read_text(path), files.shown(path))


def parse_waivers(text: str, place: str) -> list[Waiver]:
    waivers = []
    for number, written in enumerate(tomlfile.parse(text, _WaiversFile, place).waivers, 1):
        expires = _expiry_date(written.expires, f"{place}: waivers number {number}")
        waivers.append(msgspec.convert(msgspec.structs.asdict(written) | {"expires": expires}, Waiver))
    return waivers


def _expiry_date(value: object, place: str) -> date:
    """Read a date that has the year first. 01/02/2027 is a different day in different countries."""
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    parts = re.fullmatch(r"\s*(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ][\d:.+Z -]*)?\s*", str(value))
    try:
        if parts:
            return date(*map(int, parts.groups()))
    except ValueError:
        pass
    raise GateError(
        f'{place}: expires is "{value}", which is not a date with the year first. Write it as 2027-01-31.'
    )


def _check(gate: GateConfig) -> None:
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
    _check_candidate(gate)
    for number, rule in enumerate(gate.metrics, 1):
        _check_tolerance(rule.tolerance, f"tolerance of metrics number {number}")
    for uri in gate.local.s3:
        if not re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/.*)?", uri):
            raise GateError(f'local.s3: "{uri}" is not an S3 URI. Write it like "s3://my-bucket/data/".')
    for target in gate.local.files:
        if not is_free_on_host(CONTAINER_HOME + target[1:] if target.startswith("~/") else target):
            raise GateError(
                f'local.files: a job cannot be given "{target}". Give a path that starts with "~/" or "/", '
                "and is in no system folder such as /usr."
            )
    for number, exclusion in enumerate(gate.exclusions, 1):
        place = f"exclusions number {number}"
        check_choice(exclusion.suite, gate.suites, f'{place}: there is no suite "{exclusion.suite}".')
        regions.check(filter(None, [exclusion.region]), place, likely=gate.regions)


def _check_tolerance(tolerance: float | str, place: str) -> None:
    if not (
        re.fullmatch(r"\s*\d*\.?\d+\s*%\s*", tolerance) if isinstance(tolerance, str) else tolerance >= 0
    ):
        raise GateError(
            f"{place} is {tolerance!r}. Give a number from 0 up in the metric's unit, without quotes, "
            'or a share such as "25%".'
        )


def _check_candidate(gate: GateConfig) -> None:
    candidate = gate.candidate
    for key, envs in (("envs", candidate.envs), ("allow_other_versions", candidate.allow_other_versions)):
        for env in envs:
            check_choice(env, gate.envs, f'candidate.{key}: there is no env "{env}".')
    if (candidate.envs or candidate.importable) and not candidate.wheels:
        raise GateError('candidate names no wheel. Add: wheels = ["dist/*.whl"]')
    in_release = [
        env
        for suite in gate.suites.values()
        if suite.blocking
        for env in suite.envs
        if not gate.envs[env].optional
    ]
    if candidate.wheels and not any(map(candidate.is_for, in_release)):
        raise GateError(
            "no blocking suite of a release runs in an env that gets the wheels of [candidate]. "
            "Add such an env to candidate.envs, or to a suite's envs."
        )


def _check_aws(gate: GateConfig) -> None:
    aws = gate.aws
    for name, by_region in (("vpc", aws.vpc), ("kms_key", aws.kms_key)):
        if by_region and isinstance(by_region, dict):
            regions.check(by_region, f"aws.{name}", likely=gate.regions)
            for region in gate.regions:
                if region not in by_region:
                    raise GateError(
                        f"aws.{name} has nothing for {region}, whose jobs would go without. Add it."
                    )
    opt_in = [kind for kind, resource in RESOURCES.items() if resource.opt_in]
    for number, kind in enumerate(aws.allow, 1):
        if not re.fullmatch(r"[a-z0-9-]+:([A-Z]\w+|\*)", kind):
            hint = ' An operation is written like "ec2:CreateVpc".' if re.search("[A-Z:]", kind) else ""
            check_choice(kind, opt_in, f'aws.allow number {number} cannot be "{kind}".{hint}')
    for key, value in aws.tags.items():
        if not re.fullmatch(r"[\w .:/=+@-]{1,128}", key) or not re.fullmatch(r"[\w .:/=+@-]{0,256}", value):
            raise GateError(
                f'aws.tags: AWS refuses "{key}" = "{value}". Use letters, digits, spaces and _ . : / = + - @'
            )
    if aws.account and not re.fullmatch(r"\d{12}", aws.account):
        raise GateError(f'aws.account is "{aws.account}". Give the account\'s 12 digits.')
    of_types = [name.removeprefix(quotas.SPOT) for name in gate.quotas]
    of_types = [name for name in of_types if name != quotas.TOTAL]
    for table, names in (("quotas", of_types), ("prices", list(gate.prices))):
        for name in names:
            if not re.fullmatch(r"ml\.[a-z0-9-]+\.[a-z0-9]+", name):
                raise GateError(f'{table}: "{name}" is not an instance type. Write it like "ml.c5.xlarge".')


def _check_suite(gate: GateConfig, name: str, suite: SuiteConfig) -> None:
    if name in RESERVED_SESSIONS:
        raise GateError(f'suites.{name}: "{name}" is one of relgate\'s own sessions. Rename the suite.')
    if not suite.envs and not suite.command:
        raise GateError(f'suites.{name} has no envs. Add: envs = ["{next(iter(gate.envs), "NAME")}"]')
    for env in suite.envs:
        check_choice(env, gate.envs, f'suites.{name}.envs: there is no env "{env}".')
    _refuse_repeats(suite.envs, f"suites.{name}.envs")
    if suite.envs and all(gate.envs[env].optional for env in suite.envs):
        raise GateError(f"suites.{name} has only optional envs, so a release would not run it. Add another.")
    if suite.regions is not RegionMode.NONE and not gate.regions:
        raise GateError(f'suites.{name} runs in regions, but none is listed. Add: regions = ["us-west-2"]')
    if suite.command and not any("{junit}" in word for word in suite.command):
        raise GateError(f"suites.{name}.command must say where its report goes. Put {{junit}} in it.")


def _refuse_repeats(names: list[str], place: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise GateError(f'{place} has "{name}" twice. Remove one.')
