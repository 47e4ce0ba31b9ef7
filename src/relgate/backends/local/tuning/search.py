"""What a tuning request asks for: which trials, in which order, judged by which metric."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from relgate.backends.local.errors import ApiError
from relgate.backends.local.tuning.space import Choices, Point, Range, grid_points, random_points, read_ranges
from relgate.backends.local.wire import Json

OBJECTIVE_KEY = "_tuning_objective_metric"  # the service adds it to the hyperparameters

_NOT_FOR_TRIALS = (
    "DefinitionName",
    "TuningObjective",
    "HyperParameterRanges",
    "StaticHyperParameters",
    "HyperParameterTuningResourceConfig",
)


@dataclass(frozen=True)
class Definition:
    """One kind of trial."""

    fields: Json
    objective: Json
    ranges: list[Range]

    @property
    def static(self) -> dict[str, str]:
        return {**self.fields.get("StaticHyperParameters", {}), OBJECTIVE_KEY: self.objective["MetricName"]}

    def request(self, name: str, point: Point) -> Json:
        """The CreateTrainingJob request of a trial."""
        request = {key: value for key, value in self.fields.items() if key not in _NOT_FOR_TRIALS}
        if "ResourceConfig" not in request:
            flexible = self.fields.get("HyperParameterTuningResourceConfig", {})
            request["ResourceConfig"] = flexible.get("InstanceConfigs", [flexible])[0].copy()
            request["ResourceConfig"].pop("AllocationStrategy", None)
        if checkpoints := request.get("CheckpointConfig"):  # or each trial would resume from another's
            uri = f"{checkpoints['S3Uri'].rstrip('/')}/{name}/checkpoints"
            request["CheckpointConfig"] = checkpoints | {"S3Uri": uri}
        return request | {"TrainingJobName": name, "HyperParameters": self.static | point}


class Search:
    def __init__(self, request: Json) -> None:
        """Raises the service's ValidationException if the request describes no search."""
        self._config = request["HyperParameterTuningJobConfig"]
        self.strategy: str = self._config["Strategy"]
        limits = self._config["ResourceLimits"]
        self.most: int | None = limits.get("MaxNumberOfTrainingJobs")
        self.parallel: int = min(limits["MaxParallelTrainingJobs"], self.most or 1_000_000)
        self.max_runtime: int | None = limits.get("MaxRuntimeInSeconds")
        self.target: float | None = self._config.get("TuningJobCompletionCriteria", {}).get(
            "TargetObjectiveMetricValue"
        )
        if ("TrainingJobDefinition" in request) == ("TrainingJobDefinitions" in request):
            raise ApiError("You must specify either TrainingJobDefinition or TrainingJobDefinitions.")
        if not self.most and self.strategy != "Grid":
            raise ApiError(f"The {self.strategy} strategy needs MaxNumberOfTrainingJobs.")
        listed = request.get("TrainingJobDefinitions") or [request["TrainingJobDefinition"]]
        self.definitions = [self._define(fields) for fields in listed]

    @property
    def note(self) -> str:
        """Where this search is not what SageMaker would do."""
        numeric = any(not isinstance(r, Choices) for each in self.definitions for r in each.ranges)
        notes = {
            "The Bayesian search ran as a random search.": self.strategy == "Bayesian",
            "SageMaker takes only categorical ranges for a grid.": self.strategy == "Grid" and numeric,
            "No trial was stopped early.": self._config.get("TrainingJobEarlyStoppingType") == "Auto",
        }
        return " ".join(note for note, applies in notes.items() if applies)

    def trials(self) -> Iterator[tuple[Definition, Point]]:
        """The definitions take turns."""
        streams = [zip(itertools.repeat(each), self._points(each)) for each in self.definitions]
        turns = itertools.chain.from_iterable(itertools.zip_longest(*streams))
        return itertools.islice(filter(None, turns), self.most)

    def _points(self, definition: Definition) -> Iterator[Point]:
        if self.strategy == "Grid":
            return grid_points(definition.ranges, self.most)
        return random_points(definition.ranges, self._config.get("RandomSeed", 0))

    def _define(self, fields: Json) -> Definition:
        objective = fields.get("TuningObjective") or self._config.get("HyperParameterTuningJobObjective")
        ranges = read_ranges(fields.get("HyperParameterRanges") or self._config.get("ParameterRanges", {}))
        if not objective or not ranges:
            raise ApiError("A tuning job needs an objective and at least one hyperparameter range.")
        return Definition(fields, objective, ranges)
