"""Read MNIST's IDX files with nothing but NumPy, in a job or in a test."""

from __future__ import annotations

import gzip
import struct
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np


class Digits(NamedTuple):
    images: np.ndarray  # float32 in [0, 1], shaped (count, 28, 28)
    labels: np.ndarray  # int64

    def take(self, rows: Sequence[int]) -> Digits:
        return Digits(self.images[list(rows)], self.labels[list(rows)])


class Mnist(NamedTuple):
    train: Digits
    test: Digits


def read_mnist(folder: Path) -> Mnist:
    return Mnist(train=_read_split(folder, "train"), test=_read_split(folder, "t10k"))


def _read_split(folder: Path, split: str) -> Digits:
    images = _read_idx(folder / f"{split}-images-idx3-ubyte.gz")
    labels = _read_idx(folder / f"{split}-labels-idx1-ubyte.gz")
    return Digits(images.astype(np.float32) / 255, labels.astype(np.int64))


def _read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    dimensions = content[3]
    shape = struct.unpack_from(f">{dimensions}I", content, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
