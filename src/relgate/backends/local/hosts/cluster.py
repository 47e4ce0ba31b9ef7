"""Runs the hosts of a job: chooses their kind, waits for cores, and follows them until they end."""

import codecs
import queue
import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from pytest_relgate._process.locks import Held, Slots, is_locked
from pytest_relgate._protocol.resources import Json
from pytest_relgate._protocol.runtime import Runtime, RuntimeUnavailable
from relgate import files, machine
from relgate.backends import script_errors
from relgate.backends.base import machine_has_gpu
from relgate.backends.local.errors import FailureCode, JobFailure, LocalBackendError, fit_reason
from relgate.backends.local.hosts import limitations, namespaces, usage
from relgate.backends.local.hosts.base import (
    OPT_ML,
    POLL_SECONDS,
    ClusterSpec,
    Host,
    Hosts,
    HostSpec,
    OnWait,
    wait_for,
)
from relgate.backends.local.hosts.processes import ProcessHosts
from relgate.backends.local.settings import HostKind, ServerSettings
from relgate.text import as_displayed, clipped, sentence

_STOP_CHECK_SECONDS = 0.2
# A line is split before it has twice this many characters, so that it fits into a CloudWatch event.
_READ_SIZE = 30_000
_TAIL_LINES = _TAIL_LINE_LENGTH = 2000
_FAILURE_FILE_LENGTH = 1024  # SageMaker reads no more than this.
_FROM_TOOLKIT = re.compile(r"^(ExitCode|Traceback) ", re.MULTILINE)
_FROM_SDK_DRIVER = re.compile(r"/sm_drivers/|\ATraining Execution failed")


class HostPool:
    """Provides what a job needs before it can start: a kind of host, its runtime, and cores."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._cores = Slots(settings.scratch / "cores", settings.cores)
        self._installs: dict[str, Future[Runtime]] = {}
        self._lock = threading.Lock()

    def choose(self, *, env: str, image: str, on_wait: OnWait) -> Hosts:
        """Return containers for a candidate image, else the requested kind, else the best that works."""
        if not machine.is_linux():
            raise LocalBackendError(machine.NEEDS_LINUX)
        if digest := self._settings.images.get(image):
            # The import is here because the docker package is slow to load.
            from relgate.backends.local.hosts.containers import ContainerHosts

            return ContainerHosts(image, digest, on_wait, env=env)
        runtime = self._runtime(env, on_wait)
        if self._settings.host_kind == HostKind.PROCESSES:
            return ProcessHosts(runtime, remedy="Unset RELGATE_HOSTS, so that hosts get namespaces.")
        problem = namespaces.why_unavailable(self._settings.scratch)
        if not problem:
            return namespaces.NamespaceHosts(runtime, hidden=self._settings.hidden)
        if self._settings.host_kind == HostKind.NAMESPACES:
            raise LocalBackendError(problem)
        return ProcessHosts(runtime, remedy=problem)

    @contextmanager
    def reserve_cores(self, host_count: int, on_wait: OnWait) -> Iterator[None]:
        """Hold a core for each host, or all cores if there are fewer. Jobs get them in order of arrival.

        The queue is a folder of tickets, so that other processes share it. Only a locked ticket counts,
        so a process that died holds up nobody.
        """
        count = min(host_count, self._cores.size)
        tickets = self._settings.scratch / "queue"
        tickets.mkdir(exist_ok=True)
        ticket = tickets / f"{time.monotonic_ns():020}-{uuid.uuid4().hex}"

        def take_if_first() -> Held | None:
            if any(other < ticket and is_locked(other) for other in tickets.iterdir()):
                return None
            return self._cores.take(count)

        try:
            with files.locked(ticket):
                reason = f"waiting for {count} of this machine's {self._cores.size} cores"
                cores = wait_for(take_if_first, reason, on_wait)
        finally:
            ticket.unlink(missing_ok=True)
        try:
            yield
        finally:
            cores.release()

    def _runtime(self, env: str, on_wait: OnWait) -> Runtime:
        """Return the env's runtime. The first job installs it, and the next retries a failed install."""
        with self._lock:
            install = self._installs.get(env)
            if install is None or (install.done() and install.exception()):
                install = self._installs[env] = Future()
                threading.Thread(target=self._install, args=(env, install), daemon=True).start()
        while wait([install], POLL_SECONDS).not_done:
            on_wait(f"waiting for the runtime of {env} to be installed")
        try:
            return install.result()
        except RuntimeUnavailable as error:
            raise LocalBackendError(f"The runtime of {env} is unavailable: {error}") from error
        except (OSError, ValueError) as error:
            raise LocalBackendError(
                f"The installer of the runtime of {env} did not work: {error}. Reinstall relgate."
            ) from error

    def _install(self, env: str, install: Future[Runtime]) -> None:
        try:
            install.set_result(self._settings.runtimes[env].get())
        except Exception as error:
            install.set_exception(error)


def evidence_of(hosts: Hosts, folder: Path, *, gpu: bool) -> Json:
    """Return what really runs a job, and where its logs are. `gpu` says whether it has asked for one."""
    lacks_gpu = {"lacks_gpu": True} if gpu and not machine_has_gpu() else {}
    return hosts.evidence() | {"folder": str(folder), "cpu": usage.cpu_model()} | lacks_gpu


