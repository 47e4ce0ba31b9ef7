"""A tuning job: its ranges, the trials planned in them, and the loop that runs those trials."""

import itertools
import logging
import math
import random
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from pytest_relgate._protocol.events import JobStatus
from pytest_relgate._protocol.resources import Json
from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR
from relgate.backends.local.errors import ApiError, JobFailure, LocalBackendError, failure_reason
from relgate.backends.local.hosts.base import POLL_SECONDS
from relgate.backends.local.jobs import defaults
from relgate.backends.local.jobs.base import SageMakerJob, pick
from relgate.backends.local.jobs.training import TrainingJob

OBJECTIVE = "FinalHyperParameterTuningJobObjectiveMetric"
_MAX_FAILED_TRIALS = 5  # SageMaker gives up when this many trials have failed and none has succeeded.
_RETRYABLE_FAILURES = ("InternalServerError:", "CapacityError:")
_AUTO_LOGARITHMIC_RATIO = 100  # Auto scaling is logarithmic if the ends are this many times apart.
_DEFAULT_GRID_STEPS = 3
_MAX_DRAWS = 200
_TUNING_ONLY_FIELDS = (
    "DefinitionName",
    "TuningObjective",
    "HyperParameterRanges",
    "StaticHyperParameters",
    "HyperParameterTuningResourceConfig",
)
_logger = logging.getLogger(__name__)

Point = dict[str, str]  # A point gives a value to every tuned hyperparameter.
# This creates and starts a training job from a request, for a tuning job.
StartTrial = Callable[[Json, SageMakerJob], TrainingJob]


class Scaling(StrEnum):
    AUTO = "Auto"
    LINEAR = "Linear"
    LOGARITHMIC = "Logarithmic"
    REVERSE_LOGARITHMIC = "ReverseLogarithmic"


class Strategy(StrEnum):
    RANDOM = "Random"
    BAYESIAN = "Bayesian"
    GRID = "Grid"
    HYPERBAND = "Hyperband"


@dataclass(frozen=True)
class CategoricalRange:
    name: str
    values: list[str]

    def value_at(self, fraction: float) -> str:
        return self.values[int(fraction * len(self.values))]

    def grid(self, _steps: int) -> Sequence[object]:
        return self.values


@dataclass(frozen=True)
class NumericRange:
    name: str
    low: float
    high: float
    scaling: Scaling
    integer: bool

    def value_at(self, fraction: float) -> str:
        """Return the value at a fraction of the way from the lower end to the upper, on the range's scale."""
        # Integers are rounded down, so the highest one needs the room up to the next.
        low, high = self.low, self.high + 1 if self.integer else self.high
        if self.scaling == Scaling.LOGARITHMIC:
            value = low * (high / low) ** fraction
        elif self.scaling == Scaling.REVERSE_LOGARITHMIC:
            value = 1 - (1 - low) * ((1 - high) / (1 - low)) ** fraction
        else:
            value = low * (1 - fraction) + high * fraction
        return str(min(max(math.floor(value) if self.integer else value, self.low), self.high))

    def grid(self, steps: int) -> Sequence[object]:
        """Return every integer of the range, or `steps` evenly spaced values if it is continuous."""
        if self.integer:
            return range(int(self.low), int(self.high) + 1)
        return list(dict.fromkeys(self.value_at(step / (steps - 1)) for step in range(steps)))


ParameterRange = CategoricalRange | NumericRange


def read_ranges(ranges: Json) -> list[ParameterRange]:
    """Read a request's ParameterRanges. Raise ApiError for a range that cannot be searched."""
    integer, continuous, categorical = (
        ranges.get(f"{kind}ParameterRanges", []) for kind in ("Integer", "Continuous", "Categorical")
    )
    return [
        *(_read_numeric_range(fields, integer=True) for fields in integer),
        *(_read_numeric_range(fields, integer=False) for fields in continuous),
        *(CategoricalRange(fields["Name"], fields["Values"]) for fields in categorical),
    ]


