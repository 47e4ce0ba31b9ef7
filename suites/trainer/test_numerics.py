"""Test stochastic rounding, stable norm statistics and floating-point exceptions in float16.

Each run makes a tiny update, then one that overflows, then a third unless the overflow stopped it. The
first update is compared with the same update in float32. With a momentum of 0, batch norm's moving
variance equals the variance that it computed for the last batch.
"""

import math
import re

import numpy as np
import pytest

TINY = 2e-4


@pytest.fixture
def settings(cifar10):
    return {
        "config": "resnet8_test",
        "dataset_path": cifar10,
        "weight_updates_per_epoch": 1,
        "norm_layer": {"name": "batch_norm", "momentum": 0},
        "lr_schedule": "stepped",
        "lr_schedule_params": {"boundaries": [0], "values": [TINY, 1e30]},
    }


@pytest.fixture
def exact(trainer, settings):
    return trainer.shared_run("--precision 32.32", **settings)


def small_steps(run, exact):
    """Select the weights that should move by less than an eighth of float16's spacing.

    Return how far each one moved, how far it moved in float32, and float16's spacing at its value.
    """
    kernels = [name for name in exact.weights(0) if name.endswith("/kernel")]
    moved, exact_change, start = (
        np.concatenate([weights[name].ravel() for name in kernels])
        for weights in (run.change(), exact.change(), run.weights(0))
    )
    assert start.dtype == np.float16
    spacing = np.spacing(np.abs(start)).astype(float)
    small = np.abs(exact_change) < spacing / 8
    assert small.sum() > 10_000
    return moved[small], exact_change[small], spacing[small]


def variances(run):
    return np.concatenate(
        [weight for name, weight in run.weights(1).items() if name.endswith("moving_variance")]
    )


def fraction_in_float16(values):
    return np.mean(values == values.astype(np.float16))


def test_all_on(trainer, settings, exact):
    flags = "--precision 16.16 --num-epochs 3 --stable-norm --stochastic-rounding ON --fp-exceptions"
    run = trainer.run(flags, **settings)
    run.process.refused(re.compile("--fp-exceptions: NaN or infinity .* update 2$", re.MULTILINE), status=1)
    assert run.one("loss") == pytest.approx(exact.one("loss"), rel=0.01)
    assert run.saved() == ["epoch_0.0.h5", "epoch_1.0.h5"]

    moved, exact_change, spacing = small_steps(run, exact)
    assert (np.abs(moved) <= spacing).all()
    # Check the two directions separately, because a rounding bias would cancel out in their sum.
    for side in (exact_change > 0, exact_change < 0):
        expected = np.sum(exact_change[side] / spacing[side])
        assert abs(expected) > 500
        assert np.sum(moved[side] / spacing[side]) == pytest.approx(expected, abs=5 * abs(expected) ** 0.5)

    assert fraction_in_float16(variances(run)) < 0.05
    np.testing.assert_allclose(variances(run), variances(exact), rtol=0.01)


def test_all_off(trainer, settings, exact):
    flags = "--precision 16.16 --num-epochs 3 --stable-norm no --stochastic-rounding OFF --fp-exceptions 0"
    run = trainer.run(flags, **settings)
    run.process.succeeded()
    first, _, after_the_overflow = run.all("loss")
    assert first == pytest.approx(exact.one("loss"), rel=0.01)
    assert math.isnan(after_the_overflow)

    moved, _, _ = small_steps(run, exact)
    assert np.mean(moved != 0) < 0.001
    # These biases start at 0, where no step is too small for float16.
    assert run.change()["predictions/bias"].all()

    assert fraction_in_float16(variances(run)) == 1
    np.testing.assert_allclose(variances(run), variances(exact), rtol=0.05)
