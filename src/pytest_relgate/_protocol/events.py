"""The journal's events. Whatever happens in a shard is one of these, written as it happens."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Tuple

from pytest_relgate._process.unpatched import now, real
from pytest_relgate._protocol.metrics import Metrics, in_description
from pytest_relgate._protocol.resources import RESOURCES, Json, Resource, ResourceKind, StrEnum
from pytest_relgate._protocol.runtime import QUEUED_HEADER, RAN_HEADER

JobKey = Tuple[ResourceKind, str, str]

RETRIES_LABEL = "retries="

# The tags and the names of the fields are the stored format. A class can be renamed, but they cannot.
EVENTS_BY_TAG: dict[str, type[Event]] = {}


class Event:
    """One line of a journal. Each subclass names the tag that it is stored under."""

    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str) -> None:
        cls.tag = tag
        EVENTS_BY_TAG[tag] = cls


class Phase(StrEnum):
    """pytest's three phases of a test, and the other places in which an attempt can fail."""

    SETUP = "setup"
    CALL = "call"
    TEARDOWN = "teardown"
    FIXTURE_TEARDOWN = "fixture teardown"  # That of a fixture that is wider than a function.
    TIME_LIMIT = "time limit"
    CRASH = "crash"

    @classmethod
    def _missing_(cls, value: object) -> Phase:
        """Count a phase that another plugin has made up as a teardown, which proves no pass."""
        return cls.TEARDOWN


class PhaseResult(StrEnum):
    """What pytest made of one phase. The verdict works out the test's outcome from these."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    INTERRUPTED = "interrupted"  # By the time limit, whose own event is the failure.


class JobStatus(StrEnum):
    """The statuses that the gate acts on. AWS has more, and adds new ones, so `Job.status` is any text."""

    REQUESTED = "Requested"  # The gate's own: the request is on its way, or its reply was lost.
    REFUSED = "Refused"  # The gate's own: the job was never created.
    IN_PROGRESS = "InProgress"
    STOPPING = "Stopping"
    DELETING = "Deleting"
    COMPLETED = "Completed"
    FAILED = "Failed"
    STOPPED = "Stopped"
    DELETED = "Deleted"

    @classmethod
    def normalize(cls, status: str) -> str:
        """Return the status as it is spelled here, since some of SageMaker's APIs write it in capitals."""
        return next((known.value for known in cls if known.upper() == status.replace("_", "")), status)


class StopCause(StrEnum):
    """Who or what stopped a job."""

    NONE = ""
    TEST = "test"
    TUNER = "tuner"
    CLEANUP = "cleanup"
    TIME_LIMIT = "time limit"
    CRASH = "crash"
    INTERRUPT = "interrupt"
    DEADLINE = "deadline"
    BUDGET = "budget"


WITHOUT_INSTANCES = ("Starting", "Pending", "Interrupted")  # These are secondary statuses.
_ENDED = {
    *(JobStatus.COMPLETED, JobStatus.FAILED, JobStatus.STOPPED, JobStatus.REFUSED, JobStatus.DELETED),
    "DeleteFailed",  # Only a tuning job that has ended can be deleted.
}


@dataclass(frozen=True)
class EnvironmentInfo(Event, tag="environment"):
    """The Python, packages, candidate wheels and AWS endpoint that a pytest process had."""

    python: str
    packages: dict[str, str]
    wheels: list[str]
    endpoint: str


@dataclass(frozen=True)
class CollectedTest(Event, tag="test_collected"):
    """A test as the inventory lists it. Labels and needs are `name` or `name=value`."""

    test: str
    labels: list[str]
    needs: list[str]

    def is_selected(self, select: str) -> bool:
        return not select or select in {label.partition("=")[0] for label in self.labels}

    @property
    def retries(self) -> int | None:
        """The count of its `retries` marker, which replaces that of its suite."""
        counts = (label[len(RETRIES_LABEL) :] for label in self.labels if label.startswith(RETRIES_LABEL))
        return next((int(count) for count in counts if count.isdecimal()), None)


@dataclass(frozen=True)
class Deselected(Event, tag="test_deselected"):
    """A collected test that will not run: the gate's -k or -m left it out, or something else did."""

    test: str
    by_command_line: bool


@dataclass(frozen=True)
class CollectionProblem(Event, tag="collection_problem"):
    """A module, class or conftest that gave an error or a skip instead of its tests."""

    node: str
    skipped: bool
    message: str
    text: str = ""
    infra_error: bool = False  # Whether it is an infrastructure error, which does not count as a failure.


