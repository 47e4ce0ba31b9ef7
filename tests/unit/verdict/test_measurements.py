"""Which metrics an attempt has."""

from datetime import UTC, datetime, timedelta

from pytest_relgate._protocol import events
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from relgate.verdict import measurements
from unit.builders import WEST, a_job

START = datetime(2027, 1, 1, tzinfo=UTC)


def attempt_with(*happened):
    history = History(Journal("unused"))
    for event in (events.AttemptStarted("1", "test_a", WEST, "gw0"), *happened):
        history.add(event)
    return history.attempts["1"]


def described(kind, **description):
    job = a_job(kind=kind, status="InProgress", ran={}, instances={"ml.c5.xlarge": 1})
    return job.updated(**job.changes_in(description))


def test_a_job_on_aws_has_its_final_metrics_and_its_duration():
    job = described(
        "training",
        TrainingJobStatus="Completed",
        TrainingStartTime=START,
        TrainingEndTime=START + timedelta(seconds=90),
        FinalMetricDataList=[{"MetricName": "a", "Value": 0.5}, {"MetricName": "b", "Value": float("nan")}],
    )
    assert measurements.of_attempt(attempt_with(job)) == {"a": 0.5, "b": None, "job_seconds": 90}
    assert measurements.machine_of(attempt_with(job)) == "ml.c5.xlarge"


def test_a_tuning_job_has_its_best_objective_and_its_trials_do_not_count():
    best = {"FinalHyperParameterTuningJobObjectiveMetric": {"MetricName": "score", "Value": 3.0}}
    tuning = described("tuning", HyperParameterTuningJobStatus="Completed", BestTrainingJob=best)
    tuning = tuning.updated(ran={"usage": {"cpu_seconds": 1.0}})
    trial = a_job("trial", parent=tuning.name, metrics={"score": 1.0})
    assert measurements.of_attempt(attempt_with(tuning, trial)) == {"score": 3.0}


def test_the_order_of_the_jobs_does_not_matter_and_only_completed_ones_count():
    jobs = [a_job("a", metrics={"x": 1.0}), a_job("b", metrics={"x": 2.0})]
    stopped = a_job("c", status="Stopped", metrics={"x": 3.0})
    for order in (jobs, jobs[::-1]):
        assert measurements.of_attempt(attempt_with(*order, stopped)) == {"x": 2.0, "x #2": 1.0}


def test_the_last_recorded_value_takes_the_place_of_the_jobs():
    recorded = [events.MetricRecorded("1", "x", number) for number in (1.0, 2.0)]
    jobs = [a_job(name, metrics={"x": 5.0}) for name in "ab"]
    assert measurements.of_attempt(attempt_with(*recorded, *jobs)) == {"x": 2.0}
