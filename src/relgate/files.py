"""Reading files as people save them, writing files atomically, and locking them."""

import contextlib
import fcntl
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from relgate.errors import GateError, Undecidable, remedy_for


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, with plain line ends."""
    try:
        return decode(path.read_bytes(), shown(path))
    except OSError as error:
        raise GateError(f"{shown(path)} cannot be read: {error.strerror}.") from error


def decode(data: bytes, place: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GateError(
            f"{place}, line {line}: "
            f"the byte 0x{data[error.start]:02X} is not {error.encoding.upper()}, "
            "so the file has some other encoding. Save it as UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is written in full."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def link(path: Path, target: str) -> None:
    """Make `path` a symbolic link, in one step even if it is one already."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.symlink_to(target)
        draft.replace(path)
    except OSError as error:
        raise unwritable(path, error) from error


def append_line(path: Path, line: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        print(line, file=file)


@contextlib.contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[BinaryIO]:
    """Hold a lock on the file. It comes free when this process ends, in whatever way."""
    with path.open("ab") as file:
        fcntl.flock(file, mode)
        yield file


def unwritable(path: Path, error: OSError) -> Undecidable:
    """Return the error to raise when the path could not be written."""
    return Undecidable(f"{shown(path)} cannot be written: {error.strerror}. {remedy_for(error)}")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def shown(path: Path) -> str:
    """Return the path as the user would type it from here."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 - Links stay as they were typed.
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)
