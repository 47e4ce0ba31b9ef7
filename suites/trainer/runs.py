"""Run the trainer, and read what it printed and saved."""

from __future__ import annotations

import dataclasses
import fcntl
import hashlib
import json
import math
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any, Callable, Dict, Mapping

import numpy as np

from pytest_relgate._process.commands import Completed

PROBES = Path(__file__).parent / "probes"
Weights = Dict[str, np.ndarray]

_ENVIRONMENT = {
    **dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1"),
    **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"), "true"),
}
_TIMEOUT = 1800


@dataclasses.dataclass(frozen=True)
class Run:
    process: Completed
    folder: Path  # the run's working folder, which holds `checkpoints` and `xla`

    def lines(self, key: str) -> list[dict[str, Any]]:
        """Return the `key: value` pairs of each printed line that has this key."""
        found = (dict(re.findall(r"(\w+): ([^\s,]+)", line)) for line in self.process.stdout.splitlines())
        return [{name: _parsed(text) for name, text in line.items()} for line in found if key in line]

    def all(self, key: str) -> list[Any]:
        return [line[key] for line in self.lines(key)]

    def one(self, key: str) -> Any:
        values = self.all(key)
        assert len(values) == 1, f"Expected one line with `{key}:`, but the values are {values}."
        return values[0]

    def trained(self) -> Run:
        """Assert that the run succeeded and logged complete lines with finite losses, and return the run."""
        self.process.succeeded()
        assert self.lines("loss"), "The trainer logged no loss."
        for line in self.lines("loss"):
            assert {"training_accuracy", "lr", "epoch", "throughput"} <= set(line), f"Incomplete: {line}"
            assert math.isfinite(line["loss"]), f"The loss is not finite: {line}"
            assert 0 <= line["training_accuracy"] <= 1 and line["throughput"] > 0, f"Impossible: {line}"
        return self

    def checkpoint(self, epoch: float) -> Path:
        return self.folder / "checkpoints" / f"epoch_{float(epoch)}.h5"

    def saved(self) -> list[str]:
        return sorted(path.name for path in (self.folder / "checkpoints").glob("*.h5"))

    def weights(self, epoch: float) -> Weights:
        assert self.checkpoint(epoch).exists(), f"No checkpoint of epoch {epoch} among {self.saved()}."
        with np.load(self.checkpoint(epoch).with_suffix(".npz")) as arrays:
            return dict(arrays)

    def change(self, start: float = 0, end: float = 1) -> Weights:
        before, after = self.weights(start), self.weights(end)
        return {name: after[name].astype(float) - before[name] for name in before}


class Trainer:
    """Runs the training script.

    Its methods take `flags` as one string, which is split as a shell would split it. Keyword arguments
    add flags whose values are paths, numbers or JSON.
    """

    def __init__(self, script: Path, run_in_runtime: Callable[..., Completed], shared: Path) -> None:
        self._script = script
        self._run_in_runtime = run_in_runtime
        self._shared = shared

    def python(self, *arguments: object, cwd: Path | None = None, **variables: str) -> Completed:
        return self._run_in_runtime(arguments, timeout=_TIMEOUT, cwd=cwd, env={**_ENVIRONMENT, **variables})

    def without_tensorflow(self, flags: str, **values: object) -> Completed:
        blocked = str(PROBES / "without_tensorflow")
        return self.python(
            self._script, *_command_line(flags, values), cwd=self.new_folder(), PYTHONPATH=blocked
        )

    def refuses(self, flags: str, reason: str, **values: object) -> None:
        """Assert that the trainer refuses the flags with status 2, without importing TensorFlow.

        It must print a single line, which matches the regular expression `reason`.
        """
        process = self.without_tensorflow(flags, **values).refused(re.compile(reason), status=2)
        assert len((process.stdout + process.stderr).splitlines()) == 1, "A refusal must be a single line."

    def run(self, flags: str, *, folder: Path | None = None, **values: object) -> Run:
        folder = folder or self.new_folder()
        arguments = _command_line(flags, {"checkpoint_output_dir": "checkpoints", **values})
        run = Run(self.python(self._script, *arguments, cwd=folder, XLA_FLAGS="--xla_dump_to=xla"), folder)
        if run.saved():
            self.python(PROBES / "h5_to_npz.py", folder / "checkpoints").succeeded()
        return run

    def shared_run(self, flags: str, **values: object) -> Run:
        """Return a run that several tests compare with. Only the first worker that asks for it runs it."""

        def train(folder: Path) -> None:
            process = self.run(flags, folder=folder, **values).trained().process
            (folder / "run.json").write_text(json.dumps(dataclasses.asdict(process)))

        folder = self.once(
            hashlib.sha256(repr(_command_line(flags, values)).encode()).hexdigest()[:16], train
        )
        process = Completed(**json.loads((folder / "run.json").read_text()))
        print("A shared run:", process.transcript(20_000), sep="\n")
        return Run(process, folder)

    def once(self, name: str, fill: Callable[[Path], object]) -> Path:
        """Return a folder that `fill` fills once for all workers. If that fails, the next caller retries."""
        folder, complete = self._shared / name, self._shared / f"{name}.complete"
        with (self._shared / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                complete.touch()
        return folder

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="run-", dir=self._shared))


def assert_same_training(run: Run, reference: Run) -> None:
    """Assert that the losses match, and that epoch 1 changed every weight by the same amount in both runs."""
    np.testing.assert_allclose(run.all("loss"), reference.all("loss"), rtol=1e-5)
    actual, expected = run.change(), reference.change()
    assert set(actual) == set(expected)
    for name, change in expected.items():
        largest = np.abs(change).max()
        assert largest > 0, f"{name} never changed."
        np.testing.assert_allclose(actual[name], change, rtol=0, atol=2e-3 * largest, err_msg=name)


def _command_line(flags: str, values: Mapping[str, object]) -> list[str]:
    arguments = shlex.split(flags)
    for name, value in values.items():
        arguments += [
            f"--{name.replace('_', '-')}",
            json.dumps(value) if isinstance(value, dict) else str(value),
        ]
    return arguments


def _parsed(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
