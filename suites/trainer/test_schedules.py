"""Test that the logged learning rate and the rate that really moved the weights both match the formula."""

import math

import numpy as np

U, G, EPOCHS = 4, 6, 4  # U is the updates per epoch, and G is the global batch size.
L = 0.00002 * G  # the peak learning rate
# The decay lasts T = floor(2.6 * U) updates, and the warm-up lasts W = floor(1.4 * U).
T, W = 10, 5
FLAGS = (
    f"--dataset mnist --micro-batch-size 3 --gradient-accumulation-count 2 --num-epochs {EPOCHS} "
    f"--logs-per-epoch {U} --ckpts-per-epoch {U} --validation false"
)
COSINE = {
    "lr_schedule": "cosine",
    "lr_schedule_params": {"initial_learning_rate": 0.00002, "epochs_to_total_decay": 2.6},
}


def cosine(t):
    return L * (1 + math.cos(math.pi * min(t, T) / T)) / 2


def shifted(t):
    return cosine(0) * (t + 1) / (W + 1) if t < W else cosine(t - W)


def warm_up(mode):
    return {**COSINE, "lr_warmup_params": {"warmup_mode": mode, "warmup_epochs": 1.4}}


def assert_rates(run, formula):
    """Assert that the logged and the applied learning rates follow the formula.

    Every example is the same 7, so an update adds lr * (1 - exp(-loss)) to that class's bias. The applied
    rate is recovered from that.
    """
    expected = [formula(t) for t in range(EPOCHS * U)]
    np.testing.assert_allclose(run.trained().all("lr"), expected, rtol=1e-5, atol=1e-12, err_msg="logged")
    biases = [float(run.weights(update / U)["predictions/bias"][7]) for update in range(EPOCHS * U + 1)]
    applied = np.diff(biases) / (1 - np.exp(-np.array(run.all("loss"))))
    np.testing.assert_allclose(applied, expected, rtol=1e-3, atol=1e-12, err_msg="applied")


def test_cosine(trainer, one_digit):
    assert_rates(trainer.run(FLAGS, dataset_path=one_digit, **COSINE), cosine)

    malformed = {"dataset_path": one_digit, "lr_schedule_params": '{"initial_learning_rate": 0.1'}
    trainer.refuses(FLAGS, "--lr-schedule-params.* malformed JSON", **malformed)


def test_stepped(trainer, one_digit):
    values, boundaries = [3e-4, 1e-4, 2e-4], [4, 10]  # floor(1 * U) and floor(2.7 * U)
    settings = {"dataset_path": one_digit, "lr_schedule": "stepped"}
    run = trainer.run(FLAGS, lr_schedule_params={"boundaries": [1, 2.7], "values": values}, **settings)
    assert_rates(run, lambda t: values[sum(boundary < t for boundary in boundaries)])

    too_few = {"boundaries": [1, 2, 3], "values": values}
    trainer.refuses(FLAGS, "3 boundaries need 4 values", lr_schedule_params=too_few, **settings)


def test_warm_up_by_shift(trainer, one_digit):
    assert_rates(trainer.run(FLAGS, dataset_path=one_digit, **warm_up("shift")), shifted)


def test_warm_up_by_mask(trainer, one_digit):
    run = trainer.run(FLAGS, dataset_path=one_digit, **warm_up("mask"))
    assert_rates(run, lambda t: cosine(t) * (t + 1) / (W + 1) if t < W else cosine(t))


def test_staircase(trainer, one_digit):
    run = trainer.run(f"{FLAGS} --lr-staircase", dataset_path=one_digit, **warm_up("shift"))
    assert_rates(run, lambda t: shifted(t // U * U))
