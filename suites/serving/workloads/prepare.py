"""Turn images of digits into a table for training, and into files of one line for each digit to predict."""

from pathlib import Path

import numpy as np

ROOT = Path("/opt/ml/processing")
LEVELS = 4
TEST_FILES = 2


def features_of(images: np.ndarray) -> np.ndarray:
    """Shrink each digit to 14x14 pixels, of a few levels of grey."""
    pixels = images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 14 * 14)
    return np.minimum(pixels * LEVELS, LEVELS - 1).astype(np.uint8)


def main() -> None:
    training, test = (np.load(ROOT / "digits" / name) for name in ("training.npz", "test.npz"))
    np.savez(ROOT / "training/table.npz", features=features_of(training["images"]), labels=training["labels"])
    for number, part in enumerate(np.array_split(features_of(test["images"]), TEST_FILES)):
        np.savetxt(ROOT / "test" / f"part-{number}.csv", part, fmt="%d", delimiter=",")
    Path("/opt/ml/output/message").write_text(
        f"Prepared {len(training['labels'])} and {len(test['labels'])} digits."
    )


if __name__ == "__main__":
    main()
