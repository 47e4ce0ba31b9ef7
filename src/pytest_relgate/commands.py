"""Running a command in the env's runtime, and asserting how it ended."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Sequence

import pytest

from pytest_relgate.records import UsedRuntime
from pytest_relgate.shard import Shard


@dataclass(frozen=True)
class Completed:
    command: list[str]
    returncode: int
    stdout: str
    stderr: str

    def succeeded(self) -> Completed:
        if self.returncode:
            pytest.fail(f"Exit status {self.returncode}: {shlex.join(self.command)}\n{self.stderr[-4000:]}")
        return self


def run(
    shard: Shard,
    arguments: Sequence[str | Path],
    *,
    timeout: float = 600,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Completed:
    """Run the runtime's Python with these arguments."""
    command = [shard.runtime.python, *map(str, arguments)]
    shard.journal.write(UsedRuntime(shard.attempt_id, shard.runtime.evidence()))
    environment = {**os.environ, "PYTHONPATH": "", **(env or {})}
    with tempfile.TemporaryFile("w+", errors="replace") as out, tempfile.TemporaryFile(
        "w+", errors="replace"
    ) as err:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            cwd=cwd,
            env=environment,
            start_new_session=True,
        )
        try:
            process.wait(timeout)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        out.seek(0)
        err.seek(0)
        return Completed(command, process.returncode, out.read(), err.read())
