"""Splits a transform job's input into records, and joins those into the payloads of requests."""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

_RECORD_IO_MAGIC = 0xCED7230A
_RECORD_IO_LENGTH_MASK = (1 << 29) - 1  # The bits above it are flags.


class BadInput(Exception):
    """A file cannot be split as the job asks."""


class Record(NamedTuple):
    stored: bytes  # This is the record as the file has it, with its header and padding.
    content: slice = slice(None)


def payloads(file: IO[bytes], split_type: str, *, multi_record: bool, max_bytes: int) -> Iterator[bytes]:
    """Yield the body of each request. A single record is sent without its header and padding."""
    records = _SPLITTERS[split_type](file, max_bytes)
    if multi_record:
        return _batches(records, max_bytes)
    return (record.stored[record.content] for record in records)


def _batches(records: Iterable[Record], max_bytes: int) -> Iterator[bytes]:
    batch = bytearray()
    for record in records:
        if len(batch) + len(record.stored) > max_bytes:
            yield bytes(batch)
            batch.clear()
        batch += record.stored
    if batch:
        yield bytes(batch)


def _whole_file(file: IO[bytes], max_bytes: int) -> Iterator[Record]:
    content = file.read(max_bytes + 1)
    _check_size(len(content), max_bytes)
    if content:
        yield Record(content)


def _lines(file: IO[bytes], max_bytes: int) -> Iterator[Record]:
    while line := file.readline(max_bytes + 1):
        _check_size(len(line), max_bytes)
        yield Record(line)


def _record_io(file: IO[bytes], max_bytes: int) -> Iterator[Record]:
    """Each record has a magic number, a length and the content, which is padded to a multiple of 4 bytes."""
    while header := file.read(8):
        magic, flags_and_length = struct.unpack("<II", _complete(header, 8))
        if magic != _RECORD_IO_MAGIC:
            raise BadInput("it is not in the RecordIO format")
        length = flags_and_length & _RECORD_IO_LENGTH_MASK
        yield _read_rest(file, header, length, trailer=-length % 4, max_bytes=max_bytes)


def _tf_records(file: IO[bytes], max_bytes: int) -> Iterator[Record]:
    """Each record has a length and the content, and each of those is followed by a checksum of 4 bytes."""
    while header := file.read(12):
        length, _ = struct.unpack("<QI", _complete(header, 12))
        yield _read_rest(file, header, length, trailer=4, max_bytes=max_bytes)


def _read_rest(file: IO[bytes], header: bytes, length: int, *, trailer: int, max_bytes: int) -> Record:
    _check_size(len(header) + length + trailer, max_bytes)
    rest = _complete(file.read(length + trailer), length + trailer)
    return Record(header + rest, slice(len(header), len(header) + length))


def _complete(data: bytes, length: int) -> bytes:
    if len(data) < length:
        raise BadInput("it ends in the middle of a record")
    return data


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise BadInput(f"Too much data for max payload size: a record has more than {max_bytes:,} bytes")


_SPLITTERS: dict[str, Callable[[IO[bytes], int], Iterator[Record]]] = {
    "None": _whole_file,
    "Line": _lines,
    "RecordIO": _record_io,
    "TFRecord": _tf_records,
}
