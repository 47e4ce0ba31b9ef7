"""Test commands that each break exactly one rule. The refusal must name the flags and that rule."""

import pytest

VALID = "--synthetic-data host --weight-updates-per-epoch 1 --validation false"
FOUR_STAGES = "--model cifar_resnet8 --pipeline-splits " + " ".join(
    f"conv{stack}_block1_post_addition_relu" for stack in (2, 3, 4)
)
NEEDS_SPLITS = "--recomputation requires --pipeline-splits"

REFUSALS = {
    "unknown_flag": ("--no-such-flag", "unrecognized arguments: --no-such-flag"),
    "device_mapping_skips_an_id": (
        f"{FOUR_STAGES} --device-mapping 0 1 2 4",
        "--device-mapping must use every id .* skips 3",
    ),
    "recomputation_without_splits": ("--recomputation", NEEDS_SPLITS),
    "recomputation_without_splits_in_a_preset": ("--config resnet8_test --recomputation YES", NEEDS_SPLITS),
    "negative_logs_per_epoch": ("--logs-per-epoch -1", "--logs-per-epoch.* must not be negative"),
    "epochs_not_a_multiple_of_the_log_period": (
        "--logs-per-epoch 0.25 --num-epochs 6",
        "--num-epochs must be a multiple of 1 / --logs-per-epoch",
    ),
    "eight_bit_transfer_with_host_preprocessing": (
        "--eight-bit-transfer",
        "--eight-bit-transfer requires --accelerator-side-preprocess",
    ),
    "fused_with_host_preprocessing": (
        "--fused-preprocessing t --accelerator-side-preprocess Off",
        "--fused-preprocessing requires --accelerator-side-preprocess",
    ),
    "accumulation_count_with_global_batch": (
        "--gradient-accumulation 1 --global-batch-size 1",
        "--gradient-accumulation-count and --global-batch-size exclude each other",
    ),
    "several_memory_values_without_a_pipeline": (
        "--available-memory-proportion 50 50",
        "--available-memory-proportion takes only 1 value without --pipeline-splits",
    ),
    "three_memory_values_for_two_stages": (
        "--pipeline-splits conv2d_1 --available-memory-proportion 50 50 50",
        "--available-memory-proportion takes 1 value, or 2 per stage",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(trainer, case):
    flags, reason = REFUSALS[case]
    trainer.refuses(f"{VALID} {flags}", reason)
