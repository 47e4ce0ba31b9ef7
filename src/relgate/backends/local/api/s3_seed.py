"""Fills the local S3 from the folders that [local.s3] in gate.toml names."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

from moto.s3.models import s3_backends

from relgate.backends.local.disk.objects import DiskBytes
from relgate.backends.local.errors import LocalBackendError
from relgate.backends.local.settings import ACCOUNT


def load(sources: Mapping[str, str], region: str) -> None:
    """Copy each file or folder to its S3 URI. Raise LocalBackendError if one cannot be read."""
    s3 = s3_backends[ACCOUNT]["aws"]
    for uri, source in sources.items():
        bucket, _, prefix = uri.removeprefix("s3://").partition("/")
        if bucket not in s3.buckets:
            s3.create_bucket(bucket, region)
        try:
            for key, path in _objects(prefix, Path(source)):
                with path.open("rb") as file:
                    s3.put_object(bucket, key, cast(bytes, DiskBytes.read_from(file)))
        except OSError as error:
            raise LocalBackendError(
                f"{uri} cannot be filled from {error.filename}: {error.strerror}. "
                "Put the data there, or correct [local.s3] in gate.toml."
            ) from error


def _objects(prefix: str, source: Path) -> Iterator[tuple[str, Path]]:
    """Yield each key with its file. As with `aws s3 cp`, a prefix that ends in "/" keeps a file's name."""
    folder = f"{prefix.rstrip('/')}/" if prefix else ""
    if source.is_file():
        yield (folder + source.name if prefix == folder else prefix), source
        return
    for parent, _, names in os.walk(source, onerror=_raise, followlinks=True):
        for path in (Path(parent, name) for name in names):
            if path.is_file() or not path.exists():  # Reading a broken link gives the error, and a pipe none.
                yield folder + path.relative_to(source).as_posix(), path


def _raise(error: OSError) -> None:
    raise error
