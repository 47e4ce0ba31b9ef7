"""Load every .pth file in a folder with torch, and write a .npz copy next to it."""

import argparse
from pathlib import Path

import numpy as np
import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for path in parser.parse_args().folder.glob("*.pth"):
        weights = torch.load(path, map_location="cpu")
        np.savez(path.with_suffix(".npz"), **{name: values.numpy() for name, values in weights.items()})


if __name__ == "__main__":
    main()
