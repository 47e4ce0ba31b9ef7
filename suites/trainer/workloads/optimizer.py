"""Apply stochastic gradient descent to the mean gradient of a global batch."""

from __future__ import annotations

from typing import Sequence

import tensorflow as tf
from numerics import checked, round_stochastically
from plan import Plan


class Optimizer:
    def __init__(self, plan: Plan, weights: Sequence[tf.Variable]) -> None:
        self._plan = plan
        self._weights = weights
        self._sums = {}
        for weight in weights:
            with tf.device(weight.device):
                self._sums[weight.ref()] = tf.Variable(tf.zeros(weight.shape), trainable=False)
        self.update = tf.function(self._update, autograph=False)

    def accumulate(self, weights: Sequence[tf.Variable], gradients: Sequence[tf.Tensor]) -> None:
        """Add the gradients to the running sums.

        The gradients are sums over examples, because means would more often be too small for float16.
        """
        for weight, gradient in zip(weights, gradients):
            gradient = checked(gradient, f"the gradient of {weight.name}", self._plan)
            self._sums[weight.ref()].assign_add(tf.cast(gradient, tf.float32), read_value=False)

    def _update(self, rate: tf.Tensor) -> None:
        step = rate / self._plan.global_batch
        for weight in self._weights:
            with tf.device(weight.device):
                total = self._sums[weight.ref()]
                moved = self._rounded(tf.cast(weight, tf.float32) - step * total, weight.dtype)
                weight.assign(checked(moved, f"the weight {weight.name}", self._plan), read_value=False)
                total.assign(tf.zeros_like(total), read_value=False)

    def _rounded(self, exact: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        if dtype == tf.float16 and self._plan.options.stochastic_rounding:
            return round_stochastically(exact)
        return tf.cast(exact, dtype)
