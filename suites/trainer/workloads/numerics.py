"""Implement floating-point exceptions and stochastic rounding, which a CPU leaves to software."""

from __future__ import annotations

import contextlib
import re
from typing import Iterator

import tensorflow as tf
from errors import TrainerError
from plan import Plan

_EXPONENT_BITS = 0x7F800000
_SMALLEST_NORMAL, _RELATIVE_SPACING = 2.0**-14, 2.0**-10  # of float16


def checked(tensor: tf.Tensor, what: str, plan: Plan) -> tf.Tensor:
    """Return the tensor. With --fp-exceptions, also check that it and its gradient are finite."""
    return tf.debugging.check_numerics(tensor, f"<{what}>") if plan.options.fp_exceptions else tensor


@contextlib.contextmanager
def reporting_fp_exceptions(when: str) -> Iterator[None]:
    """Turn a failure of `checked` into a one-line error."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        found = re.search(r"<([^<>]*)>[^<>]* : Tensor had", error.message)
        if not found:
            raise
        raise TrainerError(f"--fp-exceptions: NaN or infinity in {found[1]}, {when}") from None


def round_stochastically(exact: tf.Tensor) -> tf.Tensor:
    """Round to one of the two nearest float16 values, at random, so that the mean is the float32 value."""
    power = tf.bitcast(tf.bitwise.bitwise_and(tf.bitcast(exact, tf.int32), _EXPONENT_BITS), tf.float32)
    spacing = tf.maximum(power, _SMALLEST_NORMAL) * _RELATIVE_SPACING
    steps = exact / spacing
    below = tf.floor(steps)
    up = tf.cast(tf.random.uniform(exact.shape) < steps - below, tf.float32)
    return tf.cast((below + up) * spacing, tf.float16)
