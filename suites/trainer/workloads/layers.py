"""Define the layers that Keras lacks, or computes badly in float16 on a CPU."""

from __future__ import annotations

from typing import Any, Sequence

import tensorflow as tf
from feeding import normalise
from plan import Plan

_EPSILON = 1e-3


def _to_float32(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor, tf.float32)


class Preprocess(tf.keras.layers.Layer):
    """Normalises the images, unless the input pipeline has already done so."""

    def __init__(self, plan: Plan, name: str) -> None:
        super().__init__(name=name)
        self._step = tf.identity
        if plan.options.accelerator_side_preprocess:
            self._step = lambda pixels: normalise(pixels, plan)
        if plan.options.fused_preprocessing:
            self._step = tf.function(self._step, jit_compile=True, autograph=False)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self._step(images)


class Conv(tf.keras.layers.Conv2D):
    """Convolves in float32, because TensorFlow's float16 kernel for CPUs is slow and loses precision."""

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.cast(super().convolution_op(_to_float32(inputs), _to_float32(kernel)), inputs.dtype)


class Average(tf.keras.layers.Layer):
    """Averages each channel down to about `grid` by `grid` values, and flattens them."""

    def __init__(self, grid: int, name: str) -> None:
        super().__init__(name=name)
        self._grid = grid

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        window = max(inputs.shape[1] // self._grid, 1)
        pooled = tf.nn.avg_pool2d(_to_float32(inputs), window, window, "VALID")
        return tf.cast(tf.reshape(pooled, [-1, pooled.shape[1:].num_elements()]), inputs.dtype)


class Norm(tf.keras.layers.Layer):
    """Applies batch norm or group norm. --stable-norm chooses how the statistics are computed."""

    def __init__(self, plan: Plan, name: str) -> None:
        super().__init__(name=name)
        self._momentum, self._group = plan.norm
        self._stable = plan.options.stable_norm

    def build(self, shape: tf.TensorShape) -> None:
        self.gamma = self.add_weight("gamma", shape[-1:], initializer="ones")
        self.beta = self.add_weight("beta", shape[-1:], initializer="zeros")
        if not self._group:
            moving_options: dict[str, Any] = {
                "dtype": tf.float32,
                "trainable": False,
                "experimental_autocast": False,
            }
            self.moving_mean = self.add_weight(
                "moving_mean", shape[-1:], initializer="zeros", **moving_options
            )
            self.moving_variance = self.add_weight(
                "moving_variance", shape[-1:], initializer="ones", **moving_options
            )

    def call(self, inputs: tf.Tensor, training: bool = False, recomputing: bool = False) -> tf.Tensor:
        """Normalise the inputs. A recomputation must not update the moving statistics a second time."""
        values = _to_float32(inputs)
        normalised = self._by_group(values) if self._group else self._by_batch(values, training, recomputing)
        return tf.cast(normalised * _to_float32(self.gamma) + _to_float32(self.beta), inputs.dtype)

    def _by_group(self, values: tf.Tensor) -> tf.Tensor:
        _, height, width, channels = values.shape
        groups = tf.reshape(values, [-1, height * width, channels // self._group, self._group])
        mean, variance = self._moments(groups, [1, 3], keepdims=True)
        return tf.reshape((groups - mean) * tf.math.rsqrt(variance + _EPSILON), [-1, height, width, channels])

    def _by_batch(self, values: tf.Tensor, training: bool, recomputing: bool) -> tf.Tensor:
        mean, variance = self.moving_mean, self.moving_variance
        if training:
            mean, variance = self._moments(values, [0, 1, 2], keepdims=False)
        if training and not recomputing:
            for moving, current in ((self.moving_mean, mean), (self.moving_variance, variance)):
                moving.assign(moving * self._momentum + current * (1 - self._momentum), read_value=False)
        return (values - mean) * tf.math.rsqrt(variance + _EPSILON)

    def _moments(self, values: tf.Tensor, axes: Sequence[int], *, keepdims: bool) -> Sequence[tf.Tensor]:
        if self._stable:
            return tuple(tf.nn.moments(values, axes, keepdims=keepdims))
        mean, square = (
            tf.cast(tf.reduce_mean(tensor, axes, keepdims), self.compute_dtype)
            for tensor in (values, tf.square(values))
        )
        return _to_float32(mean), _to_float32(tf.nn.relu(square - tf.square(mean)))
