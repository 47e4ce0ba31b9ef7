"""Let two hosts take turns, by signalling over a dedicated connection."""

from __future__ import annotations

import socket

PORT = 2224


class Turns:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def hand_over(self) -> None:
        self._connection.sendall(b".")

    def wait(self) -> None:
        if not self._connection.recv(1):
            raise ConnectionError("The other host ended before it handed the turn over")
