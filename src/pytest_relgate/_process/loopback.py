"""On the local backend, a test process can reach nothing but this machine."""

from __future__ import annotations

import ipaddress
import socket
import sys
from typing import Any

_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_SENDS = ("socket.connect", "socket.sendto")


class NetworkBlocked(PermissionError):
    """A test tried to reach another machine."""


def confine() -> None:
    """Refuse every connection and name lookup of this process that leaves the machine."""
    sys.addaudithook(_audit)


def is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in ("", "localhost", socket.gethostname()) or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _LOOKUPS:
        host = arguments[0]
    elif event in _SENDS and arguments[0].family in (socket.AF_INET, socket.AF_INET6):
        host = arguments[1][0]
    else:
        return
    name = host.decode() if isinstance(host, bytes) else host or ""
    if not is_local(name):
        raise NetworkBlocked(
            f"On the local backend a test cannot reach {name}. Use local data, or run with --backend aws."
        )
