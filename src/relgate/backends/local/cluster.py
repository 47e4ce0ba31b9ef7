"""Running a job's hosts to their end, whatever their kind, for the server and for local mode alike."""

import codecs
import queue
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from relgate.backends.local.errors import JobFailure, LocalTrouble
from relgate.backends.local.hosts.base import OPT_ML, ClusterSpec, Host, Hosts, HostSpec

_TICK_SECONDS = 0.2
_LONGEST_LINE = 60_000  # characters, which fit into a CloudWatch event


class Watcher(Protocol):
    """Whoever runs a cluster."""

    def waiting(self, reason: str) -> None:
        """The hosts cannot start yet. Raise to give up."""

    def started(self) -> None:
        """The hosts are running."""

    def heard(self, host: str, lines: list[str]) -> None:
        """A host wrote these lines. Called from one thread for each host."""

    def wants_stop(self) -> bool:
        """Asked several times a second, for as long as a host runs."""


def evidence(hosts: Hosts, folder: Path) -> dict[str, Any]:
    """What really ran a job."""
    return {**hosts.evidence(), "folder": str(folder)}


def run_cluster(hosts: Hosts, spec: ClusterSpec, watcher: Watcher, *, logs: Path, grace: float) -> bool:
    """Run until every host has ended, or one has failed. Returns False if the watcher stopped them.

    Raises JobFailure if the job failed, and LocalTrouble if that was the hosts' doing.
    """
    ends: queue.Queue[_Follower] = queue.Queue()
    with hosts.start(spec, watcher.waiting) as running:
        watcher.started()
        followers = [
            _Follower(host, host_spec, logs, watcher.heard, ends.put)
            for host, host_spec in zip(running, spec.hosts, strict=True)
        ]
        try:
            stopped, failed = _supervise(running, ends, watcher, grace)
        finally:
            for host in running:
                host.kill()
            for follower in followers:
                follower.join()
    if stopped:
        return False
    for follower in [failed] if failed else followers:
        if trouble := hosts.trouble(follower.spec, "\n".join(follower.tail) if failed else ""):
            raise LocalTrouble(trouble)
    if failed:
        raise JobFailure(_describe(failed), kind="AlgorithmError", host=failed.spec.name)
    return True


class _Follower(threading.Thread):
    """Reads a host's output to its end."""

    def __init__(
        self,
        host: Host,
        spec: HostSpec,
        logs: Path,
        heard: Callable[[str, list[str]], None],
        ended: Callable[["_Follower"], None],
    ) -> None:
        super().__init__(daemon=True)
        self.spec = spec
        self.tail: deque[str] = deque(maxlen=2000)
        self.code = 0
        self.error: Exception | None = None
        self._host, self._log, self._heard, self._ended = host, logs / f"{spec.name}.log", heard, ended
        self.start()

    def run(self) -> None:
        try:
            self._read()
            self.code = self._host.wait()
        except Exception as error:
            self.error = error
        self._ended(self)

    def _read(self) -> None:
        decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
        with self._host.output as output, self._log.open("wb", buffering=0) as log:
            while data := output.read(_LONGEST_LINE // 2):
                log.write(data)
                *lines, rest = (rest + decoder.decode(data)).split("\n")
                if len(rest) > _LONGEST_LINE // 2:
                    lines, rest = [*lines, rest], ""
                self._pass_on(lines)
        self._pass_on([rest] if rest else [])

    def _pass_on(self, lines: list[str]) -> None:
        self.tail.extend(lines)
        self._heard(self.spec.name, lines)


def _supervise(
    running: Sequence[Host], ends: queue.Queue[_Follower], watcher: Watcher, grace: float
) -> tuple[bool, _Follower | None]:
    """Whether the hosts were stopped, and the first that failed by itself."""
    left, deadline = len(running), None
    while left and (deadline is None or time.monotonic() < deadline):
        if watcher.wants_stop() and deadline is None:
            deadline = time.monotonic() + grace
            for host in running:
                host.terminate()
        try:
            ended = ends.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            continue
        left -= 1
        if ended.error:
            raise ended.error
        if ended.code and deadline is None:
            return False, ended
    return deadline is not None, None


def _describe(failed: _Follower) -> str:
    """The host's failure file. The plain toolkit leaves the script's error out, so the log supplies it."""
    path = failed.spec.outside(f"{OPT_ML}/output/failure")
    text = path.read_text(errors="replace").strip() if path.is_file() else ""
    tracebacks = re.findall(r"(?m)^Traceback .*\n(?:\s.*\n)+.*", "\n".join(failed.tail))
    if tracebacks and not text:
        text = tracebacks[-1]
    elif tracebacks and re.search(r'ErrorMessage "(None)?"', text):
        text = f"{text}\n{tracebacks[-1]}"
    return f"{text}, exit code: {failed.code}"