def _read_numeric_range(fields: Json, *, integer: bool) -> NumericRange:
    """Check an integer or continuous range, and decide what Auto scaling means for it."""
    name, scaling = fields["Name"], Scaling(fields.get("ScalingType", Scaling.AUTO))
    parse = int if integer else float
    try:
        low, high = parse(fields["MinValue"]), parse(fields["MaxValue"])
        valid = -math.inf < float(low) <= float(high) < math.inf
    except ValueError:
        valid = False
    if not valid:
        raise ApiError(
            f"The range of {name} needs two {'integers' if integer else 'numbers'}, the smaller as MinValue, "
            f"not {fields['MinValue']} and {fields['MaxValue']}."
        )
    if scaling == Scaling.LOGARITHMIC and low <= 0:
        raise ApiError(f"The range of {name} must lie above 0 for Logarithmic scaling.")
    if scaling == Scaling.REVERSE_LOGARITHMIC and (integer or low < 0 or high >= 1):
        raise ApiError(
            f"The range of {name} must be continuous, from 0 to below 1, for ReverseLogarithmic scaling."
        )
    if scaling == Scaling.AUTO and low > 0 and high / low >= _AUTO_LOGARITHMIC_RATIO:
        scaling = Scaling.LOGARITHMIC
    return NumericRange(name, low, high, scaling, integer)


def random_points(ranges: Sequence[ParameterRange], seed: int) -> Iterator[Point]:
    """Yield random points forever. A point is repeated only when many draws find no new one."""
    generator = random.Random(seed)
    seen: set[tuple[str, ...]] = set()
    while True:
        for _ in range(_MAX_DRAWS):
            values = tuple(parameter.value_at(generator.random()) for parameter in ranges)
            if values not in seen:
                break
        else:
            seen.clear()
        seen.add(values)
        yield {parameter.name: value for parameter, value in zip(ranges, values, strict=True)}


def grid_points(ranges: Sequence[ParameterRange], limit: int | None) -> Iterator[Point]:
    """Yield every combination. Continuous ranges get as many steps as it takes to reach `limit` points."""
    discrete = [
        parameter for parameter in ranges if isinstance(parameter, CategoricalRange) or parameter.integer
    ]
    continuous_count = len(ranges) - len(discrete)
    steps = _DEFAULT_GRID_STEPS
    if limit and continuous_count:
        discrete_points = math.prod(len(parameter.grid(steps)) for parameter in discrete)
        steps = 2
        while discrete_points * steps**continuous_count < limit:
            steps += 1
    return _combinations(ranges, steps)


def _combinations(ranges: Sequence[ParameterRange], steps: int) -> Iterator[Point]:
    """Yield the grid lazily. itertools.product would first copy a huge range of integers into memory."""
    if not ranges:
        yield {}
        return
    for value in ranges[0].grid(steps):
        for rest in _combinations(ranges[1:], steps):
            yield {ranges[0].name: str(value), **rest}


@dataclass(frozen=True)
class TrialDefinition:
    """One of a request's training job definitions, with the objective and ranges that apply to it."""

    fields: Json
    objective: Json
    ranges: list[ParameterRange]

    @property
    def static_hyperparameters(self) -> dict[str, str]:
        """Return the request's static hyperparameters, and the one that SageMaker adds."""
        added = {"_tuning_objective_metric": self.objective["MetricName"]}
        return {**self.fields.get("StaticHyperParameters", {}), **added}

    def training_request(self, name: str, point: Point) -> Json:
        """Return the CreateTrainingJob request of a trial."""
        request = {key: value for key, value in self.fields.items() if key not in _TUNING_ONLY_FIELDS}
        if "ResourceConfig" not in request:
            flexible = self.fields.get("HyperParameterTuningResourceConfig", {})
            request["ResourceConfig"] = flexible.get("InstanceConfigs", [flexible])[0].copy()
            request["ResourceConfig"].pop("AllocationStrategy", None)
        if checkpoints := request.get("CheckpointConfig"):
            # With a shared prefix, a trial would resume from another trial's checkpoints.
            uri = f"{checkpoints['S3Uri'].rstrip('/')}/{name}/checkpoints"
            request["CheckpointConfig"] = checkpoints | {"S3Uri": uri}
        return request | {"TrainingJobName": name, "HyperParameters": self.static_hyperparameters | point}


