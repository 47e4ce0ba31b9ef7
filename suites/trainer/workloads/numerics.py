"""Floating-point exceptions and stochastic rounding, which a CPU leaves to software."""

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
    """With --fp-exceptions, the tensor and its gradient must be finite."""
    return tf.debugging.check_numerics(tensor, f"<{what}>") if plan.options.fp_exceptions else tensor


@contextlib.contextmanager
def reporting_fp_exceptions(when: str) -> Iterator[None]:
    """Turn a failed check into one line."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        found = re.search(r"<([^<>]*)>[^<>]* : Tensor had", error.message)
        if not found:
            raise
        raise TrainerError(f"--fp-exceptions: NaN or infinity in {found[1]}, {when}") from None


def round_stochastically(exact: tf.Tensor) -> tf.Tensor:
    """To one of the two float16 neighbours, with chances that make the mean the float32 value."""
    power = tf.bitcast(tf.bitwise.bitwise_and(tf.bitcast(exact, tf.int32), _EXPONENT_BITS), tf.float32)
    spacing = tf.maximum(power, _SMALLEST_NORMAL) * _RELATIVE_SPACING
    steps = exact / spacing
    below = tf.floor(steps)
    up = tf.cast(tf.random.uniform(exact.shape) < steps - below, tf.float32)
    return tf.cast((below + up) * spacing, tf.float16)
