"""The only way out of a host's network: connections to the backend's port are carried to the backend."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from relgate.local.settings import LOOPBACK


@contextmanager
def relayed(listener: socket.socket, port: int) -> Iterator[None]:
    acceptor = threading.Thread(target=_accept, args=(listener, port), daemon=True)
    acceptor.start()
    try:
        yield
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        acceptor.join()


def _accept(listener: socket.socket, port: int) -> None:
    with suppress(OSError):  # the listener was shut down
        while True:
            threading.Thread(target=_carry, args=(listener.accept()[0], port), daemon=True).start()


def _carry(inner: socket.socket, port: int) -> None:
    with suppress(OSError), inner, socket.create_connection((LOOPBACK, port)) as outer:
        for end in (inner, outer):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=_copy, args=(outer, inner), daemon=True)
        replies.start()
        _copy(inner, outer)
        replies.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
