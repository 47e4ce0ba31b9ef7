"""Forwards a host's connections to the backend. This is the only way out of the host's network."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

Connect = Callable[[], socket.socket]


@contextmanager
def relay(listener: socket.socket, connect: Connect) -> Iterator[None]:
    """Forward every connection that arrives at `listener` to a new one from `connect`."""
    acceptor = threading.Thread(target=_accept, args=(listener, connect), daemon=True)
    acceptor.start()
    try:
        yield
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        acceptor.join()


def _accept(listener: socket.socket, connect: Connect) -> None:
    with suppress(OSError):  # The listener was shut down.
        while True:
            threading.Thread(target=_forward, args=(listener.accept()[0], connect), daemon=True).start()


def _forward(client: socket.socket, connect: Connect) -> None:
    """Copy data in both directions until both sides have finished."""
    with suppress(OSError), client, connect() as server:
        for end in (client, server):
            if end.family != socket.AF_UNIX:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=_copy, args=(server, client), daemon=True)
        replies.start()
        _copy(client, server)
        replies.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
