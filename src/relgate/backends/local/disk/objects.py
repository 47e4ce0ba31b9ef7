"""S3's objects, which are streamed to and from files in the temporary folder."""

import functools
import hashlib
import io
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, Self

from moto.s3 import models
from werkzeug import Request

from relgate.backends.local.errors import USE_AWS, LocalBackendError

MAX_UNSTREAMED_BYTES = 100 << 20
_MAX_BYTES_IN_MEMORY = 16 << 10
_MAX_JOINED_BYTES = 16 << 20  # moto may join the parts of an upload up to this size by itself.
_CHUNK_BYTES = 256 << 10


class _File:
    """A file that is removed when no object has a part of it any more."""

    def __init__(self, source: IO[bytes]) -> None:
        descriptor, name = tempfile.mkstemp(prefix="object-")
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(iter(functools.partial(source.read, _CHUNK_BYTES), b""))
            self.size = file.tell()


class _Segment(NamedTuple):
    file: _File
    positions: range


@dataclass(frozen=True)
class DiskBytes:
    """Stands in for `bytes` as far as moto measures, slices and sends an object. It yields chunks."""

    segments: tuple[_Segment, ...]

    @classmethod
    def read_from(cls, source: IO[bytes]) -> Self:
        file = _File(source)
        return cls((_Segment(file, range(file.size)),))

    @classmethod
    def of(cls, value: "bytes | DiskBytes") -> "DiskBytes":
        return value if isinstance(value, DiskBytes) else cls.read_from(io.BytesIO(value))

    def __len__(self) -> int:
        return sum(len(segment.positions) for segment in self.segments)

    def __getitem__(self, wanted: slice) -> "DiskBytes":
        start, stop, _ = wanted.indices(len(self))
        kept = []
        for file, positions in self.segments:
            if part := positions[max(start, 0) : max(stop, 0)]:
                kept.append(_Segment(file, part))
            start, stop = start - len(positions), stop - len(positions)
        return DiskBytes(tuple(kept))

    def __iter__(self) -> Iterator[bytes]:
        for file, positions in self.segments:
            with file.path.open("rb", buffering=0) as opened:
                for start in positions[::_CHUNK_BYTES]:
                    yield os.pread(opened.fileno(), min(_CHUNK_BYTES, positions.stop - start), start)

    def __bytes__(self) -> bytes:
        return b"".join(self)

    def __deepcopy__(self, _: object) -> Self:
        return self


class _CurrentRequest(threading.local):
    """Each request has a thread to itself."""

    body: DiskBytes | None = None  # moto was given an empty body in place of this one.
    needs_bytes = False  # Whether moto is going to parse or hash an object.


_current = _CurrentRequest()


class _DiskKey(models.FakeKey):
    _on_disk: DiskBytes | None = None

    def __new__(cls, *_: Any, **__: Any) -> Self:
        """moto would keep each key for ever, even a copy that it makes for a listing, and so its file."""
        return object.__new__(cls)

    @property
    def value(self) -> Any:
        if self._on_disk is None:
            return super().value
        if not _current.needs_bytes:
            return self._on_disk
        if len(self._on_disk) > MAX_UNSTREAMED_BYTES:
            raise LocalBackendError(
                "The local S3 can query an object, or compute the checksum of a copy, only up to "
                f"{MAX_UNSTREAMED_BYTES >> 20} MiB. {USE_AWS}"
            )
        return bytes(self._on_disk)

    @value.setter
    def value(self, value: Any) -> None:
        value, _current.body = _current.body or value, None
        if isinstance(value, DiskBytes) or (isinstance(value, bytes) and len(value) > _MAX_BYTES_IN_MEMORY):
            self._on_disk, self.contentsize = DiskBytes.of(value), len(value)
        else:
            self._on_disk = None
            _set_value_in_memory(self, value)

    @property
    def etag(self) -> str:
        if self._etag is None and self._on_disk is not None:
            digest = hashlib.md5(usedforsecurity=False)
            for chunk in self._on_disk:
                digest.update(chunk)
            self._etag = digest.hexdigest()
        return super().etag

    def dispose(self, garbage: bool = False) -> None:
        self._on_disk = None
        super().dispose(garbage)


_set_value_in_memory = vars(models.FakeKey)["value"].fset


class _DiskMultipart(models.FakeMultipart):
    def complete(self, body: Iterable[tuple[int, str]]) -> tuple[Any, str, tuple[str, str, int] | None]:
        """Have moto check the parts without their contents, and then join those without reading them."""
        listed, parts = list(body), self.parts
        if sum(part.size for part in parts.values()) <= _MAX_JOINED_BYTES:
            _current.needs_bytes = True
            return super().complete(iter(listed))
        self.parts = {number: _without_content(part) for number, part in parts.items()}
        try:
            _, etag, _ = super().complete(iter(listed))
        finally:
            self.parts = parts
        contents = [DiskBytes.of(parts[number].value) for number, _ in listed]
        joined = DiskBytes(tuple(segment for content in contents for segment in content.segments))
        return joined, etag, self._checksum(contents)

    def _checksum(self, contents: list[DiskBytes]) -> tuple[str, str, int] | None:
        """Return the checksum of the parts' checksums. A large object gets none of its whole content."""
        builder = models.MultipartChecksumBuilder(
            self.metadata.get("x-amz-checksum-algorithm"), self.metadata.get("x-amz-checksum-type")
        )
        if builder.checksum_type != "COMPOSITE" or max(map(len, contents)) > MAX_UNSTREAMED_BYTES:
            return None
        for content in contents:
            builder.addPart(bytes(content))
        return builder.build()


def _without_content(part: models.FakeKey) -> Any:
    return SimpleNamespace(etag=part.etag, size=part.size, contentsize=part.size, value=b"")


def install() -> None:
    """Make moto's S3 in this process keep all but the smallest objects on disk."""
    vars(models).update(FakeKey=_DiskKey, FakeMultipart=_DiskMultipart)


def prepare(request: Request) -> None:
    """Stream an upload to disk before moto sees its request. Raise LocalBackendError if it is too large."""
    headers, size = request.headers, request.content_length
    _current.body = None
    _current.needs_bytes = "select" in request.args or (
        "X-Amz-Copy-Source" in headers and "X-Amz-Checksum-Algorithm" in headers
    )
    if (size or 0) <= _MAX_BYTES_IN_MEMORY and "Transfer-Encoding" not in headers:
        return
    if _is_plain_upload(request):
        _current.body = DiskBytes.read_from(request.stream)
        request.environ.pop("HTTP_TRANSFER_ENCODING", None)
        request.environ.update({"wsgi.input": io.BytesIO(), "CONTENT_LENGTH": "0"})
    elif int(headers.get("X-Amz-Decoded-Content-Length") or size or 0) > MAX_UNSTREAMED_BYTES:
        raise LocalBackendError(
            f"The local S3 takes at most {MAX_UNSTREAMED_BYTES >> 20} MiB in a form or in the encoding "
            "aws-chunked. Upload the object in parts, or with boto3."
        )


def _is_plain_upload(request: Request) -> bool:
    """Return whether the body is the content of an object or a part, and moto need not read it."""
    algorithm = request.headers.get("X-Amz-Sdk-Checksum-Algorithm")
    return (
        request.method == "PUT"
        and "/" in request.path.strip("/")
        and not request.args.keys() & {"acl", "tagging", "retention", "legal-hold"}
        and not request.headers.get("X-Amz-Content-SHA256", "").startswith("STREAMING-")
        and (not algorithm or f"X-Amz-Checksum-{algorithm}" in request.headers)
    )
