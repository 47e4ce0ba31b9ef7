"""Copy each Keras checkpoint in a folder to a .npz file, with keys such as `predictions/bias`."""

from __future__ import annotations

import sys
from pathlib import Path

import h5py
import numpy as np


def convert(path: Path) -> None:
    with h5py.File(path) as file:
        weights = {
            f"{layer}/{name.rpartition('/')[2].partition(':')[0]}": group[name][()]
            for layer, group in file.items()
            for name in group.attrs["weight_names"]
        }
    np.savez(path.with_suffix(".npz"), **weights)


if __name__ == "__main__":
    for checkpoint in Path(sys.argv[1]).glob("*.h5"):
        convert(checkpoint)
