"""Test that XGBoost jobs of SDK 3, on one host and on two, build the trees that NumPy finds right."""

import pytest
from sagemaker.core.shapes import MetricDefinition, S3DataSource
from sagemaker.core.utils import unique_name_from_base
from sagemaker.train.configs import InputData
from suites.xgboost.reference import Settings

from pytest_relgate.artifacts import model_of
from pytest_relgate.jobs import final_metric, logs_of

pytestmark = pytest.mark.model("mnist")

SETTINGS = Settings(rounds=4, depth=4, eta=0.5)


def test_one_host(make_trainer, folders, assert_trained):
    trainer = make_trainer(SETTINGS._asdict())
    trainer.with_metric_definitions([MetricDefinition(name="accuracy", regex=r"test accuracy: ([0-9.]+)")])
    trainer.train([InputData(channel_name=name, data_source=folder) for name, folder in folders.items()])

    accuracy = assert_trained(model_of(trainer), hosts=["algo-1"], settings=SETTINGS)
    assert final_metric(trainer, "accuracy") == pytest.approx(accuracy, abs=1e-4)


@pytest.mark.multinode(2)
def test_two_hosts(make_trainer, folders, assert_trained, sagemaker_session):
    """Each host gets half of the digits, so its trees are right only if the hosts share their histograms."""
    prefix = sagemaker_session.upload_data(
        folders["training"], key_prefix=unique_name_from_base("relgate-digits")
    )
    sharded = S3DataSource(s3_data_type="S3Prefix", s3_uri=prefix, s3_data_distribution_type="ShardedByS3Key")
    trainer = make_trainer(SETTINGS._asdict(), hosts=2)
    trainer.train(
        [
            InputData(channel_name="training", data_source=sharded),
            InputData(channel_name="test", data_source=folders["test"]),
        ]
    )

    assert_trained(model_of(trainer), hosts=["algo-1", "algo-2"], settings=SETTINGS)
    assert sorted(logs_of(trainer)) == ["algo-1", "algo-2"]
