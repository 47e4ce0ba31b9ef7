"""Test that a tuning job gives each trial its hyperparameters, reads its objective and picks the best."""

import pytest
from sagemaker.tuner import HyperparameterTuner, IntegerParameter
from sagemaker.utils import unique_name_from_base

from pytest_relgate.artifacts import open_archive

TRIALS = 2


@pytest.mark.model("mnist")
@pytest.mark.integration("hpo")
def test_tuning(make_estimator, channels, assert_trained, sagemaker_session, boto_session, note):
    tuner = HyperparameterTuner(
        make_estimator("keras_mnist.py", {}),
        objective_metric_name="accuracy",
        hyperparameter_ranges={"epochs": IntegerParameter(1, 2)},
        metric_definitions=[{"Name": "accuracy", "Regex": r"test accuracy: ([0-9.]+)"}],
        strategy="Random",
        random_seed=1,
        max_jobs=TRIALS,
        max_parallel_jobs=TRIALS,
    )
    name = unique_name_from_base("relgate-tf-tuning", max_length=32)
    tuner.fit(channels, job_name=name)

    tuning = tuner.describe()
    assert (tuning["HyperParameterTuningJobName"], tuning["HyperParameterTuningJobStatus"]) == (
        name,
        "Completed",
    )
    assert tuning["ObjectiveStatusCounters"]["Succeeded"] == TRIALS
    config = tuning["HyperParameterTuningJobConfig"]
    assert config["HyperParameterTuningJobObjective"] == {"Type": "Maximize", "MetricName": "accuracy"}
    assert config["ResourceLimits"]["MaxParallelTrainingJobs"] == TRIALS
    (searched,) = config["ParameterRanges"]["IntegerParameterRanges"]
    assert (searched["Name"], searched["MinValue"], searched["MaxValue"]) == ("epochs", "1", "2")

    accuracies = {}
    # The metrics that are recorded last count, so the order must be the same in every run.
    trials = tuner.analytics().training_job_summaries()
    for trial in sorted(trials, key=lambda trial: trial["TunedHyperParameters"]["epochs"]):
        job, epochs = trial["TrainingJobName"], int(trial["TunedHyperParameters"]["epochs"])
        note(f"{job}: epochs={epochs}")
        assert trial["TrainingJobStatus"] == "Completed"
        assert epochs in (1, 2)
        artifacts = sagemaker_session.describe_training_job(job)["ModelArtifacts"]
        model = open_archive(artifacts["S3ModelArtifacts"], boto_session)
        accuracies[job] = assert_trained(model, hosts=["algo-1"], epochs=epochs)
        objective = trial["FinalHyperParameterTuningJobObjectiveMetric"]
        assert (objective["MetricName"], objective["Value"]) == (
            "accuracy",
            pytest.approx(accuracies[job], abs=1e-4),
        )
        assert job in model.json("algo-1.json")["model_dir"], (
            "the trials would overwrite each other's checkpoints"
        )

    assert len(accuracies) == TRIALS
    assert accuracies[tuner.best_training_job()] == max(accuracies.values())