@dataclass(frozen=True)
class WorkerStarted(Event, tag="worker_started"):
    """The controller has started an xdist worker."""

    worker: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class CollectionFinished(Event, tag="collection_finished"):
    """The tests that a worker can run, in pytest's order, and by position those that belong together."""

    worker: str
    region: str
    tests: list[str]
    batches: list[list[int]]
    sequences: list[list[int]] = field(default_factory=list)  # The classes and xdist_groups.


@dataclass(frozen=True)
class WorkerExited(Event, tag="worker_exited"):
    """An xdist worker has finished or died."""

    worker: str
    crashed: bool
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class AttemptStarted(Event, tag="attempt_started"):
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
class PhaseFinished(Event, tag="phase_finished"):
    """A phase of an attempt has ended."""

    attempt: str
    when: Phase
    outcome: PhaseResult
    message: str = ""
    text: str = ""
    output: str = ""
    infra_error: bool = False  # Whether it failed with an infrastructure error.
    failed_job: str = ""  # The job whose failure the SDK raised, if that is what it failed with.


@dataclass(frozen=True)
class FixtureRunning(Event, tag="fixture_running"):
    """A worker has entered the code of a fixture that is wider than a function, or has left it."""

    worker: str
    fixture: str  # The name and a number that tells its instances apart. It is empty outside such a fixture.
    teardown: bool
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class FixturesUsed(Event, tag="fixtures_used"):
    """The attempt depends on these wider fixtures, which have started jobs or may record metrics."""

    attempt: str
    fixtures: list[str]


