"""The journal's events. Whatever happens in a shard is one of these, written as it happens."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Tuple, Union

from pytest_relgate._process.unpatched import now

ENDED_STATUSES = frozenset({"Completed", "Failed", "Stopped", "Refused", "Deleted"})

# Besides pytest's setup, call and teardown, an attempt can fail in these.
FIXTURE_TEARDOWN = "fixture teardown"
TIME_LIMIT = "time limit"
CRASH = "crash"

JobKey = Tuple[str, str, str]


@dataclass(frozen=True)
class EnvironmentInfo:
    """The Python, packages, candidate wheels and AWS endpoint that a pytest process had."""

    python: str
    packages: dict[str, str]
    wheels: list[str]
    endpoint: str


@dataclass(frozen=True)
class CollectedTest:
    """A test as the inventory lists it. Labels and needs are `name` or `name=value`."""

    test: str
    labels: list[str]
    needs: list[str]

    def is_selected(self, select: str) -> bool:
        return not select or select in {label.partition("=")[0] for label in self.labels}


@dataclass(frozen=True)
class Deselected:
    """A collected test that will not run: the gate's -k or -m left it out, or something else did."""

    test: str
    by_command_line: bool


@dataclass(frozen=True)
class CollectionProblem:
    """A module, class or conftest that gave an error or a skip instead of its tests."""

    node: str
    skipped: bool
    message: str
    text: str = ""


@dataclass(frozen=True)
class WorkerStarted:
    """The controller has started an xdist worker."""

    worker: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class CollectionFinished:
    """The tests that a worker can run, in pytest's order, and by position those that belong together."""

    worker: str
    region: str
    tests: list[str]
    batches: list[list[int]]
    sequences: list[list[int]] = field(default_factory=list)  # The classes and xdist_groups.


@dataclass(frozen=True)
class WorkerExited:
    """An xdist worker has finished or died."""

    worker: str
    crashed: bool
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class AttemptStarted:
    """One run of one test in one region has started. Later events name it by `attempt`.

    The end of a worker's session is an attempt too, with an empty `test`.
    """

    attempt: str
    test: str
    region: str
    worker: str = ""
    time_limit: float = 0
    pid: int = 0
    failover: bool = False  # Whether another region is left to try.
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class PhaseFinished:
    """A phase of an attempt has passed, failed or been skipped, or the time limit has `interrupted` it."""

    attempt: str
    when: str
    outcome: str
    message: str = ""
    text: str = ""
    output: str = ""
    trouble: bool = False  # Whether it failed with an infrastructure error.


@dataclass(frozen=True)
class FixtureRunning:
    """A worker has entered the code of a fixture that is wider than a function, or has left it."""

    worker: str
    fixture: str  # The name and a number that tells its instances apart. It is empty outside such a fixture.
    teardown: bool
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class FixturesUsed:
    """The attempt depends on these wider fixtures, which have started jobs."""

    attempt: str
    fixtures: list[str]


@dataclass(frozen=True)
class Job:
    """A billed resource as it was last seen. A later event of the same kind, region and name replaces it.

    The first is written, as Requested, before the request goes out, so that no job can be forgotten.
    `kind` is training, tuning, processing, transform or endpoint, or local for the SDK's local mode.
    """

    attempt: str
    kind: str
    name: str
    region: str
    status: str = "Requested"
    secondary_status: str = ""
    reason: str = ""
    image: str = ""
    instances: dict[str, int] = field(default_factory=dict)
    endpoint: str = ""  # The host that its request went to.
    token: str = ""  # The tag that tells this job from someone else's of the same name.
    parent: str = ""  # A trial's tuning job.
    queued: int = 0  # The seconds for which it waited for the local backend's cores.
    error_code: str = ""  # The code of the error that its request got.
    objectives: int = 0  # How many trials of a tuning job gave the objective.
    stopped_by: str = ""  # One of test, tuner, cleanup, time limit, crash, interrupt, deadline and budget.
    ran: dict[str, Any] = field(default_factory=dict)  # What really ran the job on the local backend.
    billable_seconds: int = 0
    log_tail: str = ""
    created: float = field(default_factory=now)
    at: float = field(default_factory=now)
    fixture: str = ""  # The wider fixture that started it, if one did.
    arn: str = ""

    @property
    def key(self) -> JobKey:
        return self.kind, self.region, self.name

    @property
    def ended(self) -> bool:
        return self.status in ENDED_STATUSES

    @property
    def owner(self) -> str:
        """The fixture or attempt at whose end the job is stopped."""
        return self.fixture or self.attempt


