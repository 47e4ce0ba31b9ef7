"""Test three ways to normalise the same images. Each test checks one way, and compares it with the next."""

import pytest
from suites.trainer.runs import assert_same_training

HOST = ""
EIGHT_BIT = "--accelerator-side-preprocess --eight-bit-transfer"
FUSED = "--accelerator-side-preprocess --fused-preprocessing"


@pytest.fixture
def train(trainer, imagenet):
    flags = "--dataset imagenet --micro-batch-size 4 --weight-updates-per-epoch 2 --logs-per-epoch 2"
    rate = {"initial_learning_rate": 0.02}
    return lambda preprocessing: trainer.shared_run(
        f"{flags} {preprocessing}", dataset_path=imagenet, lr_schedule_params=rate, validation=False
    )


def input_type_and_range(run):
    return run.one("input_dtype"), run.one("input_min"), run.one("input_max")


def compiled_programs(run):
    """Return the programs that XLA dumped when it compiled them."""
    return [path.read_text() for path in (run.folder / "xla").glob("*after_optimizations.txt")]


def test_accelerator_side_preprocessing_with_eight_bit_transfer(train):
    run = train(EIGHT_BIT)
    assert input_type_and_range(run) == ("uint8", 0, 255)
    assert compiled_programs(run) == []
    assert_same_training(run, train(HOST))


def test_host_side_preprocessing(train):
    run = train(HOST)
    darkest_red, brightest_blue = (0 - 0.485) / 0.229, (1 - 0.406) / 0.225
    assert input_type_and_range(run) == (
        "float32",
        pytest.approx(darkest_red, 1e-4),
        pytest.approx(brightest_blue, 1e-4),
    )
    assert_same_training(run, train(FUSED))


def test_fused_preprocessing(train):
    run = train(FUSED)
    assert input_type_and_range(run) == ("uint8", 0, 255)
    assert any("u8[4,224,224,3]" in program and " fusion(" in program for program in compiled_programs(run))
    assert_same_training(run, train(EIGHT_BIT))
