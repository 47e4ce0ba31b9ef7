"""The evidence that a verdict is made from, and the verdict that every report shows.

The names of the fields are stored: those of the evidence in a run's folder, and the rest in verdict.json.
"""

import enum
from collections.abc import Mapping
from datetime import date
from typing import Any, Self

from msgspec import Struct, field

from pytest_relgate._aws import limits
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.metrics import Metrics
from relgate.candidate import Candidate
from relgate.config import BackendName, MetricRule, Waiver
from relgate.envs.import_log import Import

VERDICT_FORMAT = 1
SHARD_REPORT_FORMAT = 2  # Format 1 had a shard's retries within one launch, and no `session_failure`.
LEFT_OUT = "the command line left it out"
SCRIPT_FAILED = "The script failed: "
NOT_COLLECTED = (
    "it was not collected, so it was deleted, renamed or ignored. If that is intended, run: "
    "relgate inventory --allow-removed"
)


class Decision(enum.StrEnum):
    GO = "GO"
    PASS = "PASS"  # Everything passed, but it was not a whole release.
    NO_GO = "NO-GO"
    INCOMPLETE = "INCOMPLETE"

    @property
    def exit_code(self) -> int:
        return {Decision.NO_GO: 1, Decision.INCOMPLETE: 3}.get(self, 0)


class Outcome(enum.StrEnum):
    PASSED = "passed"
    FLAKY = "flaky"
    FAILED = "failed"
    INFRA = "infra"  # It hit an error of AWS or of this machine, which says nothing about the candidate.
    MISSING = "missing"
    SKIPPED = "skipped"
    NOT_APPLICABLE = "not_applicable"
    WAIVED = "waived"


PASSES = (Outcome.PASSED, Outcome.FLAKY)


class TryKind(enum.StrEnum):
    TEST = "test"
    COLLECTION = "collection"  # A module that gave an error instead of its tests.
    SESSION = "session"  # What failed after a worker's last test.
    LEFT_OUT = "left out"  # A test that -k or -m deselected.


class Try(Struct, frozen=True, kw_only=True):
    """What a shard's report says about one attempt at a test, or about a test that did not start."""

    test: str
    region: str = ""
    outcome: Outcome
    message: str = ""
    also: list[str] = []  # The messages of its further failures.
    text: str = ""
    output: str = ""
    started: float = 0
    seconds: float = 0
    waited: float = 0
    jobs: list[Job] = []
    fixtures: list[str] = []  # The wider fixtures whose jobs it used, which another test may have started.
    runtimes: list[dict[str, Any]] = []
    notes: list[str] = []
    warnings: list[str] = []  # pytest's warnings that the test may be unable to fail.
    properties: list[tuple[str, str]] = []  # From record_property.
    suite_properties: list[tuple[str, str]] = []  # From record_testsuite_property.
    metrics: Metrics = {}  # From record_metric, and from the jobs that it used.
    machine: str = ""  # What those jobs ran on.
    transient: bool = False  # Whether its infrastructure error is temporary.
    left_busy_region: bool = False  # Whether it went on to another region, and did not wait for quota.
    fixture_teardown: bool = False  # Whether a wider fixture's teardown failed, which nothing excuses.
    retries: int | None = None  # From the test's marker. Without one, its suite's count applies.
    kind: TryKind = TryKind.TEST
    shard: str = ""  # The id of the launch whose report has it.


class Launch(Struct, frozen=True, kw_only=True):
    """One start of a shard's pytest. A shard has one launch for each of its rounds."""

    format: int = SHARD_REPORT_FORMAT
    id: str
    plan_hash: str
    plan: dict[str, str]
    suite: str
    env: str
    regions: list[str]
    narrowed: str = ""  # The options that left out a part of the release.
    earlier: list[str] = []  # The launches whose reports the verdict cannot do without.
    # This tells the launches of a resumed run from the earlier ones.
    command_id: str = field(name="invocation", default="")
    ci_attempt: int = 0  # For a CI job on GitHub, the attempt of the workflow's run.

    # These are known once it has ended.
    python: str = ""
    packages: dict[str, str] = {}
    wheels: list[str] = []
    imports: list[Import] = []  # What its tests, and the commands that they ran, imported of the candidate.
    endpoint: str = ""
    finished: bool = False
    whole_suite: bool = False  # Whether every test that applies in its regions ran, and pytest ended.
    session_failure: str = ""  # Why pytest failed, apart from its tests' results.
    failure_is_final: bool = False  # Whether the whole suite ran, without an infrastructure error.
    warnings: list[str] = []  # pytest's warnings from outside any test.

    @property
    def started(self) -> str:
        """The time in its id, by which launches sort."""
        return self.id.rpartition(".")[2]


