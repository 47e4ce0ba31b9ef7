"""Forwards connections from a host to the backend, and to a host's server. No others leave or reach it."""

import functools
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

Connect = Callable[[], socket.socket]

SERVER_PORT = 8080  # SageMaker calls a model's server on this port.
SERVER_SOCKET = "server"  # A host that serves has this socket in its control folder.


@contextmanager
def socket_address(folder: str | os.PathLike[str], name: str) -> Iterator[str]:
    """Yield an address for a Unix socket in the folder, whose real path may be too long for one."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def listen_in(folder: str | os.PathLike[str], name: str) -> socket.socket:
    """Listen on a Unix socket that is open to everyone who may enter the folder."""
    with socket_address(folder, name) as address:
        listener = socket.create_server(address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
        os.chmod(address, 0o666)  # noqa: PTH101
    return listener


def connect_in(folder: str | os.PathLike[str], name: str) -> socket.socket:
    with socket_address(folder, name) as address:
        return _connect(socket.AF_UNIX, address)


def _connect(family: socket.AddressFamily, address: str | tuple[str, int]) -> socket.socket:
    """`socket.create_connection` imports a codec, which it cannot do from inside a host's root folder."""
    connection = socket.socket(family)
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def relay_to_server(listener: socket.socket, address: str) -> None:
    """Forward connections to the host's address. As on SageMaker, a server on loopback is out of reach."""
    connect = functools.partial(_connect, socket.AF_INET, (address, SERVER_PORT))
    threading.Thread(target=_accept, args=(listener, connect), daemon=True).start()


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