class SearchPlan:
    """The trials that a tuning job runs, and the limits that end it."""

    def __init__(self, request: Json) -> None:
        """Read a CreateHyperParameterTuningJob request. Raise ApiError if it describes no search."""
        self._config = request["HyperParameterTuningJobConfig"]
        self.strategy = Strategy(self._config["Strategy"])
        limits, criteria = self._config["ResourceLimits"], self._config.get("TuningJobCompletionCriteria", {})
        self.max_trials: int | None = limits.get("MaxNumberOfTrainingJobs")
        self.max_parallel: int = limits["MaxParallelTrainingJobs"]
        self.max_runtime: int | None = limits.get("MaxRuntimeInSeconds")
        self.target: float | None = criteria.get("TargetObjectiveMetricValue")
        if ("TrainingJobDefinition" in request) == ("TrainingJobDefinitions" in request):
            raise ApiError("You must specify either TrainingJobDefinition or TrainingJobDefinitions.")
        if not self.max_trials and self.strategy != Strategy.GRID:
            raise ApiError(f"The {self.strategy} strategy needs MaxNumberOfTrainingJobs.")
        definitions = request.get("TrainingJobDefinitions") or [request["TrainingJobDefinition"]]
        self.definitions = [self._read_definition(fields) for fields in definitions]

    @property
    def note(self) -> str:
        """Return how this search differs from SageMaker's, or ""."""
        notes = []
        ranges = itertools.chain.from_iterable(definition.ranges for definition in self.definitions)
        if self.strategy == Strategy.BAYESIAN:
            notes.append("The Bayesian search ran as a random search.")
        if self.strategy == Strategy.GRID and any(
            isinstance(parameter, NumericRange) for parameter in ranges
        ):
            notes.append("SageMaker takes only categorical ranges for a grid.")
        if self._config.get("TrainingJobEarlyStoppingType") == "Auto":
            notes.append("No trial was stopped early.")
        return " ".join(notes)

    def trials(self) -> Iterator[tuple[TrialDefinition, Point]]:
        """Yield the trials in order. The definitions take turns."""
        turns = itertools.zip_longest(*map(self._trials_of, self.definitions))
        return itertools.islice(filter(None, itertools.chain.from_iterable(turns)), self.max_trials)

    def _trials_of(self, definition: TrialDefinition) -> Iterator[tuple[TrialDefinition, Point]]:
        if self.strategy == Strategy.GRID:
            points = grid_points(definition.ranges, self.max_trials)
        else:
            points = random_points(definition.ranges, self._config.get("RandomSeed", 0))
        return ((definition, point) for point in points)

    def _read_definition(self, fields: Json) -> TrialDefinition:
        objective = fields.get("TuningObjective") or self._config.get("HyperParameterTuningJobObjective")
        ranges = read_ranges(fields.get("HyperParameterRanges") or self._config.get("ParameterRanges", {}))
        if not objective or not ranges:
            raise ApiError("A tuning job needs an objective and at least one hyperparameter range.")
        return TrialDefinition(fields, objective, ranges)


@dataclass(frozen=True)
class Trial:
    job: TrainingJob
    definition: TrialDefinition
    point: Point

    def summary(self) -> Json:
        """Return the trial as ListTrainingJobsForHyperParameterTuningJob shows it."""
        description, objective = self.job.describe(), self.definition.objective
        summary = pick(description, "TrainingJobName", "TrainingJobArn", "TrainingJobStatus", "FailureReason")
        summary |= pick(description, "CreationTime", "TrainingStartTime", "TrainingEndTime")
        summary["TunedHyperParameters"] = self.point
        if name := self.definition.fields.get("DefinitionName"):
            summary["TrainingJobDefinitionName"] = name
        if summary["TrainingJobStatus"] in (JobStatus.IN_PROGRESS, JobStatus.STOPPING):
            return summary | {"ObjectiveStatus": "Pending"}
        if summary["TrainingJobStatus"] != JobStatus.FAILED:
            for metric in description.get("FinalMetricDataList", []):
                if metric["MetricName"] == objective["MetricName"]:
                    return summary | {
                        "ObjectiveStatus": "Succeeded",
                        OBJECTIVE: objective | pick(metric, "Value"),
                    }
        return summary | {"ObjectiveStatus": "Failed"}


