"""A host that runs a model's server, for an endpoint or a transform job, and the HTTP calls to it."""

import http.client
import io
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import IO, Any

from relgate.backends import script_errors
from relgate.backends.local.errors import FailureCode, JobCancelled, JobFailure, LocalBackendError
from relgate.backends.local.hosts import limitations, toolkit
from relgate.backends.local.hosts.base import POLL_SECONDS, Hosts, HostSpec, Task
from relgate.backends.local.hosts.cluster import run_cluster
from relgate.backends.local.hosts.inside.relay import SERVER_PORT
from relgate.backends.local.jobs.logs import HostLog
from relgate.backends.local.jobs.models import Model, model_data
from relgate.backends.local.jobs.runner import JobRun
from relgate.backends.local.jobs.storage import download_shares, unpack_model

STARTUP_SECONDS = 480
_PING_SECONDS = 2
_TAIL_LINES, _TAIL_LINE_LENGTH = 200, 500
_CHUNK_BYTES = 256 << 10


class NoResponse(Exception):
    """The server did not give a whole response."""


class ResponseTimeout(NoResponse):
    """The server took too long."""


class ResponseTooLarge(Exception):
    """The server's response is past the limit."""


class Unhealthy(Exception):
    """The server has exited, or has not answered its pings in time. The message says which."""


@dataclass(frozen=True)
class ServerResponse:
    status: int
    headers: http.client.HTTPMessage


class ModelServer:
    """It runs on fresh disks from `start` until `stack` is closed, and is the ClusterListener of its host."""

    def __init__(
        self,
        run: JobRun[Any],
        stack: ExitStack,
        *,
        hosts: Hosts,
        model: Model,
        name: str,
        gpu: bool,
        environment: dict[str, str],
        log: HostLog,
    ) -> None:
        """`environment` has the variables that the server gets besides those of its model."""
        region = run.job.region
        variables = {"AWS_REGION": region, "AWS_DEFAULT_REGION": region}
        variables |= model.container.get("Environment", {}) | environment
        self.log = log
        self._host = HostSpec(name=name, folder=run.new_scratch(stack), gpu=gpu, environment=variables)
        self._cluster = run.cluster(
            hosts=[self._host],
            image=model.container["Image"],
            task=Task.SERVE,
            isolated=model.request.get("EnableNetworkIsolation", False),
        )
        self._run, self._hosts, self._model, self._stack = run, hosts, model, stack
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._stopping = False
        self._tail = deque[str](maxlen=_TAIL_LINES)
        self._calls: set[object] = set()
        self._error: Exception | None = None

    def start(self) -> None:
        """Download the model, and start the server."""
        run, folder = self._run, self._host.ml / "model"
        (self._host.ml / "output").mkdir(parents=True)
        if source := model_data(self._model.container):
            folder.mkdir()
            if source["CompressionType"] == "Gzip":
                unpack_model(run.storage, source["S3Uri"], folder, run.check_not_cancelled)
            else:
                download_shares(run.storage, source, [folder], run.check_not_cancelled)
        self._thread.start()
        self._stack.callback(self.record_imports)
        self._stack.callback(self._thread.join)
        self._stack.callback(self.stop)

    def stop(self) -> None:
        """Have the server stop once it has answered the calls that it is working on. This does not wait."""
        self._stopping = True

    @property
    def has_exited(self) -> bool:
        return not self._thread.is_alive()

    def record_imports(self) -> None:
        self._run.job.add_evidence(toolkit.imports_of(self._cluster))

    def limitation(self, response: str = "") -> str | None:
        """Return what the backend lacks, if that explains an error response or the last error in the log."""
        logged = str(script_errors.find(list(self._tail)) or "")
        return limitations.of_any_host(self._cluster, response.strip(), []) or limitations.of_any_host(
            self._cluster, logged, []
        )

    def wait_until_healthy(self, seconds: float) -> None:
        """Wait for a ping to pass. Raise Unhealthy, or the error of a host that could not run the server."""
        deadline, last_answer = time.monotonic() + seconds, ""
        while time.monotonic() < deadline:
            self._run.check_not_cancelled()
            self.check_running()
            try:
                status = self.call("GET", "/ping", seconds=_PING_SECONDS, into=io.BytesIO()).status
            except NoResponse:
                last_answer = f"Nothing answered on port {SERVER_PORT} of the host's address"
            else:
                if status == 200:
                    return
                last_answer = f"Its last ping had the status {status}"
            time.sleep(POLL_SECONDS * 2)
        if limitation := self.limitation():
            raise LocalBackendError(limitation)
        raise Unhealthy(f"{last_answer}, after {seconds:g} s.")

    def check_running(self) -> None:
        if not self.has_exited:
            return
        if isinstance(self._error, JobFailure) and self._error.code is FailureCode.ALGORITHM:
            exit_code = str(self._error).rpartition(", ")[2]
            cause = self._error.script_error or "".join(list(self._tail)[-1:])
            raise Unhealthy(f"The server exited ({exit_code}): {cause}")
        raise self._error or Unhealthy("The server exited with the code 0.")

    def call(
        self,
        method: str,
        path: str,
        *,
        seconds: float,
        into: IO[bytes],
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        max_bytes: int | None = None,
    ) -> ServerResponse:
        """Send a request, and write the body of its response `into` a file. An iterable is sent in chunks."""
        deadline, size = time.monotonic() + seconds, 0
        self._calls.add(into)
        try:
            with closing(http.client.HTTPConnection(self._host.name, SERVER_PORT)) as connection:
                connection.sock = link = self._host.connect_to_server()
                link.settimeout(seconds)
                with suppress(BrokenPipeError):  # A server may answer before it has read the request.
                    connection.request(method, path, body, {**(headers or {}), "Connection": "close"})
                with connection.getresponse() as response:
                    while chunk := response.read1(_CHUNK_BYTES):
                        size += len(chunk)
                        if max_bytes is not None and size > max_bytes:
                            raise ResponseTooLarge
                        if time.monotonic() > deadline:
                            raise TimeoutError
                        into.write(chunk)
                    if response.length:
                        raise http.client.IncompleteRead(b"", response.length)
                    return ServerResponse(response.status, response.headers)
        except TimeoutError as error:
            raise ResponseTimeout(f"no response within {seconds:g} s") from error
        except (ConnectionError, FileNotFoundError, http.client.HTTPException) as error:
            raise NoResponse("the connection was closed without a whole response") from error
        finally:
            self._calls.remove(into)

    def _serve(self) -> None:
        try:
            run_cluster(
                self._hosts,
                self._cluster,
                self,
                logs=self._run.job.folder,
                grace=self._run.settings.grace_seconds,
            )
        except Exception as error:
            self._error = error

    def on_wait(self, reason: str) -> None:
        self._run.check_not_cancelled()

    def on_start(self) -> None:
        """The server counts as started only once it is healthy."""

    def on_output(self, host: str, lines: list[str]) -> None:
        self._tail.extend(line[:_TAIL_LINE_LENGTH] for line in lines[-_TAIL_LINES:] if line)
        self.log.add(lines)

    def should_stop(self) -> bool:
        if self._run.runner.shutting_down:
            raise JobCancelled
        return (self._stopping and not self._calls) or self._run.job.stopping.is_set()
