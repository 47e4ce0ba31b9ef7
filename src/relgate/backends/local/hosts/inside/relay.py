"""The only way out of a host's network: connections to the backend's port are carried to the backend."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

Connect = Callable[[], socket.socket]


@contextmanager
def relayed(listener: socket.socket, connect: Connect) -> Iterator[None]:
    acceptor = threading.Thread(target=_accept, args=(listener, connect), daemon=True)
    acceptor.start()
    try:
        yield
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        acceptor.join()


def _accept(listener: socket.socket, connect: Connect) -> None:
    with suppress(OSError):  # the listener was shut down
        while True:
            threading.Thread(target=_carry, args=(listener.accept()[0], connect), daemon=True).start()


def _carry(inner: socket.socket, connect: Connect) -> None:
    with suppress(OSError), inner, connect() as outer:
        for end in (inner, outer):
            if end.family != socket.AF_UNIX:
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
