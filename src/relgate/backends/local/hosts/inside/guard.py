"""Keeps Python code away from the real /opt/ml, from writing to the runtime and from the network.

Every Python process of a plain-process host loads this, as a substitute for namespaces.
"""

from __future__ import annotations

import errno
import os
import socket
import sys
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

_READS = {"os.listdir", "os.scandir", "os.chdir"}
# The numbers tell how many of the event's arguments are paths.
_WRITES = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.truncate": 1, "os.rename": 2, "shutil.rmtree": 1}
_SENDS = {"socket.connect", "socket.sendto"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
_AUDITED = {"open", *_READS, *_WRITES, *_SENDS, *_LOOKUPS}
_STDLIB = str(Path(os.__file__).parent)


class _Guard:
    def __init__(self, error_file: str, runtime: str, host_folder: str) -> None:
        self._error_file = error_file
        self._runtime = runtime
        self._host_folder = host_folder

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Raise OSError if the audit event is one that the host must not perform."""
        if event not in _AUDITED:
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
        """Raise OSError for a path under /opt/ml, or for a write to the runtime."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        name = os.path.normpath(os.fsdecode(path))
        if f"{name}/".startswith(self._host_folder):
            return
        if f"{name}/".startswith("/opt/ml/"):
            if writing or self._called_by_script():
                with Path(self._error_file).open("a") as error_file:
                    print(f"it uses the fixed path {name}", file=error_file)
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        if writing and name.startswith(self._runtime):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), name)

    def wrap_exists(self, exists: Callable[[Any], bool]) -> Callable[[Any], bool]:
        """Wrap a function that asks whether a path exists, for which Python raises no audit event."""

        def guarded(path: Any) -> bool:
            try:
                self.check(path, writing=False)
            except FileNotFoundError:
                return False
            return exists(path)

        return guarded

    def _called_by_script(self) -> bool:
        """Return False if a library is the caller. Libraries read /opt/ml only to detect SageMaker."""
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith((__file__, _STDLIB, "<frozen")):
            frame = frame.f_back
        return "site-packages" not in frame.f_code.co_filename


def _is_loopback(host: object) -> bool:
    name = host.decode() if isinstance(host, bytes) else str(host or "")
    if name.replace(".", "").isdigit():
        return name.startswith("127.") or name == "0.0.0.0"
    return name in ("", "localhost", "::", "::1", socket.gethostname())


def _wrap_lookup(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a name lookup so that the host's name resolves to loopback."""
    return lambda host, *args, **kwargs: function("127.0.0.1" if host == name else host, *args, **kwargs)


def install(*, error_file: str, runtime: str, host_folder: str, host_name: str) -> None:
    """Install the guard in this process."""
    guard = _Guard(error_file, f"{runtime}/", f"{host_folder}/")
    sys.addaudithook(lambda event, arguments: guard.audit(event, arguments))
    for function in ("exists", "isdir", "isfile"):
        setattr(os.path, function, guard.wrap_exists(getattr(os.path, function)))
    for function in ("gethostbyname", "getaddrinfo"):
        setattr(socket, function, _wrap_lookup(host_name, getattr(socket, function)))
    if os.environ.get("MASTER_ADDR") == host_name:  # PyTorch resolves this name outside Python.
        os.environ["MASTER_ADDR"] = "127.0.0.1"
