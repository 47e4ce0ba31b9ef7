"""Read a hook's files with smdebug, and convert them for a test that has only NumPy."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

import numpy as np
from smdebug.core.access_layer.utils import END_OF_JOB_FILENAME
from smdebug.trials import create_trial
from smdebug.trials.trial import Trial

TRIAL_FOLDERS = ("collections", "events", "index")


@contextmanager
def finished_trial(hook_dir: Path) -> Iterator[Trial]:
    """Open a copy of the hook's files as a trial, with the end-of-job marker added.

    In a job, the hook leaves it to SageMaker to write that marker. Without the marker, a trial waits for
    ever for anything that was not saved.
    """
    with tempfile.TemporaryDirectory() as copy:
        for folder in TRIAL_FOLDERS:
            if not (hook_dir / folder).is_dir():
                raise FileNotFoundError(f"The hook saved no {folder} in {hook_dir}")
            shutil.copytree(hook_dir / folder, Path(copy, folder))
        Path(copy, END_OF_JOB_FILENAME).touch()
        yield create_trial(copy)


def trial_fingerprints(trial_dir: Path) -> dict[str, str]:
    """Return the SHA-256 of each of the trial's files, so that a test can recognise them in the output."""
    paths = (path for folder in TRIAL_FOLDERS for path in (trial_dir / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(trial_dir)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def export(trial: Trial, npz: Path) -> dict[str, list[str]]:
    """Write every saved value under the key "<step>/<tensor>", and return each collection's tensors."""
    tensors = {name: trial.tensor(name) for name in trial.tensor_names()}
    np.savez(
        npz,
        **{
            f"{step}/{name}": tensor.value(step)
            for name, tensor in tensors.items()
            for step in tensor.steps()
        },
    )
    collections = {name: trial.tensor_names(collection=name) for name in trial.collections()}
    return {name: members for name, members in collections.items() if members}
