"""Keeping the jobs of SDK 3's local mode apart.

They use fixed file names in one folder, which is by default the current one. The SDK never empties that, so
the archives that it writes there also hold the files of earlier jobs.
"""

from __future__ import annotations

import fcntl
import functools
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from pytest_relgate._process.unpatched import real

# Where the SDK collects each artifact from all hosts, relative to `local_container_root`.
_ARTIFACTS = {"model": "model", "output": "artifacts/output"}

_copies: dict[
    int, Path
] = {}  # The folder with the artifacts of each trainer's last job, by the trainer's id.


def is_used_by(trainer: Any) -> bool:
    return getattr(getattr(trainer, "training_mode", None), "name", "") == "LOCAL_CONTAINER"


def model_uri(trainer: Any) -> str:
    if id(trainer) not in _copies:
        raise AssertionError("The ModelTrainer has started no job. Call train() first")
    return f"file://{_copies[id(trainer)]}/model"


def patch(module: Any) -> None:
    """Have jobs with the same folder take turns, and keep a copy of what each one has written."""
    train = module.ModelTrainer.train

    @functools.wraps(train)
    def train_alone(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not is_used_by(trainer) or not Path(trainer.local_container_root).is_dir():
            return train(trainer, *args, **kwargs)
        root = Path(trainer.local_container_root)
        lock = real.open(root, os.O_RDONLY)
        try:
            real.flock(lock, fcntl.LOCK_EX)
            before = _change_times(root)
            try:
                return train(trainer, *args, **kwargs)
            finally:
                _keep_artifacts(trainer, root, before)
        finally:
            real.close(lock)

    module.ModelTrainer.train = train_alone


def _change_times(root: Path) -> dict[tuple[str, Path], int]:
    return {
        (artifact, path.relative_to(root / folder)): path.lstat().st_ctime_ns
        for artifact, folder in _ARTIFACTS.items()
        for path in (root / folder).rglob("*")
        if path.is_file()
    }


def _keep_artifacts(trainer: Any, root: Path, before: dict[tuple[str, Path], int]) -> None:
    copy = _copies[id(trainer)] = Path(tempfile.mkdtemp(prefix="relgate-local-mode-"))
    weakref.finalize(trainer, _copies.pop, id(trainer), None)
    weakref.finalize(trainer, shutil.rmtree, copy, ignore_errors=True)
    for (artifact, name), changed in _change_times(root).items():
        source, target = root / _ARTIFACTS[artifact] / name, copy / artifact / name
        if before.get((artifact, name)) != changed and os.access(source, os.R_OK):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
