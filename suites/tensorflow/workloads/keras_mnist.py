"""Train on the digits with Keras, on one host or under MultiWorkerMirroredStrategy.

Every host writes a report to `<host>.json`, and saves its initial and final weights. The first host also
exports a SavedModel, loads it again and reports its predictions in `export.json`.
"""

from __future__ import annotations

import argparse

import host
import network
import numpy as np
import tensorflow as tf
from fingerprints import fingerprints


def train(arguments: argparse.Namespace, name: str, hosts: list[str]) -> list[np.ndarray]:
    strategy = tf.distribute.MultiWorkerMirroredStrategy() if len(hosts) > 1 else tf.distribute.get_strategy()
    with strategy.scope():
        # Each host starts from different weights, so the strategy has to synchronise them.
        model = network.build(seed=hosts.index(name))
        model.compile(
            tf.keras.optimizers.SGD(arguments.learning_rate),
            tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        )
    network.save_weights(f"{name}-initial", model.get_weights())

    digits = network.read_channel("training")
    batches = strategy.distribute_datasets_from_function(
        lambda _: tf.data.Dataset.from_tensor_slices(tuple(digits)).batch(arguments.batch_size).repeat()
    )
    steps = len(digits.labels) // arguments.batch_size
    history = model.fit(batches, epochs=arguments.epochs, steps_per_epoch=steps, verbose=2).history
    network.save_weights(f"{name}-final", model.get_weights())
    host.report(
        name,
        losses=history["loss"],
        replicas=strategy.num_replicas_in_sync,
        parts=[path.name for path in network.parts_of("training")],
        device="gpu" if tf.config.list_logical_devices("GPU") else "cpu",
        model_dir=arguments.model_dir,
        tensorflow=tf.__version__,
    )
    return model.get_weights()


def export(weights: list[np.ndarray]) -> None:
    """Export the model, load it again and report its predictions.

    The exported model is a copy built outside the strategy, so that the other hosts need not take part.
    """
    model, folder = network.build(seed=0), host.model_dir() / "1"
    model.set_weights(weights)
    model.save(folder)

    test = network.read_channel("test")
    serve = tf.saved_model.load(str(folder)).signatures["serving_default"]
    (scores,) = (output.numpy() for output in serve(tf.constant(test.images)).values())
    predictions = scores.argmax(axis=1)
    host.report("export", files=fingerprints(folder), predictions=predictions.tolist())
    print(f"test accuracy: {np.mean(predictions == test.labels):.4f}")


def main() -> None:
    parser = network.argument_parser(__doc__)
    parser.add_argument("--epochs", type=int, required=True)
    env = host.training_env()
    network.use_one_exact_device()
    weights = train(parser.parse_args(), env["current_host"], env["hosts"])
    if env["current_host"] == env["hosts"][0]:
        export(weights)


if __name__ == "__main__":
    main()