class TuningJob(SageMakerJob):
    noun, label, arn_type = "HyperParameterTuningJob", "tuning job", "hyper-parameter-tuning-job"

    def __init__(self, request: Json, plan: SearchPlan, *, region: str, env: str) -> None:
        super().__init__(request, region=region, env=env)
        self.note = plan.note
        self._plan = plan
        self._trials: list[Trial] = []

    @property
    def runtime(self) -> float:
        """Return the job's age in seconds, without the time in which a trial waited for this machine."""
        now: float = self._state.get("HyperParameterTuningEndTime", time.time())
        return max(0.0, now - float(self._state["CreationTime"]) - self.queued.seconds)

    def evidence(self) -> Json:
        return next((trial.job.ran for trial in self._trials if trial.job.ran), {})

    def trial_summaries(self) -> list[Json]:
        return [trial.summary() | {"TuningJobName": self.name} for trial in self._trials.copy()]

    def describe(self) -> Json:
        with self._lock:  # The state is read first, so that an ended job never shows a running trial.
            state = dict(self._state)
        summaries = self.trial_summaries()
        description = pick(self.request, "HyperParameterTuningJobName")
        description["HyperParameterTuningJobConfig"] = defaults.of_tuning_config(
            self.request["HyperParameterTuningJobConfig"]
        )
        description["ConsumedResources"] = {"RuntimeInSeconds": round(self.runtime)}
        definitions = [
            defaults.of_trial_definition(
                definition.fields, definition.training_request("", {})["ResourceConfig"]
            )
            | {"StaticHyperParameters": definition.static_hyperparameters}
            for definition in self._plan.definitions
        ]
        if "TrainingJobDefinition" in self.request:
            description["TrainingJobDefinition"] = definitions[0]
        else:
            description["TrainingJobDefinitions"] = definitions
        if best := _best_trial(summaries):
            description["BestTrainingJob"] = best
        return description | _counters(summaries) | state

    def run(self, start_trial: StartTrial) -> None:
        """Run the trials, and return when they and the job have ended, whatever goes wrong."""
        if self.note:
            _logger.info("%s in %s: %s", self.name, self.region, self.note)
        failure = ""
        try:
            self._run_trials(start_trial)
        except LocalBackendError as error:
            failure = failure_reason(error)
        except ApiError as error:
            failure = failure_reason(JobFailure(str(error)))
        except Exception as error:
            _logger.exception("The backend failed while it ran %s in %s.", self.name, self.region)
            failure = failure_reason(
                LocalBackendError(f"The backend failed with {error!r}. See its server.log.")
            )
        self._stop_trials()
        failure = failure or _failure_of_trials(self.trial_summaries())
        _logger.info("%s in %s ended. %s", self.name, self.region, failure)
        self._end(failure)

    def _run_trials(self, start_trial: StartTrial) -> None:
        """Start trials, a few at a time, until none is left or the job is to end."""
        plan, planned = self._plan, self._plan.trials()
        upcoming = next(planned, None)
        while True:
            running = len(self._running_trials())
            if plan.max_runtime and self.runtime > plan.max_runtime:
                self.stop()
            if self.stopping.is_set() or not (upcoming or running) or self._should_end_early():
                return
            if upcoming and running < plan.max_parallel and self._try_to_start(start_trial, *upcoming):
                upcoming = next(planned, None)
            else:
                time.sleep(POLL_SECONDS)

    def _try_to_start(self, start_trial: StartTrial, definition: TrialDefinition, point: Point) -> bool:
        """Start a trial. Return False if the account's quota is in use."""
        name = f"{self.name}-{len(self._trials) + 1:03}-{secrets.token_hex(4)}"
        try:
            job = start_trial(definition.training_request(name, point) | {"Tags": self.tag_list()}, self)
        except ApiError as error:
            if error.code != "ResourceLimitExceeded":
                raise
            return False
        self._trials.append(Trial(job, definition, point))
        return True

    def _should_end_early(self) -> bool:
        """Return whether the target is reached, or further trials are pointless."""
        summaries, target = self.trial_summaries(), self._plan.target
        if _backend_failure(summaries):
            return True
        if best := _best_trial(summaries):
            return target is not None and _score(best[OBJECTIVE]) >= _score(
                best[OBJECTIVE] | {"Value": target}
            )
        statuses = [summary["TrainingJobStatus"] for summary in summaries]
        return statuses.count(JobStatus.FAILED) >= _MAX_FAILED_TRIALS and JobStatus.COMPLETED not in statuses

    def _running_trials(self) -> list[TrainingJob]:
        return [trial.job for trial in self._trials if not trial.job.ended.is_set()]

    def _stop_trials(self) -> None:
        running = self._running_trials()
        for job in running:
            with suppress(ApiError):  # The trial has just ended.
                job.stop()
        for job in running:
            job.ended.wait()

    def _end(self, failure: str) -> None:
        """End as Stopped if a stop was accepted, else as Failed if there is a failure, else as Completed."""
        with self._lock:
            self.record(HyperParameterTuningEndTime=time.time())
            if self.stopping.is_set():
                self._set_status(JobStatus.STOPPED)
            elif failure:
                self._set_status(JobStatus.FAILED)
                self.record(FailureReason=failure)
            else:
                self._set_status(JobStatus.COMPLETED)
            self.ended.set()


