"""Write checkpoints, and clean up only those that this run wrote."""

from __future__ import annotations

import contextlib
import os
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Callable

from errors import Refusal, TrainerError


def check_folder(options: Namespace) -> None:
    folder = options.checkpoint_output_dir
    if folder and options.ckpts_per_epoch:
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise Refusal(f"--checkpoint-output-dir: {nearest} is not a folder that can be written to")


class Checkpoints:
    def __init__(self, folder: Path | None, write: Callable[[str], None]) -> None:
        self._folder = folder
        self._write = write
        self._files: list[Path] = []
        self._new_folders: list[Path] = []

    def save(self, epoch: float) -> None:
        """Write a checkpoint. The file gets its final name only when it is complete."""
        name = f"epoch_{epoch}.h5"
        try:
            path = self._ensure_folder() / name
            with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=path.parent) as scratch:
                self._write(str(Path(scratch, name)))
                Path(scratch, name).replace(path)
        except OSError as error:
            raise TrainerError(f"--checkpoint-output-dir: cannot write {name}: {error}") from None
        self._files.append(path)
        print(f"checkpoint: {path}", flush=True)

    def clean(self) -> None:
        for path in self._files:
            path.unlink(missing_ok=True)
        for folder in self._new_folders:
            # Keep a folder if something else has been put in it since it was created.
            with contextlib.suppress(OSError):
                folder.rmdir()

    def _ensure_folder(self) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="checkpoints-"))
            self._new_folders.append(self._folder)
        self._new_folders += [path for path in (self._folder, *self._folder.parents) if not path.exists()]
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder
