"""A host's view of the files: this machine's, read-only, with the host's own folders laid over them."""

import errno
import os
import struct
from pathlib import Path

from relgate.backends.local.hosts.inside import linux

_READ_ONLY, _NO_SUID, _NO_DEV, _NO_EXEC, _REMOUNT = 1, 2, 4, 8, 32
_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE = 442, -100, 0x8000


def arrange(mounts: dict[str, str], visible: list[str]) -> None:
    """Put each folder of `mounts` at its target, writable, and keep the `visible` ones where they are."""
    _mount(None, "/", None, _RECURSIVE | _PRIVATE)
    neighbours = [path for path in Path("/opt").iterdir() if str(path) not in mounts]
    links = {path: path.readlink() for path in neighbours if path.is_symlink()}
    kept = {str(path): str(path) for path in neighbours if path not in links} | {
        p: p for p in visible if p != "/"
    }
    # Opened first, because the mounts hide the sources of one another.
    sources = {target: os.open(source, os.O_PATH) for target, source in (kept | mounts).items()}
    _mount("tmpfs", "/opt", "tmpfs", 0)
    for path, destination in links.items():
        path.symlink_to(destination)
    if Path("/run/nscd").is_dir():  # it would answer for the host's names
        _mount("tmpfs", "/run/nscd", "tmpfs", 0)
    _mount("tmpfs", "/dev/shm", "tmpfs", 0)
    for target in sorted(sources):
        _bind(sources[target], Path(target))
    _protect(visible)
    for target in [*mounts, "/dev/shm"]:
        _remount(target, writable=True)
    _mount("proc", "/proc", "proc", _NO_SUID | _NO_DEV | _NO_EXEC)


def _bind(descriptor: int, target: Path) -> None:
    source = Path(f"/proc/self/fd/{descriptor}")
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    elif not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    _mount(str(source), str(target), None, _BIND | _RECURSIVE)
    os.close(descriptor)


def _protect(visible: list[str]) -> None:
    attributes = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
    try:
        linux.call("syscall", _MOUNT_SETATTR, _AT_CWD, "/", _AT_RECURSIVE, attributes, len(attributes))
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM):
            raise
        for target in ["/", *visible]:  # before Linux 5.12 it takes a call for each mount
            _remount(target, writable=False)


def _remount(target: str, *, writable: bool) -> None:
    locked = os.statvfs(target).f_flag & (_NO_SUID | _NO_DEV | _NO_EXEC)
    try:
        _mount(None, target, None, _REMOUNT | _BIND | locked | (0 if writable else _READ_ONLY))
    except PermissionError:
        if not writable:  # otherwise the source itself is read-only, as input data may well be
            raise


def _mount(source: str | None, target: str, kind: str | None, flags: int) -> None:
    linux.call("mount", source, target, kind, flags, None, about=f"mounting {target}")
