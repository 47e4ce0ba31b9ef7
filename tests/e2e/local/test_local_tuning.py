"""Tests the trials of tuning jobs, and how tuning jobs end."""

import json
import uuid

import pytest
from botocore.exceptions import ClientError

from pytest_relgate._protocol.runtime import QUEUED_HEADER, RAN_HEADER
from relgate.backends.local.jobs.tuning import OBJECTIVE
from unit.backends.local.samples import choices, numbers

SCORE = 'print("score=9"); print("score=" + os.environ["SM_HP_X"])'


def test_trials_run_in_turn_and_the_best_wins(cloud):
    tags = [{"Key": "run", "Value": uuid.uuid4().hex}]
    name = cloud.tune(SCORE, choices("2", "1"), strategy="Bayesian", goal="Minimize", parallel=1, Tags=tags)
    job, trials = cloud.wait_for_tuning(name), cloud.trials(name)
    assert job["HyperParameterTuningJobStatus"] == "Completed", job.get("FailureReason")
    assert {trial["TunedHyperParameters"]["x"]: trial[OBJECTIVE]["Value"] for trial in trials} == {
        "1": 1,
        "2": 2,
    }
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
    assert [summary["Strategy"] for summary in listed["HyperParameterTuningJobSummaries"]] == ["Bayesian"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [("sys.exit(1)", "No training job succeeded after 1 attempts"), ("", "No objective metrics found")],
)
def test_a_tuning_job_without_an_objective_fails(cloud, script, reason):
    job = cloud.wait_for_tuning(cloud.tune(script, choices("1"), max_jobs=1))
    assert job["HyperParameterTuningJobStatus"] == "Failed"
    assert job["FailureReason"].startswith(reason)
    assert "BestTrainingJob" not in job


def test_an_error_of_the_backend_is_not_blamed_on_the_trials(cloud, connect):
    broken_cloud = connect(cloud.backend.environment("broken"))
    job = broken_cloud.wait_for_tuning(broken_cloud.tune("", choices("1", "2")))
    assert job["FailureReason"].startswith("LocalBackendError: ")


def test_stopping_reaches_the_trials_and_waiting_for_cores_is_counted(cloud):
    def queued(reply):
        return float(reply["ResponseMetadata"]["HTTPHeaders"][QUEUED_HEADER])

    name = cloud.tune("time.sleep(600)", numbers("Integer", 1, 9), max_jobs=9, parallel=3)
    key = {"HyperParameterTuningJobName": name}
    cloud.wait_until(lambda: queued(cloud.sagemaker.describe_hyper_parameter_tuning_job(**key)) > 0.2)
    cloud.sagemaker.stop_hyper_parameter_tuning_job(**key)
    job = cloud.wait_for_tuning(name)
    assert job["HyperParameterTuningJobStatus"] == "Stopped"
    assert [trial["TrainingJobStatus"] for trial in cloud.trials(name)] == ["Stopped"] * 3
    assert max(queued(cloud.describe(trial["TrainingJobName"])) for trial in cloud.trials(name)) > 0.1
    assert queued(cloud.wait_for_tuning(name)) == queued(job)
    with pytest.raises(ClientError, match="in status Stopped"):
        cloud.sagemaker.stop_hyper_parameter_tuning_job(**key)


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
