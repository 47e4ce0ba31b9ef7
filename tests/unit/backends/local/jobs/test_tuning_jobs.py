"""Tuning jobs: the values that they try, and how they end."""

import itertools
import statistics
from pathlib import Path

import pytest

from relgate.backends.local.errors import ApiError
from relgate.backends.local.jobs.training import TrainingJob
from relgate.backends.local.jobs.tuning import SearchPlan, TuningJob, grid_points, random_points, read_ranges
from unit.backends.local.samples import choices, numbers, tuning_request


def drawn(ranges, count, seed=0):
    return [point["x"] for point in itertools.islice(random_points(read_ranges(ranges), seed), count)]


def test_a_seed_fixes_the_values():
    ranges = numbers("Continuous", 0, 1)
    assert drawn(ranges, 5, seed=1) == drawn(ranges, 5, seed=1) != drawn(ranges, 5, seed=2)


@pytest.mark.parametrize("ranges", [numbers("Integer", 1, 3), choices("1", "2", "3")])
def test_no_value_is_repeated_before_all_were_tried(ranges):
    values = drawn(ranges, 6)
    assert sorted(values[:3]) == sorted(values[3:]) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("low", "high", "scaling", "median_from", "median_to"),
    [
        (0.0001, 1, "Linear", 0.4, 0.6),
        (0.0001, 1, "Logarithmic", 0.005, 0.02),
        (0.0001, 1, "Auto", 0.005, 0.02),
        (0, 0.9999, "ReverseLogarithmic", 0.98, 0.995),
    ],
)
def test_scaling_decides_where_the_values_fall(low, high, scaling, median_from, median_to):
    values = [float(value) for value in drawn(numbers("Continuous", low, high, scaling), 500)]
    assert low <= min(values) < median_from < statistics.median(values) < median_to < max(values) <= high


def test_a_grid_has_every_combination():
    ranges = numbers("Integer", 1, 2, name="i") | numbers("Continuous", 0, 1) | choices("a", "b", name="c")
    points = [tuple(point.values()) for point in grid_points(read_ranges(ranges), 12)]
    assert points == list(itertools.product("12", ["0.0", "0.5", "1.0"], "ab"))


@pytest.mark.parametrize(
    "ranges",
    [
        numbers("Integer", 1.5, 2),
        numbers("Integer", 2, 1),
        numbers("Continuous", 0, "inf"),
        numbers("Continuous", 0, 1, "Logarithmic"),
        numbers("Continuous", 0, 1, "ReverseLogarithmic"),
    ],
)
def test_a_range_that_cannot_be_searched_is_refused(ranges):
    with pytest.raises(ApiError, match="The range of x"):
        read_ranges(ranges)


def test_a_tuning_job_past_its_runtime_is_stopped(monkeypatch):
    request = tuning_request(choices("1"))
    request["HyperParameterTuningJobConfig"]["ResourceLimits"]["MaxRuntimeInSeconds"] = 120
    job = TuningJob(request, SearchPlan(request), region="us-west-2", env="light")
    monkeypatch.setattr(TuningJob, "runtime", 121)
    job.run(start_trial=None)
    assert job.describe()["HyperParameterTuningJobStatus"] == "Stopped"


def test_several_definitions_take_turns():
    request = tuning_request(choices("1", "2"), max_jobs=3)
    definition = request.pop("TrainingJobDefinition")
    request["TrainingJobDefinitions"] = [definition | {"DefinitionName": name} for name in "ab"]
    trials = [(trial.fields["DefinitionName"], point["x"]) for trial, point in SearchPlan(request).trials()]
    assert trials == [("a", "1"), ("b", "1"), ("a", "2")]


def test_trials_do_not_share_checkpoints():
    request = tuning_request(choices("1"))
    request["TrainingJobDefinition"]["CheckpointConfig"] = {"S3Uri": "s3://bucket/saved/"}
    trial = SearchPlan(request).definitions[0].training_request("trial", {"x": "1"})
    assert trial["CheckpointConfig"] == {"S3Uri": "s3://bucket/saved/trial/checkpoints"}


def tune(request, failure=""):
    """Run a tuning job whose trials end at once, with x as their score, and return its description."""

    def start_trial(trial_request, parent):
        trial = TrainingJob(trial_request, region="us-west-2", env="light", folder=Path(), parent=parent)
        score = float(trial_request["HyperParameters"]["x"])
        trial.record(FinalMetricDataList=[{"MetricName": "score", "Value": score}])
        trial.end(failure)
        return trial

    job = TuningJob(request, SearchPlan(request), region="us-west-2", env="light")
    job.run(start_trial)
    return job.describe()


@pytest.mark.parametrize(("goal", "best"), [("Maximize", "3"), ("Minimize", "1")])
def test_the_goal_decides_which_trial_is_best(goal, best):
    job = tune(tuning_request(choices("2", "1", "3"), goal=goal, max_jobs=3))
    assert job["HyperParameterTuningJobStatus"] == "Completed"
    assert job["BestTrainingJob"]["TunedHyperParameters"] == {"x": best}


def test_reaching_the_target_ends_the_search():
    criteria = {"TargetObjectiveMetricValue": 3}
    job = tune(tuning_request(numbers("Integer", 1, 9), max_jobs=9, TuningJobCompletionCriteria=criteria))
    assert job["TrainingJobStatusCounters"]["Completed"] == 3


@pytest.mark.parametrize(
    ("failure", "trials", "reason"),
    [
        ("AlgorithmError: no", 5, "No training job succeeded after 5 attempts"),
        ("LocalBackendError: no", 1, "LocalBackendError: no"),
    ],
)
def test_failing_trials_end_the_search(failure, trials, reason):
    job = tune(tuning_request(numbers("Integer", 1, 9), max_jobs=9), failure)
    assert job["TrainingJobStatusCounters"]["NonRetryableError"] == trials
    assert job["FailureReason"].startswith(reason)