class ShardReport(Struct, frozen=True):
    launch: Launch
    tries: list[Try]


class LaunchRecord(Struct, frozen=True, kw_only=True):
    """It is written before a launch, apart from its report, so that the loss of that report is noticed."""

    launch: Launch = field(name="stamp")
    closed: bool = False  # Whether its report was written.
    # Whether that report holds only passes and missing results, so that a new launch can replace it.
    replaceable: bool = field(name="harmless", default=False)
    error: str = ""  # Why the driver could not launch the shard. Such a record has no report.


class Evidence(Struct, frozen=True, kw_only=True):
    """All that a run's folder holds for the verdict, besides the plan."""

    reports: list[ShardReport] = []
    records: list[LaunchRecord] = []
    damaged: dict[str, str] = {}  # Why there is no report in a launch's folder, by the folder's name.
    ci_attempts: set[tuple[str, int]] = set()  # The name and attempt of each CI job whose upload has arrived.
    ci_job_failed: bool = False  # Whether the CI system says that a job's last attempt did not succeed.


class Cost(Struct, frozen=True, kw_only=True):
    instance_hours: float
    by_type: dict[str, float]
    dollars: float | None  # For the instance types that have a price.
    unpriced: list[str]

    @classmethod
    def of(cls, hours: Mapping[str, float], prices: Mapping[str, float]) -> Self | None:
        """Return the cost of these instance-hours, or None if there are none."""
        if not hours:
            return None
        return cls(
            instance_hours=round(sum(hours.values()), 6),
            by_type={name: round(used, 6) for name, used in hours.items()},
            dollars=round(limits.dollars(hours, prices), 6) if hours.keys() & prices.keys() else None,
            unpriced=sorted(hours.keys() - prices.keys()),
        )

    def __str__(self) -> str:
        hours = f"{self.instance_hours:{'.3g' if self.instance_hours < 100 else ',.0f'}} instance-hours"
        if self.dollars is None:
            return hours
        dollars = f"${self.dollars:,.2f}" if self.dollars >= 0.01 else "under $0.01"
        return f"{hours}, {dollars}" + (f" without {', '.join(self.unpriced)}" if self.unpriced else "")


