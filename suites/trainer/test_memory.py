"""Test that the trainer accepts the IPU's memory hint, warns that it has no effect, and ignores it."""

import re
import shutil

import numpy as np
import pytest
from suites.trainer.runs import assert_same_training


def warned_of_no_effect(run, hint):
    return re.search(f"{hint} .*no effect", run.process.stdout + run.process.stderr)


@pytest.mark.parametrize("shares", ["50", "60 50 40 30"], ids=["one_value", "four_values"])
def test_memory_hint_with_two_stages(trainer, toy_settings, batches_of_ten, shares):
    hint = f"--available-memory-proportion {shares}"
    flags = f"--micro-batch-size 10 --pipeline-splits conv2d_1 --half-partials {hint}"
    run = trainer.run(flags, **toy_settings).trained()
    assert warned_of_no_effect(run, hint) and warned_of_no_effect(run, "--half-partials")
    assert not warned_of_no_effect(batches_of_ten, "--[a-z-]+")
    assert (run.all("device"), run.all("forward_passes")) == (["CPU:0", "CPU:1"], [2, 2])
    assert_same_training(run, batches_of_ten)


def test_resnet50_preset_in_mixed_precision(trainer, imagenet):
    """Run the preset with a smaller batch, fewer replicas and smaller images.

    The global batch of 3 is not a multiple of the micro-batch of 2, so it is rounded to 4.
    """
    run = trainer.run(
        "--config resnet50_16ipus_16k_bn_pipeline --global-batch-size 3 --micro-batch-size 2 "
        "--num-replicas 1 --image-size 64 --num-epochs 1 --weight-updates-per-epoch 1 --first-ckpt-epoch 1",
        validation=False,
        dataset_path=imagenet,
    ).trained()
    assert re.search("--global-batch-size 3 .*rounded to 4", run.process.stderr)
    assert warned_of_no_effect(run, "--available-memory-proportion")
    assert run.one("lr") == pytest.approx(0.00025 * 4 / (5 + 1), rel=1e-5)  # the first of 5 warm-up updates
    assert run.one("input_dtype") == "uint8"
    assert run.all("device") == ["CPU:0", "CPU:1", "CPU:2", "CPU:3"]
    assert (run.all("dtype"), run.all("forward_passes")) == (["float16"] * 4, [2 * 2] * 4)
    weights = run.weights(1)
    assert sum(weight.size for weight in weights.values()) == 25_636_712  # the same as Keras's ResNet50
    assert all(weight.dtype == np.float32 and np.isfinite(weight).all() for weight in weights.values())
    # The betas start at 0, so a value other than 0 shows that they were trained.
    assert all(weight.any() for name, weight in weights.items() if name.endswith("/beta"))
    shutil.rmtree(run.folder)  # The folder takes 200 MB.
