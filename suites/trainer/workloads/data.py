"""Read the data sets in their published formats: IDX, CIFAR's binary batches and TFRecords."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, NamedTuple, Sequence, Union

import numpy as np
from errors import Refusal


@dataclass(frozen=True)
class Arrays:
    images: np.ndarray  # uint8, shaped (count, side, side, channels)
    labels: np.ndarray

    @property
    def count(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Records:
    files: Sequence[Path]
    count: int


@dataclass(frozen=True)
class Synthetic:
    count: int


Split = Union[Arrays, Records, Synthetic]


class DatasetSpec(NamedTuple):
    side: int
    classes: int
    published_count: int
    mean: Sequence[float]  # per channel, for pixels scaled from 0 to 1
    deviation: Sequence[float]
    read: Callable[[Path, bool], Split]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.side, self.side, len(self.mean)


def read_split(dataset: DatasetSpec, folder: Path | None, *, training: bool) -> Split:
    if folder is None:
        raise Refusal("the data set is missing: give --dataset-path, or --synthetic-data")
    try:
        if not folder.is_dir():
            raise Refusal(f"--dataset-path: the data set is missing: {folder} is not a folder")
        split = dataset.read(folder, training)
    except OSError as error:
        raise Refusal(f"--dataset-path: cannot read {error.filename}: {error.strerror}") from None
    if not split.count:
        raise damaged(folder, "it holds no examples")
    return split


def damaged(path: object, cause: str) -> Refusal:
    return Refusal(f"--dataset-path: {path} is damaged: {cause}. Fetch it again")


def _find(folder: Path, pattern: str, subfolder: str) -> list[Path]:
    for directory in (folder, folder / subfolder):
        if found := sorted(path for path in directory.glob(pattern) if path.is_file()):
            return found
    raise Refusal(f"--dataset-path: the data set is missing: {folder} has no {pattern}")


def _checked_labels(labels: np.ndarray, path: Path) -> np.ndarray:
    if labels.size and labels.max() > 9:
        raise damaged(path, f"it has the label {labels.max()}, and the highest is 9")
    return labels.astype(np.int32)


def _read_mnist(folder: Path, training: bool) -> Arrays:
    prefix = "train" if training else "t10k"
    images = _read_idx(_find(folder, f"{prefix}-images?idx3-ubyte*", "mnist")[0], (28, 28))
    path = _find(folder, f"{prefix}-labels?idx1-ubyte*", "mnist")[0]
    labels = _checked_labels(_read_idx(path, ()), path)
    if len(images) != len(labels):
        raise damaged(path, f"it has {len(labels)} labels for {len(images)} images")
    return Arrays(images[..., np.newaxis], labels)


def _read_idx(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    content, header = path.read_bytes(), struct.Struct(f">{len(shape) + 2}I")
    try:
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        magic, count, *rest = header.unpack_from(content)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise damaged(path, str(error)) from None
    if magic != 0x801 + len(shape) or tuple(rest) != shape:
        raise damaged(path, "it does not start with MNIST's IDX header")
    if len(content) != header.size + count * math.prod(shape):
        raise damaged(path, f"its length does not fit the {count} items of its header")
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(count, *shape)


def _read_cifar(folder: Path, training: bool) -> Arrays:
    names = [f"data_batch_{number}.bin" for number in range(1, 6)] if training else ["test_batch.bin"]
    images, labels, size = [], [], 1 + 3 * 32 * 32
    for path in (_find(folder, name, "cifar-10-batches-bin")[0] for name in names):
        content = np.frombuffer(path.read_bytes(), np.uint8)
        if not content.size or content.size % size:
            raise damaged(path, f"its {content.size} bytes are not whole records of {size}")
        rows = content.reshape(-1, size)
        labels.append(_checked_labels(rows[:, 0], path))
        images.append(rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    return Arrays(np.concatenate(images), np.concatenate(labels))


def _read_imagenet(folder: Path, training: bool) -> Records:
    prefix = "train" if training else "validation"
    files = _find(folder, f"{prefix}-*-of-*", prefix)
    total = re.search(r"-of-(\d+)", files[0].name)
    if total and int(total[1]) != len(files):
        raise damaged(folder, f"it has {len(files)} of the {int(total[1])} {prefix} files")
    return Records(files, sum(map(_count_records, files)))


def _count_records(path: Path) -> int:
    """Count the records in a TFRecord file.

    A record consists of an 8-byte length, a 4-byte checksum, the content and another 4-byte checksum.
    """
    count, position, size = 0, 0, path.stat().st_size
    with path.open("rb", buffering=0) as file:
        while position < size:
            file.seek(position)
            position += 16 + int.from_bytes(file.read(8), "little")
            count += 1
    if position != size:
        raise damaged(path, f"its record {count} runs past the end of the file")
    return count


DATASETS = {
    "mnist": DatasetSpec(28, 10, 60_000, [0.1307], [0.3081], _read_mnist),
    "cifar10": DatasetSpec(32, 10, 50_000, [0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616], _read_cifar),
    "imagenet": DatasetSpec(
        224, 1000, 1_281_167, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], _read_imagenet
    ),
}
