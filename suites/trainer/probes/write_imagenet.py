"""Write a few JPEGs of several shapes into a folder, as ImageNet's TFRecords."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

_SHAPES = [(48, 64, 3), (64, 48, 3), (56, 56, 1), (40, 72, 3)]  # ImageNet has grey images too.


def example(random: np.random.Generator, shape: tuple[int, int, int], label: int) -> bytes:
    """Return a record of an image made of coloured tiles.

    Some tiles are black and some are white, so that any crop spans the whole range of pixel values.
    """
    tiles = random.integers(0, 256, (shape[0] // 8, shape[1] // 8, shape[2]), dtype=np.uint8)
    tiles[::2, ::2], tiles[1::2, 1::2] = 0, 255
    jpeg = tf.io.encode_jpeg(tiles.repeat(8, axis=0).repeat(8, axis=1)).numpy()
    record = tf.train.Example()
    record.features.feature["image/encoded"].bytes_list.value.append(jpeg)
    record.features.feature["image/class/label"].int64_list.value.append(label)
    return bytes(record.SerializeToString())


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name in ("train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001"):
        with tf.io.TFRecordWriter(str(folder / name)) as writer:
            for shape, label in zip(_SHAPES, (1, 1000, *random.integers(2, 1000, 2))):
                writer.write(example(random, shape, label))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
