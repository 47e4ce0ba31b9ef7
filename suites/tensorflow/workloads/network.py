"""Build the network that suites/shared/reference.py repeats in NumPy, and read the data it trains on."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Sequence

import host
import numpy as np
import tensorflow as tf
from digits import Digits


def argument_parser(description: str) -> argparse.ArgumentParser:
    # Nothing has a default, so a hyperparameter that is lost on the way cannot go unnoticed.
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--batch-size", type=int, required=True, help="of each host")
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--model_dir", required=True)
    return parser


def use_one_exact_device() -> None:
    """Use at most one GPU, with TF32 off. The test expects one replica per host, in full single precision."""
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[:1], "GPU")
    tf.config.experimental.enable_tensor_float_32_execution(False)


def build(seed: int) -> tf.keras.Model:
    tf.keras.utils.set_random_seed(seed)
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            layers.Reshape((28, 28, 1), input_shape=(28, 28)),
            layers.Conv2D(8, kernel_size=5, strides=2, activation="tanh", name="conv"),
            layers.Permute((3, 1, 2)),
            layers.Flatten(),
            layers.Dense(10, name="dense"),
        ]
    )


def save_weights(name: str, weights: Sequence[np.ndarray]) -> None:
    """Write `name`.npz in the model folder, with the names and layout that reference.py uses."""
    conv, conv_bias, dense, dense_bias = weights
    converted = {
        "conv.weight": conv.transpose(3, 2, 0, 1),
        "conv.bias": conv_bias,
        "dense.weight": dense.T,
        "dense.bias": dense_bias,
    }
    np.savez(host.model_dir() / f"{name}.npz", **converted)


def parts_of(channel: str) -> list[Path]:
    return sorted(host.channel(channel).glob("*.npz"))


def read_channel(channel: str) -> Digits:
    parts = [np.load(path) for path in parts_of(channel)]
    return Digits(*(np.concatenate([part[field] for part in parts]) for field in Digits._fields))
