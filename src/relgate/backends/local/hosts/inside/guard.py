"""Loaded by every Python of a plain-process host (3.8 and later), in place of what namespaces do.

It keeps Python code away from the real /opt/ml, from writing to the runtime and from the network.
"""

from __future__ import annotations

import errno
import os
import socket
import sys
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

_READS = {"os.listdir", "os.scandir", "os.chdir"}
_WRITES = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.truncate": 1, "os.rename": 2, "shutil.rmtree": 1}
_SENDS = {"socket.connect", "socket.sendto"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
_WATCHED = {"open", *_READS, *_WRITES, *_SENDS, *_LOOKUPS}
_LIBRARY = str(Path(os.__file__).parent)


class _Guard:
    def __init__(self, trouble: str, runtime: str, own: str) -> None:
        self._trouble = trouble
        self._runtime = runtime
        self._own = own

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event == "open":
            self.check(arguments[0], writing=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)))
        elif event in _READS:
            self.check(arguments[0], writing=False)
        elif event in _WRITES:
            for path in arguments[: _WRITES[event]]:
                self.check(path, writing=True)
        elif event in _LOOKUPS and not _is_loopback(arguments[0]):
            raise socket.gaierror(socket.EAI_NONAME, "Local jobs have no network")
        elif event in _SENDS and isinstance(arguments[1], tuple) and not _is_loopback(arguments[1][0]):
            raise OSError(errno.ENETUNREACH, "Local jobs have no network")

    def check(self, path: object, *, writing: bool) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        name = os.path.normpath(os.fsdecode(path))
        if f"{name}/".startswith(self._own):
            return
        if f"{name}/".startswith("/opt/ml/"):
            if writing or self._asked_by_the_script():
                with Path(self._trouble).open("a") as trouble:
                    print(f"it uses the fixed path {name}", file=trouble)
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        if writing and name.startswith(self._runtime):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), name)

    def watching(self, exists: Callable[[Any], bool]) -> Callable[[Any], bool]:
        """Wrap a function that asks whether a path exists, for which Python raises no audit event."""

        def watched(path: Any) -> bool:
            try:
                self.check(path, writing=False)
            except FileNotFoundError:
                return False
            return exists(path)

        return watched

    def _asked_by_the_script(self) -> bool:
        """Libraries look into /opt/ml only to learn whether they are on SageMaker."""
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith((__file__, _LIBRARY, "<frozen")):
            frame = frame.f_back
        return "site-packages" not in frame.f_code.co_filename


def _is_loopback(host: object) -> bool:
    name = host.decode() if isinstance(host, bytes) else str(host or "")
    if name.replace(".", "").isdigit():
        return name.startswith("127.") or name == "0.0.0.0"
    return name in ("", "localhost", "::", "::1", socket.gethostname())


def _resolving(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda host, *more, **named: function("127.0.0.1" if host == name else host, *more, **named)


def install(*, trouble: str, runtime: str, own: str, name: str) -> None:
    guard = _Guard(trouble, f"{runtime}/", f"{own}/")
    sys.addaudithook(lambda event, arguments: guard.audit(event, arguments))
    for function in ("exists", "isdir", "isfile"):
        setattr(os.path, function, guard.watching(getattr(os.path, function)))
    for function in ("gethostbyname", "getaddrinfo"):
        setattr(socket, function, _resolving(name, getattr(socket, function)))
    if os.environ.get("MASTER_ADDR") == name:  # PyTorch looks it up outside Python
        os.environ["MASTER_ADDR"] = "127.0.0.1"
