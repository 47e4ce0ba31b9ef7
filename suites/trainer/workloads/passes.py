"""Run a micro-batch forward and backward through the stages of each replica."""

from __future__ import annotations

import contextlib
from typing import Iterator, Sequence

import tensorflow as tf
from architectures import IMAGES
from feeding import Batch, random_batch
from models import Network, Tensors
from numerics import checked
from optimizer import Optimizer
from plan import Plan


def score(logits: tf.Tensor, labels: tf.Tensor, smoothing: float = 0) -> tf.Tensor:
    """Return the summed cross-entropy and the number of correct predictions."""
    classes = logits.shape[-1]
    targets = tf.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes
    loss = -tf.reduce_sum(targets * tf.nn.log_softmax(logits))
    correct = tf.argmax(logits, axis=1, output_type=tf.int32) == labels
    return tf.stack([loss, tf.reduce_sum(tf.cast(correct, tf.float32))])


class Replica:
    """One replica of the model. It shares its weights with the others, and records what ran and where."""

    def __init__(self, plan: Plan, network: Network, optimizer: Optimizer, number: int) -> None:
        self._plan = plan
        self._network = network
        self._optimizer = optimizer
        self._number = number
        self._forward_passes = [tf.Variable(0, dtype=tf.int64) for _ in network.stages]
        self._produced: dict[int, tuple[str, str]] = {}
        self._input_dtype = ""
        self._input_min, self._input_max = tf.Variable(float("inf")), tf.Variable(float("-inf"))

    def learn_from(self, batch: Batch) -> tf.Tensor:
        """Add the batch's gradients to the optimizer's sums, and return its score."""
        with self._on_device(0):
            images, labels = batch or random_batch(self._plan)
            self._record_input(images)
        activations, tapes = [{IMAGES: images}], []
        for stage in range(len(self._network.stages)):
            tapes.append(None if self._plan.options.recomputation else tf.GradientTape())
            activations.append(self._forward(stage, activations[-1], tapes[-1]))
        result, gradients = self._score_and_gradients(activations[-1], labels)
        for stage, tape in reversed(list(enumerate(tapes))):
            gradients = self._backward(stage, activations[stage], activations[stage + 1], tape, gradients)
        return result

    def describe(self) -> Iterator[str]:
        yield (
            f"replica: {self._number}, input_dtype: {self._input_dtype}, "
            f"input_min: {self._input_min.numpy():.6g}, input_max: {self._input_max.numpy():.6g}"
        )
        for index, stage in enumerate(self._network.stages):
            device, dtype = self._produced[index]
            yield (
                f"replica: {self._number}, stage: {index}, first_layer: {stage.nodes[0].name}, "
                f"device: {device}, dtype: {dtype}, forward_passes: {self._forward_passes[index].numpy()}"
            )

    def _on_device(self, stage: int) -> tf.device:
        return tf.device(self._network.device(self._number, stage))

    def _record_input(self, images: tf.Tensor) -> None:
        self._input_dtype = images.dtype.name
        self._input_min.assign(tf.minimum(self._input_min, tf.cast(tf.reduce_min(images), tf.float32)))
        self._input_max.assign(tf.maximum(self._input_max, tf.cast(tf.reduce_max(images), tf.float32)))

    def _forward(
        self, stage: int, inputs: Tensors, tape: tf.GradientTape | None, recomputing: bool = False
    ) -> Tensors:
        with self._on_device(stage), tape or contextlib.nullcontext():
            if tape and stage:
                tape.watch(inputs)
            outputs = self._network.run(
                self._network.stages[stage], inputs, training=True, recomputing=recomputing
            )
        with tf.control_dependencies(list(outputs.values())):
            self._forward_passes[stage].assign_add(1)
        output = next(iter(outputs.values()))
        self._produced[stage] = output.device.rpartition("device:")[2], output.dtype.name
        return outputs

    def _score_and_gradients(self, outputs: Tensors, labels: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        (logits,) = outputs.values()
        with self._on_device(-1):
            with tf.GradientTape() as tape:
                tape.watch(logits)
                result = score(tf.cast(logits, tf.float32), labels, self._plan.options.label_smoothing)
                loss = checked(result[0], "the loss", self._plan)
            return result, tape.gradient(loss, outputs)

    def _backward(
        self, stage: int, inputs: Tensors, outputs: Tensors, tape: tf.GradientTape | None, gradients: Tensors
    ) -> Tensors:
        """Accumulate the gradients of the stage's weights, and return the gradients of its inputs.

        If there is no tape, the stage first runs forward again to record one.
        """
        weights = self._network.weights_of(self._network.stages[stage])
        with self._on_device(stage):
            if tape is None:
                # Waiting for the gradients also keeps TensorFlow from merging the two forward passes.
                with tf.control_dependencies(list(gradients.values())):
                    inputs = {name: tf.identity(tensor) for name, tensor in inputs.items()}
                tape = tf.GradientTape()
                outputs = self._forward(stage, inputs, tape, recomputing=True)
            input_gradients, weight_gradients = tape.gradient(
                outputs, (inputs if stage else {}, weights), gradients
            )
            self._optimizer.accumulate(weights, weight_gradients)
        return dict(input_gradients)


def learn_together(replicas: Sequence[Replica], batches: Sequence[Batch]) -> tf.Tensor:
    return tf.add_n([replica.learn_from(batch) for replica, batch in zip(replicas, batches)])
