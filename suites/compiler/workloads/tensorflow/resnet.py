"""Train a small ResNet on TFRecords in mixed precision, save it, load it again and evaluate it."""

from __future__ import annotations

import hashlib

import host
import job
import numpy as np
import tensorflow as tf
import xla_training
from fingerprints import fingerprints

FEATURES = {"image": tf.io.FixedLenFeature((), tf.string), "label": tf.io.FixedLenFeature((), tf.int64)}
layers = tf.keras.layers


def read_records(split: str) -> tuple[np.ndarray, np.ndarray]:
    records = tf.data.TFRecordDataset(str(host.channel("training") / f"{split}.tfrecord.gz"), "GZIP")
    examples = tf.io.parse_example(next(iter(records.batch(10_000))), FEATURES)
    pixels = tf.io.decode_raw(examples["image"], tf.uint8).numpy().reshape(-1, 28, 28, 1)
    return pixels.astype(np.float32) / 255, examples["label"].numpy()


def convolve(features: tf.Tensor, *, size: int = 3, strides: int = 1) -> tf.Tensor:
    convolved = layers.Conv2D(8, size, strides, padding="same", use_bias=False)(features)
    return layers.BatchNormalization(momentum=0.7)(convolved)


def build() -> tf.keras.Model:
    """Build the ResNet with a smooth activation.

    With ReLU, half-precision rounding would make two runs diverge.
    """
    images = tf.keras.Input((28, 28, 1))
    features = layers.Activation("swish")(convolve(images, size=7, strides=4))
    for _ in range(2):
        residual = convolve(layers.Activation("swish")(convolve(features)))
        features = layers.Activation("swish")(features + residual)
    return tf.keras.Model(images, layers.Dense(10)(layers.Flatten()(features)))


def main() -> None:
    arguments, dump = job.parse_arguments(__doc__), xla_training.start()
    tf.keras.mixed_precision.set_global_policy("mixed_float16")
    model, (images, labels) = build(), read_records("train")
    batches = tf.data.Dataset.from_tensor_slices((images, labels)).repeat().batch(arguments.batch_size)
    results = xla_training.train(
        model, lambda batch: model(batch, training=True), batches.take(arguments.steps), arguments, dump
    )

    folder = host.model_dir() / "model"
    model.save(folder / "resnet.h5")
    loaded = tf.keras.models.load_model(folder / "resnet.h5", compile=False)
    np.savez(host.model_dir() / "evaluation.npz", scores=loaded(read_records("test")[0]).numpy())
    job.report(
        arguments,
        trained_on=hashlib.sha256(images.tobytes() + labels.tobytes()).hexdigest(),
        weight_types=sorted({weight.numpy().dtype.name for weight in loaded.weights}),
        versions={"tensorflow": tf.__version__},
        files=fingerprints(folder),
        **results,
    )


if __name__ == "__main__":
    main()
