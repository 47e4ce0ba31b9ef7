from pathlib import Path

import numpy as np
import pytest
from sagemaker.tensorflow import TensorFlow
from sagemaker.utils import unique_name_from_base
from suites.shared import reference
from suites.shared.delivery import arrays, assert_delivered

BATCH_SIZE, LEARNING_RATE = 50, 0.2
ACCURACY_FLOOR = 0.8


@pytest.fixture(scope="session")
def parts(mnist):
    """Map each file of the `training` channel to the rows of the training set that it holds."""
    first, second = np.split(np.arange(len(mnist.train.labels)), 2)
    return {"part-0.npz": first, "part-1.npz": second}


@pytest.fixture
def channels(sagemaker_session, mnist, parts, tmp_path):
    """Upload the `training` and `test` channels, and return their S3 prefixes."""
    prefix = unique_name_from_base("relgate-digits")
    content = {
        "training": {name: mnist.train.take(rows) for name, rows in parts.items()},
        "test": {"test.npz": mnist.test},
    }
    for channel, files in content.items():
        (tmp_path / channel).mkdir()
        for name, digits in files.items():
            np.savez_compressed(tmp_path / channel / name, **digits._asdict())
    return {
        name: sagemaker_session.upload_data(str(tmp_path / name), key_prefix=f"{prefix}/{name}")
        for name in content
    }


@pytest.fixture
def make_estimator(sagemaker_session, image_uri, framework_version, role, instance_type, shared_code):
    def make(script, hyperparameters, *, hosts=1, distribution=None):
        return TensorFlow(
            entry_point=script,
            source_dir=str(Path(__file__).parent / "workloads"),
            dependencies=shared_code,
            hyperparameters={"batch-size": BATCH_SIZE, "learning-rate": LEARNING_RATE, **hyperparameters},
            instance_count=hosts,
            instance_type=instance_type,
            distribution=distribution,
            image_uri=image_uri,
            framework_version=framework_version,
            role=role,
            sagemaker_session=sagemaker_session,
            debugger_hook_config=False,
            disable_profiler=True,
        )

    return make


@pytest.fixture
def replay(mnist):
    """Return a function that repeats a job's training in NumPy.

    At each step, every host contributes the next batch of its rows.
    """

    def train(initial, rows_by_host, *, epochs=1, steps=None):
        batches = np.hstack([np.reshape(rows, (-1, BATCH_SIZE)) for rows in rows_by_host])[:steps]
        return reference.train(initial, map(mnist.train.take, np.tile(batches, (epochs, 1))), LEARNING_RATE)

    return train


@pytest.fixture
def assert_trained(replay, parts, mnist, processor, note, record_metric):
    """Return a function that checks a job of keras_mnist.py against NumPy.

    That function returns the accuracy of the exported model.
    """

    def check(model, *, hosts, epochs):
        reports = [model.json(f"{host}.json") for host in hosts]
        assert {(report["replicas"], report["device"]) for report in reports} == {(len(hosts), processor)}
        assert sorted(name for report in reports for name in report["parts"]) == sorted(parts)

        rows = [np.concatenate([parts[name] for name in report["parts"]]) for report in reports]
        steps, expected = replay(arrays(model, f"{hosts[0]}-initial.npz"), rows, epochs=epochs)
        epoch_losses = np.reshape([step.loss for step in steps], (epochs, -1)).mean(axis=1)
        for host, report in zip(hosts, reports):
            reference.assert_close(arrays(model, f"{host}-final.npz"), expected, f"the weights of {host}")
            assert report["losses"] == pytest.approx(epoch_losses.tolist(), rel=1e-3)

        export = model.json("export.json")
        assert "saved_model.pb" in export["files"]
        assert_delivered(export["files"], model, "1/")
        accuracy = np.mean(np.equal(export["predictions"], mnist.test.labels))
        note(f"tensorflow {reports[0]['tensorflow']} on {processor}")
        record_metric("accuracy", accuracy)
        record_metric("loss", reports[0]["losses"][-1])
        # Rounding may change the prediction for a digit whose two best scores are almost equal.
        assert accuracy == pytest.approx(reference.accuracy(expected, mnist.test), abs=0.003)
        assert accuracy > ACCURACY_FLOOR
        return accuracy

    return check
