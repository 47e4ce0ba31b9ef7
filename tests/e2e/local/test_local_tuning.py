"""Tuning jobs: the values they try, their trials, and how they end."""

import itertools
import json
import statistics
import uuid

import pytest
from botocore.exceptions import ClientError

from pytest_relgate._protocol.runtime import QUEUED_HEADER, RAN_HEADER
from relgate.backends.local.errors import ApiError
from relgate.backends.local.jobs.tuning import (
    OBJECTIVE,
    SearchPlan,
    TuningJob,
    grid_points,
    random_points,
    read_ranges,
)

SCORE = 'print("score=9"); print("score=" + os.environ["SM_HP_X"])'


def numbers(kind, low, high, scaling="Linear", name="x"):
    fields = {"Name": name, "MinValue": str(low), "MaxValue": str(high), "ScalingType": scaling}
    return {f"{kind}ParameterRanges": [fields]}


def choices(*values, name="x"):
    return {"CategoricalParameterRanges": [{"Name": name, "Values": list(values)}]}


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
    ("low", "high", "scaling", "least", "most"),
    [
        (0.0001, 1, "Linear", 0.4, 0.6),
        (0.0001, 1, "Logarithmic", 0.005, 0.02),
        (0.0001, 1, "Auto", 0.005, 0.02),
        (0, 0.9999, "ReverseLogarithmic", 0.98, 0.995),
    ],
)
def test_scaling_decides_where_the_values_fall(low, high, scaling, least, most):
    values = [float(value) for value in drawn(numbers("Continuous", low, high, scaling), 500)]
    assert low <= min(values) < least < statistics.median(values) < most < max(values) <= high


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


def test_trials_run_in_turn_and_the_best_wins(cloud):
    tags = [{"Key": "run", "Value": uuid.uuid4().hex}]
    name = cloud.tune(SCORE, choices("2", "1"), strategy="Bayesian", goal="Minimize", parallel=1, Tags=tags)
    job, trials = cloud.tuned(name), cloud.trials(name)
    assert job["HyperParameterTuningJobStatus"] == "Completed", job.get("FailureReason")
    assert {t["TunedHyperParameters"]["x"]: t[OBJECTIVE]["Value"] for t in trials} == {"1": 1, "2": 2}
    assert job["BestTrainingJob"]["TunedHyperParameters"] == {"x": "1"}
    assert job["ObjectiveStatusCounters"] == {"Succeeded": 2, "Pending": 0, "Failed": 0}
    assert trials[0]["TrainingEndTime"] <= trials[1]["CreationTime"]

    first = cloud.describe(trials[0]["TrainingJobName"])
    assert first["TuningJobArn"] == job["HyperParameterTuningJobArn"]
    for reply in (job, first):
        assert "ran as a random" in json.loads(reply["ResponseMetadata"]["HTTPHeaders"][RAN_HEADER])["note"]
    assert "ran as a random" in cloud.log(first["TrainingJobName"])[0]

    tagged = {"Filters": [{"Name": "Tags.run", "Value": tags[0]["Value"]}]}
    for kind, count in (("TrainingJob", 2), ("HyperParameterTuningJob", 1)):
        assert len(cloud.sagemaker.search(Resource=kind, SearchExpression=tagged)["Results"]) == count
    listed = cloud.sagemaker.list_hyper_parameter_tuning_jobs(NameContains=name, MaxResults=100)
    assert [each["Strategy"] for each in listed["HyperParameterTuningJobSummaries"]] == ["Bayesian"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [("sys.exit(1)", "No training job succeeded after 1 attempts"), ("", "No objective metrics found")],
)
def test_a_tuning_job_without_an_objective_fails(cloud, script, reason):
    job = cloud.tuned(cloud.tune(script, choices("1"), most=1))
    assert job["HyperParameterTuningJobStatus"] == "Failed"
    assert job["FailureReason"].startswith(reason)
    assert "BestTrainingJob" not in job


def test_trouble_of_the_backend_is_not_blamed_on_the_trials(cloud, connect):
    idle = connect(cloud.backend.environment("broken"))
    assert idle.tuned(idle.tune("", choices("1", "2")))["FailureReason"].startswith("LocalBackendError: ")


def test_stopping_reaches_the_trials_and_waiting_for_cores_is_counted(cloud):
    def queued(reply):
        return float(reply["ResponseMetadata"]["HTTPHeaders"][QUEUED_HEADER])

    name = cloud.tune("time.sleep(600)", numbers("Integer", 1, 9), most=9, parallel=3)
    key = {"HyperParameterTuningJobName": name}
    cloud.until(lambda: queued(cloud.sagemaker.describe_hyper_parameter_tuning_job(**key)) > 0.2)
    cloud.sagemaker.stop_hyper_parameter_tuning_job(**key)
    job = cloud.tuned(name)
    assert job["HyperParameterTuningJobStatus"] == "Stopped"
    assert [trial["TrainingJobStatus"] for trial in cloud.trials(name)] == ["Stopped"] * 3
    assert max(queued(cloud.describe(trial["TrainingJobName"])) for trial in cloud.trials(name)) > 0.1
    assert queued(cloud.tuned(name)) == queued(job)
    with pytest.raises(ClientError, match="in status Stopped"):
        cloud.sagemaker.stop_hyper_parameter_tuning_job(**key)


def test_a_tuning_job_past_its_runtime_is_stopped(cloud, monkeypatch):
    request = cloud.tuning_request("", choices("1"))
    request["HyperParameterTuningJobConfig"]["ResourceLimits"]["MaxRuntimeInSeconds"] = 120
    job = TuningJob(request, SearchPlan(request), region="us-west-2", env="light")
    monkeypatch.setattr(TuningJob, "runtime", 121)
    job.run(start_trial=None)
    assert job.describe()["HyperParameterTuningJobStatus"] == "Stopped"


@pytest.mark.parametrize(
    ("ranges", "options", "words"),
    [
        (choices("1"), {"HyperParameterTuningJobName": "a" * 33}, "less than or equal to 32"),
        ({}, {}, "at least one hyperparameter range"),
        (choices("1", name="sagemaker_program"), {}, "Duplicate hyperparameters"),
        (choices("1"), {"metric": "other"}, "A metric is required"),
        (choices("1"), {"strategy": "Hyperband"}, "LocalBackendError"),
    ],
)
def test_bad_tuning_requests_are_refused(cloud, ranges, options, words):
    with pytest.raises(ClientError, match=words):
        cloud.tune("", ranges, **options)
