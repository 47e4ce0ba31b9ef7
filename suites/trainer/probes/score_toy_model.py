"""Load checkpoints into a toy_model of plain Keras layers, and print each one's loss and accuracy.

Arguments: a .npz file of MNIST's `images` (from 0 to 1) and `labels`, then the checkpoints.
"""

from __future__ import annotations

import json
import sys

import numpy as np
from tensorflow import keras


def main(digits: str, *checkpoints: str) -> None:
    model = keras.Sequential(
        [
            keras.layers.Conv2D(16, 3, strides=2, activation="relu", input_shape=(28, 28, 1)),
            keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    with np.load(digits) as arrays:
        images, labels = (arrays["images"][..., np.newaxis] - 0.1307) / 0.3081, arrays["labels"]
    for checkpoint in checkpoints:
        model.load_weights(checkpoint)
        probabilities = model(images).numpy()
        loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
        print(json.dumps({"loss": float(loss), "accuracy": np.mean(probabilities.argmax(axis=1) == labels)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
