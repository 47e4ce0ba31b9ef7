"""The verdict, which every report renders and which verdict.json stores."""

import enum
from datetime import date
from typing import Any

from msgspec import Struct

from pytest_relgate._protocol.events import Job
from relgate.candidate import Candidate
from relgate.config import Waiver

FORMAT = 1
LEFT_OUT = "the command line left it out"


class Decision(enum.StrEnum):
    GO = "GO"
    PASS = "PASS"
    NO_GO = "NO-GO"
    INCOMPLETE = "INCOMPLETE"

    @property
    def exit_code(self) -> int:
        return {Decision.NO_GO: 1, Decision.INCOMPLETE: 3}.get(self, 0)


class Outcome(enum.StrEnum):
    PASSED = "passed"
    FLAKY = "flaky"
    FAILED = "failed"
    INFRA = "infra"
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
    """One run of one test, as a shard's report has it."""

    test: str
    region: str = ""
    outcome: Outcome
    message: str = ""
    also: list[str] = []  # the messages of its further failures
    text: str = ""
    output: str = ""
    started: float = 0
    seconds: float = 0
    waited: float = 0
    jobs: list[Job] = []
    runtimes: list[dict[str, Any]] = []
    notes: list[str] = []
    warnings: list[str] = []  # pytest's, that the test may be unable to fail
    properties: list[tuple[str, str]] = []  # from record_property
    suite_properties: list[tuple[str, str]] = []  # from record_testsuite_property
    transient: bool = False  # whether its infrastructure error may pass
    fixture_teardown: bool = False  # whether a wider fixture's teardown failed, which nothing excuses
    kind: TryKind = TryKind.TEST
    shard: str = ""


class Cost(Struct, frozen=True, kw_only=True):
    instance_hours: float
    by_type: dict[str, float]
    dollars: float | None  # for the types that have a price
    unpriced: list[str]


class Detail(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What more there is to say of a result. Kept apart, since most of a million passes have none."""

    message: str = ""
    also: list[str] = []  # the messages of its other failures, in any try
    text: str = ""
    output: str = ""
    labels: list[str] = []
    tries: list[Try] = []
    unplanned: bool = False
    informing: bool = False  # its suite does not decide
    waivable: bool = True
    allowed: str = ""  # the reason for which gate.toml allows this skip
    excused: Outcome | None = None
    waivers: list[Waiver] = []
    rerun: str = ""
    cost: Cost | None = None


NO_DETAIL = Detail()


class Result(Struct, frozen=True, kw_only=True, gc=False):
    suite: str
    env: str = ""
    python: str = ""
    region: str = ""
    test: str
    outcome: Outcome
    seconds: float = 0
    jobs: tuple[Job, ...] = ()
    detail: Detail = NO_DETAIL

    @property
    def unsettled(self) -> bool:
        wrong = self.outcome in (Outcome.FAILED, Outcome.INFRA, Outcome.MISSING, Outcome.SKIPPED)
        return wrong and not self.detail.allowed

    @property
    def is_test(self) -> bool:
        """Whether pytest can be asked to run it, which it cannot for an error in collection or at the end."""
        return all(each.kind not in ("collection", "session") for each in self.detail.tries)

    @property
    def blocks(self) -> bool:
        return self.unsettled and not self.detail.informing

    @property
    def place(self) -> str:
        return ", ".join(filter(None, (self.suite, self.env, self.region)))


class Problem(Struct, frozen=True):
    """Something that blocks but is no test's result. No waiver excuses it."""

    reason: str
    failure: bool = False
    command: str = ""  # that puts it right; with none, a new run does


class Gap(Struct, frozen=True, kw_only=True):
    """A test, a suite or a suite's region that the run does not cover."""

    suite: str
    test: str = ""
    region: str = ""
    why: str
    accepted: str = ""  # the reason for which it does not block


class Verdict(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    decision: Decision
    backend: str = ""
    real_aws: bool = False
    scope: str = ""
    run_id: str = ""
    plan_hash: str = ""
    judged: date
    candidate: Candidate = Candidate()
    counts: dict[str, int]
    left_out: int = 0
    reasons: list[str]
    notices: list[str] = []
    next_command: str = ""
    not_covered: list[Gap] = []
    waivers: list[Waiver] = []
    running_jobs: list[Job] = []
    cost: Cost | None = None
    results: list[Result]
