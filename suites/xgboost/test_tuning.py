"""Test that SDK 3's tuner gives each trial its hyperparameters, reads its objective and picks the best."""

import pytest
from sagemaker.core.parameter import CategoricalParameter
from sagemaker.core.resources import TrainingJob
from sagemaker.core.utils import unique_name_from_base
from sagemaker.train.tuner import HyperparameterTuner
from suites.xgboost.reference import Settings

from pytest_relgate.artifacts import model_of

ROUNDS, ETA, DEPTHS = 4, 0.5, [3, 5]


@pytest.mark.model("mnist")
@pytest.mark.integration("hpo")
def test_tuning(make_trainer, folders, assert_trained, sagemaker_session, boto_session, note):
    tuner = HyperparameterTuner(
        make_trainer({"rounds": ROUNDS, "eta": ETA}),
        objective_metric_name="accuracy",
        hyperparameter_ranges={"depth": CategoricalParameter(DEPTHS)},
        metric_definitions=[{"Name": "accuracy", "Regex": r"test accuracy: ([0-9.]+)"}],
        strategy="Grid",
        max_jobs=len(DEPTHS),
        max_parallel_jobs=len(DEPTHS),
    )
    prefix = unique_name_from_base("relgate-digits")
    tuner.tune(
        {
            name: sagemaker_session.upload_data(folder, key_prefix=f"{prefix}/{name}")
            for name, folder in folders.items()
        }
    )

    tuning = tuner.describe()
    assert tuning.hyper_parameter_tuning_job_status == "Completed"
    assert tuning.objective_status_counters.succeeded == len(DEPTHS)
    objective = tuning.hyper_parameter_tuning_job_config.hyper_parameter_tuning_job_objective
    assert (objective.type, objective.metric_name) == ("Maximize", "accuracy")

    trials = boto_session.client("sagemaker").list_training_jobs_for_hyper_parameter_tuning_job(
        HyperParameterTuningJobName=tuning.hyper_parameter_tuning_job_name
    )["TrainingJobSummaries"]
    depths = {
        trial["TrainingJobName"]: int(trial["TunedHyperParameters"]["depth"].strip('"')) for trial in trials
    }
    assert sorted(depths.values()) == DEPTHS
    accuracies = {}
    # The metrics that are recorded last count, so the order must be the same in every run.
    for trial in sorted(trials, key=lambda trial: depths[trial["TrainingJobName"]]):
        job = trial["TrainingJobName"]
        note(f"{job}: depth={depths[job]}")
        model = model_of(TrainingJob.get(job, session=boto_session))
        accuracies[job] = assert_trained(model, hosts=["algo-1"], settings=Settings(ROUNDS, depths[job], ETA))
        assert trial["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] == pytest.approx(
            accuracies[job], abs=1e-4
        )

    assert len(set(accuracies.values())) == len(DEPTHS)
    assert accuracies[tuner.best_training_job()] == max(accuracies.values())
