"""The journal's records. Whatever happens in a shard is one of these, written as it happens."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any, Union

ENDED_STATUSES = frozenset({"Completed", "Failed", "Stopped", "Refused", "Deleted"})


@dataclass(frozen=True)
class EnvironmentInfo:
    """What a pytest process found itself running on."""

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
class AttemptStarted:
    """One try of one test in one region has started. Later records name it by `attempt`."""

    attempt: str
    test: str
    region: str
    worker: str = ""
    time_limit: float = 0
    pid: int = 0
    failover: bool = False  # whether another region is left to try
    at: float = field(default_factory=time.time)


@dataclass(frozen=True)
class PhaseFinished:
    """The set-up, call or teardown of an attempt, as passed, failed or skipped."""

    attempt: str
    when: str
    outcome: str
    message: str = ""
    text: str = ""
    output: str = ""
    trouble: bool = False  # the exception was AWS's or this machine's doing, not the product's


@dataclass(frozen=True)
class Job:
    """A billed resource as last seen. A later record of the same kind, region and name replaces it.

    The first is written, as Requested, before the request goes out: the journal is also the ledger.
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
    endpoint: str = ""  # the host that its request went to
    token: str = ""  # the tag that tells this job from someone else's of the same name
    parent: str = ""  # a trial's tuning job
    queued: int = 0  # seconds in which it waited for the local backend's cores
    error_code: str = ""  # of a Refused request
    objectives: int = 0  # how many trials of a tuning job gave the objective
    stopped_by: str = ""  # test, tuner, cleanup, time limit, crash, interrupt, deadline or budget
    ran: dict[str, Any] = field(default_factory=dict)  # what stood behind a job on the local backend
    billable_seconds: int = 0
    log_tail: str = ""
    created: float = field(default_factory=time.time)
    at: float = field(default_factory=time.time)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.region, self.name

    @property
    def ended(self) -> bool:
        return self.status in ENDED_STATUSES


@dataclass(frozen=True)
class InfraError:
    """AWS or this machine could not serve the attempt. The message ends with the remedy."""

    attempt: str
    message: str
    transient: bool = False


@dataclass(frozen=True)
class Waiting:
    """Why an attempt makes no progress; an empty reason ends the wait."""

    attempt: str
    reason: str
    at: float = field(default_factory=time.time)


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
class AttemptEnded:
    """The attempt is over, the teardown of wider fixtures included. Without this it is no pass."""

    attempt: str
    at: float = field(default_factory=time.time)


@dataclass(frozen=True)
class AttemptCrashed:
    """The worker died during the attempt."""

    attempt: str
    message: str
    at: float = field(default_factory=time.time)


@dataclass(frozen=True)
class SessionFinished:
    """pytest came to its end. `cut_short` says what, if anything, kept it from running every test."""

    exit_status: int
    cut_short: str = ""


@dataclass(frozen=True)
class ShardAborted:
    """The driver ended the shard, or could not start it."""

    reason: str
    at: float = field(default_factory=time.time)


@dataclass(frozen=True)
class ResultsInvalidated:
    """No pass of this shard can be trusted."""

    reason: str


Event = Union[
    EnvironmentInfo,
    CollectedTest,
    Deselected,
    CollectionProblem,
    AttemptStarted,
    PhaseFinished,
    Job,
    InfraError,
    Waiting,
    RuntimeUsed,
    Note,
    AttemptEnded,
    AttemptCrashed,
    SessionFinished,
    ShardAborted,
    ResultsInvalidated,
]

# The tags are part of the stored format. A class can be renamed, but its tag cannot.
BY_TAG: dict[str, type[Event]] = {
    "environment": EnvironmentInfo,
    "test_collected": CollectedTest,
    "test_deselected": Deselected,
    "collection_problem": CollectionProblem,
    "attempt_started": AttemptStarted,
    "phase_finished": PhaseFinished,
    "job": Job,
    "infra_error": InfraError,
    "waiting": Waiting,
    "runtime_used": RuntimeUsed,
    "note": Note,
    "attempt_ended": AttemptEnded,
    "attempt_crashed": AttemptCrashed,
    "session_finished": SessionFinished,
    "shard_aborted": ShardAborted,
    "results_invalidated": ResultsInvalidated,
}
