"""The Linux system calls that isolate a host and that Python 3.11 lacks: namespaces, mounts and Landlock."""

import ctypes
import errno
import os
import struct
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC = 0x20000, 0x4000000, 0x8000000
CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET = 0x10000000, 0x20000000, 0x40000000
PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 36, 38
_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_REMOUNT = 1, 2, 4, 8, 32
_MS_BIND, _MS_REC, _MS_PRIVATE = 1 << 12, 1 << 14, 1 << 18
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_SYS_LANDLOCK_CREATE_RULESET, _SYS_LANDLOCK_ADD_RULE, _SYS_LANDLOCK_RESTRICT_SELF = 444, 445, 446
_LANDLOCK_CREATE_RULESET_VERSION, _LANDLOCK_RULE_PATH_BENEATH = 1, 1
# These are the rights to write to files, and to create, remove and move anything.
_LANDLOCK_WRITE_ACCESS = 0b11_1111_1111_0010

_LIBC = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | str | bytes | None, about: str = "") -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    converted = [
        ctypes.c_long(value) if isinstance(value, int) else value and os.fsencode(value)
        for value in arguments
    ]
    result: int = getattr(_LIBC, function)(*converted)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{about or function}: {os.strerror(number)}")
    return result


def enter_new_root(root: str, *, visible: list[str], hidden: list[str], mounts: dict[str, str]) -> None:
    """Change to a root folder that has nothing of this machine but the `visible` paths, read-only.

    `hidden` folders are empty even inside a visible one. Each source in `mounts` is writable at its target.
    """
    _mount(None, "/", None, _MS_REC | _MS_PRIVATE)
    # On most systems /bin and /lib are links into /usr, and relative links in them rely on that.
    links = {
        path: path.readlink() for path in map(Path, visible) if len(path.parts) == 2 and path.is_symlink()
    }
    binds = {path: path for path in visible if Path(path) not in links} | mounts
    # The sources are opened first, since they are out of reach afterwards.
    descriptors = {target: os.open(source, os.O_PATH) for target, source in binds.items()}

    _mount("tmpfs", root, "tmpfs", 0)
    Path(root, "proc").mkdir()
    _mount("proc", f"{root}/proc", "proc", _MS_NOSUID | _MS_NODEV | _MS_NOEXEC)
    os.chroot(root)
    for path, destination in links.items():
        path.symlink_to(destination)
    for target in sorted({*binds, *hidden, "/dev/shm"}, key=Path):  # A folder comes before its contents.
        if target in binds:
            _bind(descriptors[target], Path(target))
        elif Path(target).is_dir():
            _mount("tmpfs", target, "tmpfs", 0)

    _make_read_only([path for path in binds if path not in mounts])
    for target in [*mounts, "/dev/shm", "/proc"]:
        _remount(target, writable=True)


def _bind(descriptor: int, target: Path) -> None:
    """Mount an open file or folder at the target, which is created if it is missing."""
    source = Path(f"/proc/self/fd/{descriptor}")
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    elif not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    _mount(str(source), str(target), None, _MS_BIND | _MS_REC)
    os.close(descriptor)


def _make_read_only(visible: list[str]) -> None:
    attributes = struct.pack("4Q", _MS_RDONLY, 0, 0, 0)
    try:
        call("syscall", _SYS_MOUNT_SETATTR, _AT_FDCWD, "/", _AT_RECURSIVE, attributes, len(attributes))
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM):
            raise
        for target in ["/", *visible]:  # Before Linux 5.12, each mount takes a separate call.
            _remount(target, writable=False)


def _remount(target: str, *, writable: bool) -> None:
    locked_flags = os.statvfs(target).f_flag & (_MS_NOSUID | _MS_NODEV | _MS_NOEXEC)
    try:
        _mount(None, target, None, _MS_REMOUNT | _MS_BIND | locked_flags | (0 if writable else _MS_RDONLY))
    except PermissionError:
        # A mount cannot become writable if its source is read-only, which input data may well be.
        if not writable:
            raise


def _mount(source: str | None, target: str, file_system: str | None, flags: int) -> None:
    call("mount", source, target, file_system, flags, None, about=f"mounting {target}")


def allow_writes_only_under(folders: list[str]) -> None:
    """Restrict this process and its children with Landlock. Do nothing before Linux 5.19."""
    try:
        version = call("syscall", _SYS_LANDLOCK_CREATE_RULESET, None, 0, _LANDLOCK_CREATE_RULESET_VERSION)
    except OSError:
        return
    if version < 2:  # Version 1 forbids moving a file from one folder to another.
        return
    ruleset = call("syscall", _SYS_LANDLOCK_CREATE_RULESET, struct.pack("Q", _LANDLOCK_WRITE_ACCESS), 8, 0)
    for folder in folders:
        if Path(folder).is_dir():
            rule = struct.pack("=Qi", _LANDLOCK_WRITE_ACCESS, os.open(folder, os.O_PATH))
            call("syscall", _SYS_LANDLOCK_ADD_RULE, ruleset, _LANDLOCK_RULE_PATH_BENEATH, rule, 0)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("syscall", _SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0)