def _score(objective: Json) -> float:
    """Return an objective's value, with its sign chosen so that more is better."""
    value: float = objective["Value"]
    return value if objective["Type"] == "Maximize" else -value


def _best_trial(summaries: list[Json]) -> Json | None:
    """Return the trial with the best objective. Among equals, the first wins."""
    scored = [summary for summary in summaries if OBJECTIVE in summary]
    return max(scored, key=lambda summary: _score(summary[OBJECTIVE]), default=None)


def _counters(summaries: list[Json]) -> Json:
    """Return the fields of a description that count trials."""
    statuses = Counter(map(_counter_name, summaries))
    objectives = Counter(summary["ObjectiveStatus"] for summary in summaries)
    names = ("Completed", "InProgress", "RetryableError", "NonRetryableError", "Stopped")
    return {
        "TrainingJobStatusCounters": {name: statuses[name] for name in names},
        "ObjectiveStatusCounters": {name: objectives[name] for name in ("Succeeded", "Pending", "Failed")},
    }


def _counter_name(summary: Json) -> str:
    status: JobStatus = summary["TrainingJobStatus"]
    if status == JobStatus.FAILED:
        retryable = summary["FailureReason"].startswith(_RETRYABLE_FAILURES)
        return "RetryableError" if retryable else "NonRetryableError"
    return JobStatus.IN_PROGRESS if status == JobStatus.STOPPING else status


def _backend_failure(summaries: list[Json]) -> str:
    """Return the FailureReason of the first trial that the backend could not run, or ""."""
    reasons = (summary.get("FailureReason", "") for summary in summaries)
    return next((reason for reason in reasons if reason.startswith(f"{LOCAL_BACKEND_ERROR}:")), "")


def _failure_of_trials(summaries: list[Json]) -> str:
    """Return the FailureReason of a tuning job whose trials ended like this, or "" if it succeeded."""
    if reason := _backend_failure(summaries):
        return reason
    if _best_trial(summaries):
        return ""
    if any(summary["TrainingJobStatus"] == JobStatus.COMPLETED for summary in summaries):
        return (
            f"No objective metrics found after running {len(summaries)} training jobs. "
            "Please ensure that the algorithm emits the objective metric as its regular expression defines."
        )
    return (
        f"No training job succeeded after {len(summaries)} attempts. "
        "Please take a look at the training job failures to get more details."
    )