class Detail(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The rest of a result. It is kept apart to save memory, since most of a million passes have none."""

    message: str = ""
    also: list[str] = []  # The messages of its other failures, in any try.
    text: str = ""
    output: str = ""
    labels: list[str] = []
    tries: list[Try] = []
    unplanned: bool = False  # Whether no inventory lists it.
    informing: bool = False  # Whether its suite has `blocking = false`.
    waivable: bool = True
    allowed: str = ""  # The reason for which gate.toml allows this skip.
    excused: Outcome | None = None  # Its outcome before it was waived.
    waivers: list[Waiver] = []
    rerun: str = ""
    debug: str = ""
    cost: Cost | None = None
    metrics: Metrics = {}  # Those of its first try that passed.
    machine: str = ""


NO_DETAIL = Detail()


class Result(Struct, frozen=True, kw_only=True, gc=False):
    """The outcome of one test in one env, and in one region if it must pass in each."""

    suite: str
    env: str = ""
    python: str = ""
    region: str = ""
    file: str = ""  # The JUnit file of another tool that it came from.
    test: str
    outcome: Outcome
    seconds: float = 0
    jobs: tuple[Job, ...] = ()
    detail: Detail = NO_DETAIL

    @property
    def unsettled(self) -> bool:
        """Whether it neither passed nor was excused."""
        went_wrong = self.outcome in (Outcome.FAILED, Outcome.INFRA, Outcome.MISSING, Outcome.SKIPPED)
        return went_wrong and not self.detail.allowed

    @property
    def is_test(self) -> bool:
        """Whether pytest can be asked to run it, which it cannot for an error in collection or at the end."""
        return all(tried.kind not in (TryKind.COLLECTION, TryKind.SESSION) for tried in self.detail.tries)

    @property
    def blocks(self) -> bool:
        return self.unsettled and not self.detail.informing

    @property
    def place(self) -> str:
        return ", ".join(filter(None, (self.suite, self.env, self.region, self.file)))

    @property
    def running_seconds(self) -> float:
        """Its time without the waits for quota, cores or an install."""
        return max(self.seconds - sum(tried.waited for tried in self.detail.tries), 0)


class SuiteText(Struct, frozen=True, kw_only=True):
    """A traceback or an output that another tool's JUnit file has for a whole suite."""

    file: str
    suite: str
    title: str
    text: str


class Problem(Struct, frozen=True):
    """Something that blocks but is not a test's result."""

    reason: str
    failure: bool = False  # Whether it makes the decision NO-GO, and not only INCOMPLETE.
    command: str = ""  # The command that fixes it. Without one, a new run does.


class Gap(Struct, frozen=True, kw_only=True):
    """A test, a suite or a suite's region that the run does not cover."""

    suite: str
    test: str = ""
    region: str = ""
    why: str
    accepted: str = ""  # The reason for which it does not block.


class Use(Struct, frozen=True, kw_only=True):
    """A candidate wheel or image, and the suites in which a passing test was seen to use it."""

    name: str
    digest: str
    suites: list[str]
    envs: list[str] = []
    jobs: int = 0  # How many jobs were seen to import the wheel.


class MetricStatus(enum.StrEnum):
    """How a metric meets its rule, from the best to the worst."""

    WITHIN = "within"
    NOT_COMPARED = "not_compared"  # The baseline has no value for it, or there is no baseline.
    OTHER_MACHINE = "other_machine"
    ABSENT = "absent"
    NOT_FINITE = "not_finite"
    REGRESSED = "regressed"

    @property
    def is_failure(self) -> bool:
        return self in (MetricStatus.NOT_FINITE, MetricStatus.REGRESSED)


class Comparison(Struct, frozen=True, kw_only=True):
    """One metric of one test, checked against one rule."""

    suite: str
    env: str
    region: str
    test: str
    name: str
    rule: MetricRule
    status: MetricStatus
    value: float | None = None
    baseline: float | None = None
    limit: float | None = None  # The worst value that is within the tolerance.
    message: str = ""  # Why it is not within the tolerance.
    informing: bool = False  # Whether its suite has `blocking = false`.
    waivers: list[Waiver] = []

    @property
    def unsettled(self) -> bool:
        return self.status not in (MetricStatus.WITHIN, MetricStatus.NOT_COMPARED) and not self.waivers

    @property
    def is_regression(self) -> bool:
        """Whether it makes the decision NO-GO."""
        return self.status.is_failure and not self.waivers and not self.informing

    @property
    def place(self) -> str:
        return ", ".join(filter(None, (self.suite, self.env, self.region)))


class PackageChange(Struct, frozen=True, kw_only=True):
    venv: str
    name: str
    before: str  # It is empty if the package is new.
    after: str  # It is empty if the package is gone.


class Changes(Struct, frozen=True, kw_only=True):
    """The baseline, and how the run differs from it. Each test is given as its id and its place."""

    run_id: str
    plan_hash: str
    sha256: str
    commit: str
    new_failures: list[str]
    fixed: list[str]
    added: list[str]
    removed: list[str]
    packages: list[PackageChange]


class Verdict(Struct, frozen=True, kw_only=True):
    format: int = VERDICT_FORMAT
    decision: Decision
    backend: str = ""  # It is empty for JUnit files that were judged without a plan.
    real_aws: bool = False
    scope: str = ""
    run_id: str = ""
    plan_hash: str = ""
    judged: date
    candidate: Candidate = Candidate()
    exercised: list[Use] = []
    counts: dict[str, int]
    left_out: int = 0
    reasons: list[str]
    notices: list[str] = []
    candidate_notices: list[str] = []  # Those of `notices` that say what of the candidate was not tested.
    next_command: str = ""
    not_covered: list[Gap] = []
    waivers: list[Waiver] = []
    uncommitted_waivers: list[Waiver] = []  # Those of `waivers` that no commit is known to hold.
    running_jobs: list[Job] = []
    cost: Cost | None = None
    suite_texts: list[SuiteText] = []
    baseline: Changes | None = None
    metrics: list[Comparison] = []
    results: list[Result]

    @property
    def is_local(self) -> bool:
        return self.backend == BackendName.LOCAL