@dataclass(frozen=True)
class JobCheckRequested:
    """A worker asks the driver to look up its running jobs, and to stop those of one owner, if given."""

    check: str
    worker: str
    stop_owner: str = ""


@dataclass(frozen=True)
class JobCheckFinished:
    """The driver has done what it could, and the journal has the jobs' new states."""

    check: str


@dataclass(frozen=True)
class InfraError:
    """AWS or this machine could not do what the attempt needed. The message ends with the remedy."""

    attempt: str
    message: str
    transient: bool = False


@dataclass(frozen=True)
class Waiting:
    """Why an attempt makes no progress. An empty reason ends the wait."""

    attempt: str
    reason: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class RuntimeUsed:
    """The attempt ran a command in the env's runtime."""

    attempt: str
    ran: dict[str, Any]


@dataclass(frozen=True)
class Note:
    """Something that the reader of the report should know about an attempt."""

    attempt: str
    text: str


@dataclass(frozen=True)
class WarningRecorded:
    """pytest warned that a test may be unable to fail. During collection there is no attempt."""

    attempt: str
    text: str


@dataclass(frozen=True)
class PropertyRecorded:
    """The attempt used `record_property`, or with `of_suite`, `record_testsuite_property`."""

    attempt: str
    name: str
    value: str
    of_suite: bool = False


@dataclass(frozen=True)
class AttemptEnded:
    """The attempt is over, and its jobs are stopped. Without this event it is not a pass."""

    attempt: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class AttemptCrashed:
    """The worker died during the attempt."""

    attempt: str
    message: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class SessionCutShort:
    """Something kept pytest from running every test."""

    reason: str


@dataclass(frozen=True)
class SessionFailed:
    """pytest failed for a reason that is not a test's result, such as a hook or a coverage threshold."""

    reason: str


@dataclass(frozen=True)
class SessionFinished:
    """pytest has come to its end. The status is what it would have been if no test had failed."""

    exit_status: int
    cut_short: str = ""  # Only format 1 has it here.


@dataclass(frozen=True)
class ShardAborted:
    """The driver ended the shard, or could not start it."""

    reason: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class ResultsInvalidated:
    """No pass of this shard can be trusted."""

    reason: str


Event = Union[
    EnvironmentInfo,
    CollectedTest,
    Deselected,
    CollectionProblem,
    WorkerStarted,
    CollectionFinished,
    WorkerExited,
    AttemptStarted,
    PhaseFinished,
    FixtureRunning,
    FixturesUsed,
    Job,
    JobCheckRequested,
    JobCheckFinished,
    InfraError,
    Waiting,
    RuntimeUsed,
    Note,
    WarningRecorded,
    PropertyRecorded,
    AttemptEnded,
    AttemptCrashed,
    SessionCutShort,
    SessionFailed,
    SessionFinished,
    ShardAborted,
    ResultsInvalidated,
]

# The tags and the names of the fields are the stored format. A class can be renamed, but they cannot.
BY_TAG: dict[str, type[Event]] = {
    "environment": EnvironmentInfo,
    "test_collected": CollectedTest,
    "test_deselected": Deselected,
    "collection_problem": CollectionProblem,
    "worker_started": WorkerStarted,
    "collection_finished": CollectionFinished,
    "worker_exited": WorkerExited,
    "attempt_started": AttemptStarted,
    "phase_finished": PhaseFinished,
    "fixture_running": FixtureRunning,
    "fixtures_used": FixturesUsed,
    "job": Job,
    "job_check_requested": JobCheckRequested,
    "job_check_finished": JobCheckFinished,
    "infra_error": InfraError,
    "waiting": Waiting,
    "runtime_used": RuntimeUsed,
    "note": Note,
    "warning": WarningRecorded,
    "property": PropertyRecorded,
    "attempt_ended": AttemptEnded,
    "attempt_crashed": AttemptCrashed,
    "session_cut_short": SessionCutShort,
    "session_failed": SessionFailed,
    "session_finished": SessionFinished,
    "shard_aborted": ShardAborted,
    "results_invalidated": ResultsInvalidated,
}