@dataclass(frozen=True)
class Job(Event, tag="job"):
    """A billed resource as it was last seen. A later event of the same kind, region and name replaces it.

    The first is written, as Requested, before the request goes out, so that no job can be forgotten.
    """

    attempt: str
    kind: ResourceKind
    name: str
    region: str
    status: str = JobStatus.REQUESTED
    secondary_status: str = ""
    reason: str = ""
    image: str = ""
    instances: dict[str, int] = field(default_factory=dict)
    quota_usage: dict[str, int] = field(default_factory=dict)  # How much of each known quota it takes.
    endpoint: str = ""  # The host that its request went to.
    token: str = ""  # The tag that tells this job from someone else's of the same name.
    parent: str = ""  # A trial's tuning job.
    queued: int = 0  # The seconds for which it waited for the local backend's cores.
    pending: int = 0  # The seconds for which it waited for SageMaker to give it instances.
    error_code: str = ""  # The code of the error that its request got.
    http_status: int = 0  # The status of that error.
    unanswered: bool = False  # Whether a try of its request got no reply that rules the job out.
    name_held_by: str = ""  # If its name was in use, the run that the job of that name is tagged with.
    requested_name: str = ""  # The name that the test chose, if the job had to get another.
    stop_error: str = ""  # Why it could not be stopped.
    objectives: int = 0  # How many trials of a tuning job gave the objective.
    stopped_by: StopCause = StopCause.NONE
    ran: dict[str, Any] = field(default_factory=dict)  # What really ran the job on the local backend.
    billable_seconds: int = 0
    metrics: Metrics = field(default_factory=dict)  # Those that the service gave once the job had ended.
    log_tail: str = ""
    script_error: str = ""  # The line of a failed job's log that says why its script failed.
    requested: float = 0  # When the test asked for it, which may be long before quota let it be created.
    created: float = field(default_factory=now)
    at: float = field(default_factory=now)
    ended_at: float = 0  # When it was first seen to have ended.
    fixture: str = ""  # The wider fixture that started it, if one did.
    arn: str = ""
    local_task: str = ""  # In the SDK's local mode, "serve" or "process" if the job does not train.
    port: int = 0  # The port on this machine of a server of the SDK's local mode.
    started: bool = False  # Whether its image or runtime was seen to be running.
    # These are for a job that runs an image while its env has a candidate wheel.
    records_imports: bool = False  # Whether its source has the import recorder, which writes to its log.
    imports: list[dict[str, Any]] = field(default_factory=list)
    python: str = ""  # The version that the recorder ran on.
    why_unobserved: str = ""  # Why it is not known what it imported.

    @property
    def key(self) -> JobKey:
        return self.kind, self.region, self.name

    @property
    def ended(self) -> bool:
        """Whether nothing of it is left to stop. An endpoint that has failed is still to be deleted."""
        if self.kind == ResourceKind.ENDPOINT:
            return self.status in (JobStatus.DELETED, JobStatus.REFUSED)
        return self.status in _ENDED

    @property
    def failed(self) -> bool:
        """Whether it has failed, even if it has been deleted since."""
        was_deleted = self.status in (JobStatus.DELETING, JobStatus.DELETED)
        return self.status == JobStatus.FAILED or (was_deleted and bool(self.reason))

    @property
    def holds_quota(self) -> bool:
        """Whether other jobs must wait for it. For one that cannot be stopped they would wait for ever."""
        return bool(self.quota_usage) and not self.ended and not self.stop_error

    @property
    def is_pending(self) -> bool:
        """Whether it was last seen waiting for instances."""
        return not self.ended and self.secondary_status in WITHOUT_INSTANCES

    @property
    def refused(self) -> bool:
        return self.status == JobStatus.REFUSED

    @property
    def is_billed(self) -> bool:
        """Whether SageMaker's API knows the job. It does not know those of the SDK's local mode."""
        return self.kind in RESOURCES

    @property
    def resource(self) -> Resource:
        """The row of its kind. Only a billed job has one."""
        return RESOURCES[self.kind]

    @property
    def stopped_status(self) -> JobStatus:
        """The status that it has once it has been stopped."""
        return JobStatus.DELETED if self.kind == ResourceKind.ENDPOINT else JobStatus.STOPPED

    @property
    def trains(self) -> bool:
        """Whether it is one of the jobs that always run the candidate image."""
        return self.resource.trains if self.is_billed else not self.local_task

    @property
    def log_group(self) -> str:
        return self.resource.log_group.format(name=self.name)

    @property
    def owner(self) -> str:
        """The fixture or attempt at whose end the job is stopped."""
        return self.fixture or self.attempt

    def updated(self, **changes: Any) -> Job:
        """Return the job with these changes and a new time, or this very object if nothing differs."""
        changed = dataclasses.replace(self, **changes)
        if changed == self:
            return self
        return dataclasses.replace(
            changed, at=now(), ended_at=(self.ended_at or now()) if changed.ended else 0
        )

    def changes_in(self, description: Json) -> Json:
        """Return the job's fields as the reply to a Describe request has them."""
        headers = description.get("ResponseMetadata", {}).get("HTTPHeaders", {})
        # SageMaker may enter the status Training while it is still pulling the image.
        started = any(
            step["Status"] == "Training" and not step.get("StatusMessage", "").startswith("Downloading")
            for step in description.get("SecondaryStatusTransitions", [])
        )
        if self.kind == ResourceKind.ENDPOINT:
            started = self.started or description.get("EndpointStatus") == "InService"
        has_chosen = "SelectedInstanceType" in description.get("ResourceConfig", {})
        queued = float(headers.get(QUEUED_HEADER, 0))
        waited = sum(end - start for start, end in pending_periods(description, self.resource))
        status = JobStatus.normalize(description.get(f"{self.resource.noun}Status", self.status))
        ran = real.from_json(headers[RAN_HEADER]) if RAN_HEADER in headers else self.ran
        return {
            "started": started,
            "status": status,
            "metrics": in_description(description, self.resource) if status in _ENDED else {},
            "arn": description.get(f"{self.resource.noun}Arn", self.arn),
            "secondary_status": self._secondary_status_in(description),
            "reason": description.get("FailureReason", self.reason if self.failed else ""),
            "objectives": description.get("ObjectiveStatusCounters", {}).get("Succeeded", 0),
            "billable_seconds": description.get("BillableTimeInSeconds", 0),
            "script_error": ran.pop("script_error", self.script_error),  # On AWS only the log has it.
            "ran": ran,
            "queued": math.ceil(queued),
            "pending": max(self.pending, round(waited - queued)),
            "instances": self.resource.instances(description) if has_chosen else self.instances,
        }

    def _secondary_status_in(self, description: Json) -> str:
        """Only a training job has one. For the other kinds, "Pending" says that they have no instances."""
        resource = self.resource
        if description.get("ProcessingJobStatus") == JobStatus.STOPPED and _reached_max_runtime(description):
            return "MaxRuntimeExceeded"
        if description.get(f"{resource.noun}Status") != JobStatus.IN_PROGRESS or resource.is_training_job:
            return str(description.get("SecondaryStatus", ""))
        if resource.has_trials:
            return self.secondary_status  # The driver works it out from the trials.
        return "Pending" if resource.start_key and resource.start_key not in description else ""


def _reached_max_runtime(processing: Json) -> bool:
    start, end = processing.get("ProcessingStartTime"), processing.get("ProcessingEndTime")
    limit = processing.get("StoppingCondition", {}).get("MaxRuntimeInSeconds", math.inf)
    return bool(start and end and (end - start).total_seconds() >= limit)