class ClusterListener(Protocol):
    """Receives the events of a running cluster, and decides when it stops."""

    def on_wait(self, reason: str) -> None:
        """Note that the hosts cannot start yet. Raise to give up."""

    def on_start(self) -> None:
        """Note that the hosts are running."""

    def on_output(self, host: str, lines: list[str]) -> None:
        """Take lines of a host's output. Each host has a thread that calls this."""

    def should_stop(self) -> bool:
        """Return whether to stop the hosts. This is called several times a second while they run."""


def run_cluster(
    hosts: Hosts, cluster: ClusterSpec, listener: ClusterListener, *, logs: Path, grace: float
) -> bool:
    """Run the hosts until all have ended or one has failed. Return False if the listener stopped them.

    Raise JobFailure if the job failed, or LocalBackendError if this kind of host made it fail.
    """
    finished: queue.Queue[_LogReader] = queue.Queue()
    with hosts.start(cluster, listener.on_wait) as running:
        listener.on_start()
        readers = [
            _LogReader(host, spec, logs, listener, finished)
            for host, spec in zip(running, cluster.hosts, strict=True)
        ]
        try:
            stopped, failed = _supervise(readers, finished, listener, grace)
        finally:
            for host in running:
                host.kill()
            for reader in readers:
                reader.join()
    if stopped:
        return False
    if failed:
        at_fault = _host_at_fault(failed, readers)
        if limitation := hosts.diagnose(at_fault.spec, list(at_fault.tail)):
            raise LocalBackendError(limitation)
        failure = at_fault.failure(failed.exit_code)
        if limitation := limitations.of_any_host(cluster, failure.script_error, list(at_fault.tail)):
            raise LocalBackendError(limitation)
        raise failure
    for spec in cluster.hosts:
        if limitation := hosts.diagnose(spec, []):
            raise LocalBackendError(limitation)
    return True


class _LogReader(threading.Thread):
    """Copies a host's output to its log and to the listener, and then puts itself on `finished`."""

    def __init__(
        self,
        host: Host,
        spec: HostSpec,
        logs: Path,
        listener: ClusterListener,
        finished: "queue.Queue[_LogReader]",
    ) -> None:
        super().__init__(daemon=True)
        self.host = host
        self.spec = spec
        self.tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self.exit_code = 0
        self.error: Exception | None = None
        self._log = logs / f"{spec.name}.log"
        self._listener = listener
        self._finished = finished
        self.start()

    def run(self) -> None:
        try:
            for lines in self._read_lines():
                self.tail.extend(
                    clipped(as_displayed(line), _TAIL_LINE_LENGTH) for line in lines[-_TAIL_LINES:]
                )
                self._listener.on_output(self.spec.name, lines)
            self.exit_code = self.host.wait()
        except Exception as error:
            self.error = error
        self._finished.put(self)

    def _read_lines(self) -> Iterator[list[str]]:
        """Yield the lines that each read completes. The log gets the bytes as they come."""
        decoder, unfinished = codecs.getincrementaldecoder("utf-8")("replace"), ""
        with self.host.output as output, self._log.open("ab", buffering=0) as log:
            while data := output.read(_READ_SIZE):
                log.write(data)
                *lines, unfinished = (unfinished + decoder.decode(data)).split("\n")
                if len(unfinished) > _READ_SIZE:
                    lines, unfinished = [*lines, unfinished], ""
                yield lines
        if unfinished:
            yield [unfinished]

    def failure(self, exit_code: int) -> JobFailure:
        """Return the failure, whose message has the start of the host's failure file, and that exit code.

        The plain toolkit and SDK 3's driver leave the script's error out of that file, so it is added.
        If the script has written the file itself, its words come first.
        """
        message = self.spec.read_start(f"{OPT_ML}/output/failure", _FAILURE_FILE_LENGTH).strip()
        tracebacks = re.findall(r"(?m)^Traceback .*\n(?:\s.*\n)+.*", "\n".join(self.tail))
        found = script_errors.find(self.tail)
        script_error = str(found or "")
        cause = ""
        if tracebacks and (not message or re.search(r'ErrorMessage "(None)?"', message)):
            cause = tracebacks[-1]
        elif found and found.text not in message and _FROM_SDK_DRIVER.search(message):
            cause = script_error
        elif found and found.text not in message and message and not _FROM_TOOLKIT.search(message):
            script_error = f"{sentence(message.splitlines()[0])} The last error in its log is {found}"
        return JobFailure(
            fit_reason(message, cause, f", exit code: {exit_code}"),
            code=FailureCode.ALGORITHM,
            host=self.spec.name,
            script_error=script_error,
        )


def _host_at_fault(failed: _LogReader, readers: list[_LogReader]) -> _LogReader:
    """A host that has only lost its connection to another can end before the one whose script has failed."""
    if (error := script_errors.find(failed.tail)) and error.is_lost_peer:
        for reader in readers:
            if (error := script_errors.find(reader.tail)) and not error.is_lost_peer:
                return reader
    return failed


def _supervise(
    readers: list[_LogReader], finished: queue.Queue[_LogReader], listener: ClusterListener, grace: float
) -> tuple[bool, _LogReader | None]:
    """Wait for the hosts. Return whether they were stopped, and the first that failed before any stop."""
    remaining, kill_at = len(readers), None
    while remaining and (kill_at is None or time.monotonic() < kill_at):
        if listener.should_stop() and kill_at is None:
            kill_at = time.monotonic() + grace
            for reader in readers:
                reader.host.terminate()
        try:
            reader = finished.get(timeout=_STOP_CHECK_SECONDS)
        except queue.Empty:
            continue
        remaining -= 1
        if reader.error:
            raise reader.error
        if reader.exit_code and kill_at is None:
            return False, reader
    return kill_at is not None, None
