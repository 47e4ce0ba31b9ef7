"""One host as a container, which is steered through the files of a folder that both sides see."""

import io
import json
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from relgate.backends.local.engine import remove_container
from relgate.backends.local.hosts.base import HostSpec
from relgate.backends.local.hosts.inside.container import BACKEND, BEGAN, EXIT_CODE, LIFELINE, ORDERS
from relgate.backends.local.hosts.inside.init import KILLED


def control_folder(host: HostSpec) -> Path:
    return host.folder / "control"


def began(host: HostSpec) -> bool:
    """Whether the container got as far as the image's own command."""
    return (control_folder(host) / BEGAN).exists()


def ended_in_order(host: HostSpec) -> bool:
    return (control_folder(host) / EXIT_CODE).exists()


@contextmanager
def backend_socket(host: HostSpec) -> Iterator[socket.socket]:
    """Where the container's connections to the backend arrive."""
    with ExitStack() as stack:
        folder = os.open(control_folder(host), os.O_PATH)
        stack.callback(os.close, folder)
        # The folder's own path may be too long for a socket's.
        yield stack.enter_context(
            socket.create_server(f"/proc/self/fd/{folder}/{BACKEND}", family=socket.AF_UNIX)
        )


class Container:
    """Its lifeline is a named pipe, so it ends when this process does, and the engine then removes it."""

    def __init__(self, engine: Any, host: HostSpec, config: dict[str, Any], orders: dict[str, Any]) -> None:
        self._engine, self._host, self._config = engine, host, config
        self._control = control_folder(host)
        self._control.mkdir()
        (self._control / ORDERS).write_text(json.dumps(orders))
        os.mkfifo(self._control / LIFELINE)
        self._lifeline = (self._control / LIFELINE).open("r+b", buffering=0)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._lifeline, self._started() as self.output:
            try:
                yield
            finally:
                self.kill()
                if not self.output.closed:
                    self.output.read()
        if began(self._host) and not ended_in_order(self._host):
            with self._started() as output:  # it was killed from outside, and its files are still root's
                output.read()
            (self._control / EXIT_CODE).unlink(missing_ok=True)

    @contextmanager
    def _started(self) -> Iterator[IO[bytes]]:
        container = self._engine.create_container(**self._config)["Id"]
        try:
            with _Chunks(self._engine.attach(container, stream=True)) as output:
                self._engine.start(container)
                yield cast(IO[bytes], output)
        finally:
            remove_container(self._engine, container)

    def terminate(self) -> None:
        with suppress(ValueError):
            self._lifeline.write(b"\n")

    def kill(self) -> None:
        self._lifeline.close()

    def wait(self) -> int:
        """Its output has ended, so it has."""
        return (
            int((self._control / EXIT_CODE).read_text() or KILLED) if ended_in_order(self._host) else KILLED
        )


class _Chunks(io.RawIOBase):
    """The engine's stream of a container's output, as a file."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._rest = stream, b""

    def readinto(self, buffer: Any) -> int:
        chunk = self._rest or next(self._stream, b"")
        size = min(len(buffer), len(chunk))
        buffer[:size], self._rest = chunk[:size], chunk[size:]
        return size

    def close(self) -> None:
        with suppress(OSError):
            self._stream.close()
        super().close()
