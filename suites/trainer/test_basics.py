import json
import re
import shutil

import numpy as np
import pytest
from suites.shared.workloads.digits import read_mnist
from suites.trainer.runs import PROBES

FLAGS = """
    config config-path model-name dataset dataset-path synthetic-data num-epochs weight-updates-per-epoch
    micro-batch-size num-replicas gradient-accumulation-count global-batch-size validation logs-per-epoch
    ckpts-per-epoch first-ckpt-epoch checkpoint-output-dir clean-dir label-smoothing norm-layer lr-schedule
    lr-schedule-params lr-warmup-params lr-staircase precision accelerator-side-preprocess eight-bit-transfer
    fused-preprocessing pipeline-splits device-mapping recomputation stochastic-rounding fp-exceptions
    stable-norm half-partials available-memory-proportion seed
"""


def test_help(trainer):
    shown = trainer.without_tensorflow("--help").succeeded().stdout
    assert set(FLAGS.split()) <= set(re.findall(r"^ +--([\w-]+)", shown, re.MULTILINE))


def test_mnist_with_label_smoothing(trainer, one_digit, tmp_path):
    """Recover the predicted probabilities from the weights, and check that they give the logged loss.

    This works because an update moves the last layer's bias by lr * (target - probabilities).
    """
    flags = "--dataset mnist --weight-updates-per-epoch 1 --label-smoothing 0.4 --validation false"
    run = trainer.run(flags, dataset_path=one_digit).trained()
    target = np.eye(10)[7] * (1 - 0.4) + 0.4 / 10
    probabilities = target - run.change()["predictions/bias"] / 0.0001
    assert probabilities.min() > 0
    assert run.one("loss") == pytest.approx(-target @ np.log(probabilities), rel=1e-4)

    trainer.refuses(flags, "data set is missing.*train-images", dataset_path=tmp_path)
    images = shutil.copytree(one_digit, tmp_path / "cut") / "train-images-idx3-ubyte"
    images.write_bytes(images.read_bytes()[:-1])
    trainer.refuses(flags, "train-images-idx3-ubyte is damaged", dataset_path=images.parent)


def test_eight_bit_transfer_with_in_graph_synthetic_data(trainer, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / "epoch_9.0.h5.txt").write_text("not this run's")
    run = trainer.run(
        "--synthetic-data ipu --eight-bit-transfer --accelerator-side-preprocess "
        "--weight-updates-per-epoch 1 --micro-batch-size 4 --clean-dir",
        folder=tmp_path,
    ).trained()
    assert (run.one("input_dtype"), run.one("input_min"), run.one("input_max")) == ("uint8", 0, 255)
    assert (run.one("examples_from_host"), run.one("forward_passes")) == (0, 1)
    assert len(run.all("checkpoint")) == 2
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["epoch_9.0.h5.txt"]


def test_checkpoints_from_epoch_two_every_third_epoch(trainer, digits, tmp_path, record_metric):
    """Plain Keras loads both checkpoints, and the last one gives the validation result that was printed."""
    run = trainer.run(
        "--dataset mnist --num-epochs 5 --micro-batch-size 20 --ckpts-per-epoch 1/3 --first-ckpt-epoch 2",
        dataset_path=digits,
        lr_schedule_params={"initial_learning_rate": 0.005},
    ).trained()
    assert run.saved() == ["epoch_2.0.h5", "epoch_5.0.h5"]
    assert run.all("epoch") == [1, 2, 3, 4, 5]

    np.savez(tmp_path / "test.npz", **read_mnist(digits).test._asdict())
    process = trainer.python(
        PROBES / "score_toy_model.py", tmp_path / "test.npz", *map(run.checkpoint, (2, 5))
    )
    early, last = map(json.loads, process.succeeded().stdout.splitlines())
    assert last["loss"] == pytest.approx(run.one("validation_cross_entropy"), rel=1e-3)
    assert last["accuracy"] == pytest.approx(run.one("validation_accuracy"), abs=1e-3)
    record_metric("accuracy", last["accuracy"])
    record_metric("loss", last["loss"])
    assert last["accuracy"] > 0.9
    assert early["accuracy"] > 0.8 and early != last