def pending_periods(description: Json, resource: Resource) -> list[tuple[float, float]]:
    """Return the start and the end of each period in which the described job had no instances."""
    periods = [
        (step["StartTime"], step.get("EndTime"))
        for step in description.get("SecondaryStatusTransitions", [])
        if step["Status"] in WITHOUT_INSTANCES and "StartTime" in step
    ]
    if resource.start_key and "CreationTime" in description:
        end = description.get(resource.start_key) or description.get(
            resource.start_key.replace("Start", "End")
        )
        periods.append((description["CreationTime"], end))
    return [
        (start.timestamp(), end.timestamp() if end else max(now(), start.timestamp()))
        for start, end in periods
    ]


@dataclass(frozen=True)
class Definition(Event, tag="definition"):
    """A model or an endpoint configuration. It is first written before its request goes out.

    It costs nothing, so it stays until its worker ends, for the later tests that may use it.
    """

    worker: str
    noun: str
    name: str
    region: str
    token: str = ""  # The tag that tells it from someone else's of the same name.
    is_gone: bool = False  # Whether it was refused or deleted, or the driver has given up deleting it.

    @property
    def key(self) -> tuple[str, str, str]:
        return self.noun, self.region, self.name


@dataclass(frozen=True)
class JobCheckRequested(Event, tag="job_check_requested"):
    """A worker asks the driver to look up its running jobs, and to stop those of one owner, if given."""

    check: str
    worker: str
    stop_owner: str = ""


@dataclass(frozen=True)
class RecorderRequested(Event, tag="recorder_requested"):
    """A worker asks the driver to add the import recorder to a job's source in S3."""

    check: str
    region: str
    source: str
    is_archive: bool = True  # Otherwise it is the script with which SDK 3 starts a job.


@dataclass(frozen=True)
class RecorderAdded(Event, tag="recorder_added"):
    """The copy's S3 URI and the variables that its job needs, or else why there is no copy."""

    check: str
    source: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    error: str = ""


@dataclass(frozen=True)
class JobCheckFinished(Event, tag="job_check_finished"):
    """The driver has done what it could, and the journal has the jobs' new states."""

    check: str


@dataclass(frozen=True)
class InfraError(Event, tag="infra_error"):
    """AWS or this machine could not do what the attempt needed."""

    attempt: str
    message: str
    transient: bool = False
    about_credentials: bool = False


@dataclass(frozen=True)
class Waiting(Event, tag="waiting"):
    """Why an attempt makes no progress. An empty reason ends the wait."""

    attempt: str
    reason: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class RuntimeUsed(Event, tag="runtime_used"):
    """The attempt ran a command in the env's runtime."""

    attempt: str
    ran: dict[str, Any]


@dataclass(frozen=True)
class Note(Event, tag="note"):
    """Something that the reader of the report should know about an attempt."""

    attempt: str
    text: str


@dataclass(frozen=True)
class WarningRecorded(Event, tag="warning"):
    """pytest warned that a test may be unable to fail. During collection there is no attempt."""

    attempt: str
    text: str


@dataclass(frozen=True)
class PropertyRecorded(Event, tag="property"):
    """The attempt used `record_property`, or with `of_suite`, `record_testsuite_property`."""

    attempt: str
    name: str
    value: str
    of_suite: bool = False


@dataclass(frozen=True)
class MetricRecorded(Event, tag="metric"):
    """The attempt, or a wider fixture during it, used `record_metric`."""

    attempt: str
    name: str
    number: float | None  # It is None if it was not finite.
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class AttemptEnded(Event, tag="attempt_ended"):
    """The attempt is over, and its jobs are stopped. Without this event it is not a pass."""

    attempt: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class AttemptCrashed(Event, tag="attempt_crashed"):
    """The worker died during the attempt."""

    attempt: str
    message: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class SessionCutShort(Event, tag="session_cut_short"):
    """Something kept pytest from running every test."""

    reason: str


@dataclass(frozen=True)
class SessionFailed(Event, tag="session_failed"):
    """pytest failed for a reason that is not a test's result, such as a hook or a coverage threshold."""

    reason: str


@dataclass(frozen=True)
class SessionFinished(Event, tag="session_finished"):
    """pytest has come to its end. The status is what it would have been if no test had failed."""

    exit_status: int
    cut_short: str = ""  # Only format 1 has it here.


@dataclass(frozen=True)
class ShardAborted(Event, tag="shard_aborted"):
    """The driver ended the shard, or could not start it."""

    reason: str
    at: float = field(default_factory=now)


@dataclass(frozen=True)
class ResultsInvalidated(Event, tag="results_invalidated"):
    """No pass of this shard can be trusted."""

    reason: str
