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
    """Require that the files which the job loaded, given by their fingerprints, are the ones received."""
    assert loaded, "the job loaded no file"
    altered = [
        name
        for name, fingerprint in loaded.items()
        if hashlib.sha256(archive.read(folder + name)).hexdigest() != fingerprint
    ]
    assert not altered, f"{archive.uri} does not hold what the job loaded: {altered} differ"
