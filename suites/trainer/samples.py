"""Write small data sets in the published formats."""

from __future__ import annotations

import struct
from pathlib import Path

import numpy as np


def write_mnist(folder: Path, images: np.ndarray, labels: np.ndarray) -> None:
    """Write only MNIST's training files, from uint8 images."""
    for name, array in (("train-images-idx3-ubyte", images), ("train-labels-idx1-ubyte", labels)):
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        (folder / name).write_bytes(header + array.astype(np.uint8).tobytes())


def write_cifar10(folder: Path) -> None:
    """Write ten images per file. Each class is one colour plus noise, so there is something to learn."""
    random = np.random.default_rng(0)
    colours = random.integers(0, 192, (10, 3, 1))
    for name in [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]:
        labels = random.permutation(10)
        planes = colours[labels] + random.integers(0, 64, (10, 3, 32 * 32))
        rows = np.column_stack([labels, planes.reshape(10, -1)])
        (folder / name).write_bytes(rows.astype(np.uint8).tobytes())


def count_cifar10(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("data_batch_?.bin")) // (1 + 3 * 32 * 32)
