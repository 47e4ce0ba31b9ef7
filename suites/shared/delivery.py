"""Read a job's archives in a test that has NumPy and no framework."""

from __future__ import annotations

import hashlib
import io
from typing import Mapping

import numpy as np

from pytest_relgate.artifacts import Archive


def arrays(archive: Archive, name: str) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(archive.read(name))))


def assert_delivered(loaded: Mapping[str, str], archive: Archive, folder: str = "") -> None:
    """Assert that the archive holds the same files that the job loaded.

    `loaded` maps the name of each file to the SHA-256 that the job computed for it.
    """
    assert loaded, "the job loaded no file"
    altered = [
        name
        for name, fingerprint in loaded.items()
        if hashlib.sha256(archive.read(folder + name)).hexdigest() != fingerprint
    ]
    assert not altered, f"{archive.uri} does not hold what the job loaded: {altered} differ"
