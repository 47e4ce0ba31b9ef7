"""Running a command in the env's runtime, and asserting how it ended.

Each command runs under a monitor, which is this file run as a script in a session of its own. The monitor
ends every process that the command started, even if the test's process has died. It can import
only the standard library, so the plugin's own modules are imported late.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Mapping, NoReturn, Sequence

if TYPE_CHECKING:
    from pytest_relgate._process.context import WorkerContext

_POLL = 0.02
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


@dataclass(frozen=True)
class Completed:
    command: list[str]
    returncode: int  # It is negative if a signal ended the command.
    stdout: str
    stderr: str

    def succeeded(self) -> Completed:
        """Assert that the command exited with status 0."""
        __tracebackhide__ = True
        if self.returncode:
            self._fail(f"The command should have succeeded, but {self.ending}")
        return self

    def refused(self, reason: str | re.Pattern[str], *, status: int = 2) -> Completed:
        """Assert that the command exited with the status and printed the reason, a text or a pattern.

        The status alone shows little: Python also exits with 2 when the script is missing.
        """
        __tracebackhide__ = True
        pattern = re.compile(re.escape(reason.strip())) if isinstance(reason, str) else reason
        if status <= 0 or pattern.search(""):
            raise ValueError(
                "refused() takes a status above 0, and a reason that does not match empty output."
            )
        if self.returncode != status:
            self._fail(f"The command should have been refused with status {status}, but {self.ending}")
        if not pattern.search(self.stderr) and not pattern.search(self.stdout):
            self._fail(f"The command {self.ending}, but did not give the reason {reason!r}")
        return self

    @property
    def ending(self) -> str:
        if self.returncode < 0:
            return f"was ended by signal {-self.returncode} ({signal.strsignal(-self.returncode)})"
        return f"exited with status {self.returncode}"

    def transcript(self, limit: int) -> str:
        """Return the command, and the last `limit` characters of each stream."""
        parts = [f"$ {shlex.join(self.command)}"]
        for name, text in (("stdout", self.stdout.rstrip()), ("stderr", self.stderr.rstrip())):
            cut = f", without its first {len(text) - limit} characters" if len(text) > limit else ""
            parts += [f"[{name}{cut}]", text[-limit:]] if text else []
        return "\n".join(parts)

    def _fail(self, problem: str) -> NoReturn:
        __tracebackhide__ = True
        raise AssertionError(f"{problem}.\n{self.transcript(1500)}")


def run(
    context: WorkerContext,
    arguments: Sequence[str | Path],
    *,
    timeout: float = 600,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Completed:
    """Run the runtime's Python with these arguments. Taking over `timeout` seconds fails the test."""
    __tracebackhide__ = True
    from pytest_relgate._protocol.events import Note, RuntimeUsed

    if isinstance(arguments, str):
        raise TypeError(f"run_in_runtime takes a list of arguments, not the string {arguments!r}.")
    command = [context.runtime.python, *map(str, arguments)]
    context.journal.write(RuntimeUsed(context.attempt_id, context.runtime.evidence()))
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err, tempfile.TemporaryFile() as status:
        monitor = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(status.fileno()), *command],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            pass_fds=[status.fileno()],
            cwd=cwd,
            env={**_environment(context.runtime.python), **(env or {})},
            start_new_session=True,
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                monitor.wait(timeout)
        finally:  # The test's own time limit and Ctrl-C also lead here.
            late = monitor.poll() is None
            monitor.terminate()
            monitor.wait()
            done = Completed(command, int(_text(status) or monitor.returncode), _text(out), _text(err))
            print(done.transcript(20_000))
            context.journal.write(
                Note(context.attempt_id, f"A command {done.ending}.\n{done.transcript(500)}")
            )
    if late:
        done._fail(f"The command was still running at its time limit of {timeout:g} s, and was killed")
    return done


def _environment(python: str) -> dict[str, str]:
    """Return the activated runtime's variables. Without buffering, a killed command loses no output."""
    folder = Path(python).parent
    return {
        **os.environ,
        "PATH": os.pathsep.join([str(folder), *os.get_exec_path()]),
        "VIRTUAL_ENV": str(folder.parent),
        "PYTHONPATH": "",
        "PYTHONUNBUFFERED": "1",
    }


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _monitor(parent: int, command: Sequence[str]) -> int:
    """Run the command until it ends, the parent dies or a signal comes, and leave nothing behind."""
    signals = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    _prctl(_SET_CHILD_SUBREAPER, 1)  # An orphan of any session becomes a child of this process.
    process = subprocess.Popen(
        command, start_new_session=True, preexec_fn=lambda: _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    )
    while process.poll() is None and not signals and os.getppid() == parent:
        _reap_an_orphan(process.pid)
        time.sleep(_POLL)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    while killed := [child for child in _children() if _kill(child)]:
        for child in killed:
            os.waitpid(child, 0)
    return process.returncode


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _reap_an_orphan(spared: int) -> None:
    """A command may wait for a daemon that it stopped to vanish, which a zombie does not."""
    if sys.platform == "linux":
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended and ended.si_pid != spared:
            os.waitpid(ended.si_pid, 0)


def _children() -> list[int]:
    children = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(process.name))
    return children


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:  # It now runs as another user.
        return False
    return True


if __name__ == "__main__":
    os.write(int(sys.argv[2]), b"%d" % _monitor(int(sys.argv[1]), sys.argv[3:]))
