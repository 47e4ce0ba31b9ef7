import numpy as np
import pytest
from suites.trainer.runs import assert_same_training
from suites.trainer.samples import count_cifar10

SPLITS = [f"conv{stack}_block1_post_addition_relu" for stack in (2, 3, 4)]


def test_preset(trainer, cifar10):
    run = trainer.run("--config resnet8_test", dataset_path=cifar10).trained()
    updates = count_cifar10(cifar10) // 8
    assert (run.one("forward_passes"), run.one("examples_from_host")) == (updates, updates * 8)
    assert run.one("lr") == pytest.approx(0.0001 * 8)
    assert run.all("validation_accuracy") == []
    widths = [weight.shape[-1] for weight in run.weights(1).values() if weight.shape[:2] == (3, 3)]
    assert sorted(widths) == [16, 16, 16, 32, 32, 64, 64]
    assert all(change.any() for change in run.change().values())

    trainer.refuses("--config resnet9_test", "unknown preset 'resnet9_test'", dataset_path=cifar10)


def test_three_epochs_in_float16_with_accumulation_log_once(trainer, cifar10):
    run = trainer.run(
        "--config resnet8_test --micro-batch-size 2 --num-epochs 3 --weight-updates-per-epoch 1 "
        "--precision 16.16 --gradient-accumulation 8 --logs-per-epoch 1/3 --lr-schedule cosine",
        dataset_path=cifar10,
        lr_schedule_params={"initial_learning_rate": 0.001, "epochs_to_total_decay": 3},
        norm_layer="{name: group_norm}",
    ).trained()
    assert run.all("epoch") == [3]
    assert run.one("lr") == pytest.approx(0.001 * 2 * 8 * (1 + 0.75 + 0.25) / 3, rel=1e-5)
    assert (run.one("forward_passes"), run.one("examples_from_host")) == (3 * 8, 3 * 8 * 2)
    assert run.one("dtype") == "float16"
    assert {weight.dtype for weight in run.weights(3).values()} == {np.dtype("float16")}
    assert {name.rpartition("/")[2] for name in run.weights(3)} == {"kernel", "bias", "gamma", "beta"}
    assert all(change.any() for change in run.change(0, 3).values())


def test_pipeline_with_recomputation_gives_the_same_weights(trainer, cifar10):
    """The weights include batch norm's moving statistics, which a recomputation must not update again."""
    flags = "--config resnet8_test --weight-updates-per-epoch 2"
    settings = {"dataset_path": cifar10, "lr_schedule_params": {"initial_learning_rate": 0.01}}
    stages = f"--pipeline-splits {' '.join(SPLITS)} --device-mapping 1 3 0 2 --recomputation"
    pipelined, plain = (
        trainer.run(run_flags, **settings).trained() for run_flags in (f"{flags} {stages}", flags)
    )
    assert_same_training(pipelined, plain)
    assert pipelined.all("first_layer")[1:] == SPLITS
    assert pipelined.all("device") == ["CPU:1", "CPU:3", "CPU:0", "CPU:2"]
    assert (pipelined.all("forward_passes"), plain.all("forward_passes")) == ([4, 4, 4, 4], [2])

    trainer.refuses(f"{flags} --pipeline-splits conv2d_1", "has no layer 'conv2d_1'", **settings)
    trainer.refuses(f"{flags} --pipeline-splits {SPLITS[1]} {SPLITS[0]}", "in model order", **settings)
