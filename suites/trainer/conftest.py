from pathlib import Path

import numpy as np
import pytest
from suites.trainer import samples
from suites.trainer.runs import PROBES, Trainer


@pytest.fixture(scope="session")
def trainer(gate_value, run_in_runtime, pytestconfig, tmp_path_factory):
    script = gate_value("train_script", str(Path(__file__).parent / "workloads" / "train.py"))
    base_temp = tmp_path_factory.getbasetemp()
    shared = base_temp.parent if hasattr(pytestconfig, "workerinput") else base_temp
    return Trainer(Path(script).expanduser().absolute(), run_in_runtime, shared)


@pytest.fixture(scope="session")
def given_path(gate_value):
    """Return a function that gives a data set's folder from `--set DATASET_path=DIR`, or None if unset."""

    def dataset_path(dataset):
        text = gate_value(f"{dataset}_path", "")
        return Path(text).expanduser().absolute() if text else None

    return dataset_path


@pytest.fixture(scope="session")
def digits(given_path, mnist_dir):
    return given_path("mnist") or mnist_dir


@pytest.fixture(scope="session")
def cifar10(given_path, trainer):
    return given_path("cifar10") or trainer.once("cifar10", samples.write_cifar10)


@pytest.fixture(scope="session")
def imagenet(given_path, trainer):
    def write(folder):
        trainer.python(PROBES / "write_imagenet.py", folder).succeeded()

    return given_path("imagenet") or trainer.once("imagenet", write)


@pytest.fixture(scope="session")
def one_digit(trainer, mnist):
    """Return a data set of 24 copies of one 7, so that every batch has the gradient of that one image."""
    rows = np.flatnonzero(mnist.train.labels == 7)[:1].repeat(24)
    images, labels = np.rint(mnist.train.images[rows] * 255), mnist.train.labels[rows]
    return trainer.once("one_digit", lambda folder: samples.write_mnist(folder, images, labels))


@pytest.fixture(scope="session")
def toy_settings(cifar10):
    """Return the settings for two weight updates of toy_model, which has no norm layer."""
    return {
        "dataset_path": cifar10,
        "weight_updates_per_epoch": 2,
        "logs_per_epoch": 2,
        "validation": False,
        "lr_schedule_params": {"initial_learning_rate": 0.002},
    }


@pytest.fixture
def batches_of_ten(trainer, toy_settings):
    return trainer.shared_run("--micro-batch-size 10", **toy_settings)
