"""Train a Keras model, under XLA if the estimator asked for the compiler. Needs TensorFlow 2.6 or later."""

from __future__ import annotations

import argparse
import os
import random
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterable

import job
import tensorflow as tf

# Unlike the newer ones, these optimizers never turn XLA on by themselves.
_OPTIMIZERS = getattr(tf.keras.optimizers, "legacy", tf.keras.optimizers)


def start() -> Path:
    """Seed the random generators, and return the folder where XLA will write each program it compiles."""
    dump = Path(tempfile.mkdtemp())
    flags = f"--xla_dump_to={dump} --xla_dump_hlo_as_text"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}"
    random.seed(0)
    tf.random.set_seed(0)
    return dump


def device() -> str:
    return "gpu" if tf.config.list_physical_devices("GPU") else "cpu"


def train(
    model: tf.keras.Model,
    scores_of: Callable[..., tf.Tensor],
    batches: Iterable[Any],
    arguments: argparse.Namespace,
    dump: Path,
) -> dict[str, Any]:
    """Take one step per batch. A batch holds the inputs of `scores_of`, followed by the labels."""
    optimizer = tf.keras.mixed_precision.LossScaleOptimizer(
        _OPTIMIZERS.Adam(arguments.learning_rate), dynamic=False, initial_scale=128
    )

    @tf.function(jit_compile=bool(job.compiler_setting()), autograph=False)
    def training_step(*batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            scores = scores_of(*batch[:-1])
            example_losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                batch[-1], tf.cast(scores, tf.float32)
            )
            loss = tf.reduce_mean(example_losses)
            scaled = optimizer.get_scaled_loss(loss)
        weights = model.trainable_weights
        gradients = [tf.convert_to_tensor(gradient) for gradient in tape.gradient(scaled, weights)]
        optimizer.apply_gradients(zip(optimizer.get_unscaled_gradients(gradients), weights))
        return loss, scores

    losses, scores = zip(*(training_step(*batch) for batch in batches))
    programs = [path.name for path in dump.glob("*after_optimizations.txt")]
    return {
        "losses": [float(loss) for loss in losses],
        "precision": scores[-1].dtype.name,
        "device": device(),
        "compiler": "xla" if programs else "none",
        "graphs": sum(training_step.__name__ in name for name in programs),
    }
