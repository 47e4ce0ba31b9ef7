from pathlib import Path

import numpy as np
import pytest
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, SourceCode
from suites.xgboost import reference

ACCURACY_FLOOR = 0.75


@pytest.fixture(scope="session")
def tables(mnist):
    """Map the name of each file of the channels to its features and labels."""
    first, second = np.split(np.arange(len(mnist.train.labels)), 2)
    digits = {
        "part-0.npz": mnist.train.take(first),
        "part-1.npz": mnist.train.take(second),
        "test.npz": mnist.test,
    }
    return {name: reference.table_of(part) for name, part in digits.items()}


@pytest.fixture
def folders(tables, tmp_path):
    """Write the `training` and `test` channels, and return their folders."""
    for name, table in tables.items():
        folder = tmp_path / ("test" if name == "test.npz" else "training")
        folder.mkdir(exist_ok=True)
        np.savez_compressed(folder / name, **table._asdict())
    return {channel: str(tmp_path / channel) for channel in ("training", "test")}


@pytest.fixture
def make_trainer(sagemaker_session, image_uri, role, instance_type):
    def make(hyperparameters, *, hosts=1, **settings):
        return ModelTrainer(
            training_image=image_uri,
            role=role,
            compute=Compute(instance_type=instance_type, instance_count=hosts),
            source_code=SourceCode(
                source_dir=str(Path(__file__).parent / "workloads"), entry_script="boost.py"
            ),
            hyperparameters=hyperparameters,
            base_job_name="relgate-xgboost",
            sagemaker_session=sagemaker_session,
            **settings,
        )

    return make


@pytest.fixture
def assert_trained(tables, note, record_metric):
    """Return a function that checks a model of boost.py against NumPy, and returns its accuracy."""

    def check(model, *, hosts, settings):
        reports = [model.json(f"{host}.json") for host in hosts]
        assert [report["workers"] for report in reports] == [len(hosts)] * len(hosts)
        parts = sorted(name for report in reports for name in report["parts"])
        assert parts == ["part-0.npz", "part-1.npz"], "the hosts did not share the parts out"

        trees = reference.read_trees(model.json(f"{hosts[0]}-model.json"))
        for host in hosts[1:]:
            assert reference.read_trees(model.json(f"{host}-model.json")) == trees, f"{host} has other trees"
        training = reference.Table(*map(np.concatenate, zip(*(tables[name] for name in parts))))
        losses = reference.check_boosting(trees, training, settings)
        for report in reports:
            assert report["losses"] == pytest.approx(losses, rel=1e-4)

        test = tables["test.npz"]
        expected = reference.probabilities(trees, test.features)
        np.testing.assert_allclose(
            reports[0]["probabilities"], expected, atol=1e-5, err_msg="the predictions"
        )
        accuracy = float(np.mean(np.argmax(reports[0]["probabilities"], axis=1) == test.labels))
        note(f"xgboost {reports[0]['xgboost']}")
        record_metric("accuracy", accuracy)
        record_metric("loss", losses[-1])
        assert accuracy > ACCURACY_FLOOR
        return accuracy

    return check
