"""S3 as a job uses it. Whatever goes wrong here would go wrong on SageMaker too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from boto3.exceptions import S3UploadFailedError
from botocore.exceptions import ClientError, ParamValidationError

from relgate.backends.local.errors import JobFailure


def split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.partition("://")[2].partition("/")
    return bucket, key


def as_folder(uri: str) -> str:
    return uri.rstrip("/") + "/"


class Storage:
    def __init__(self, client: Any) -> None:
        self._client = client

    def list(self, prefix: str) -> Iterator[str]:
        """The URIs of the objects under a prefix, in order."""
        bucket, key = split(prefix)
        with _blamed("Data download failed", prefix):
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key):
                yield from (f"s3://{bucket}/{item['Key']}" for item in page.get("Contents", []))

    def read(self, uri: str) -> bytes:
        bucket, key = split(uri)
        with _blamed("Data download failed", uri):
            return bytes(self._client.get_object(Bucket=bucket, Key=key)["Body"].read())

    def download(self, uri: str, folder: Path, name: str) -> None:
        """Fetch an object to `name` in the folder, and never to a place outside it."""
        parts = [part for part in name.split("/") if part]
        if ".." in parts or "\0" in name:
            raise JobFailure(f"Data download failed: the key of {uri} leads out of its folder")
        path = folder.joinpath(*parts)
        bucket, key = split(uri)
        with _blamed("Data download failed", uri):
            if uri.endswith("/"):
                path.mkdir(parents=True, exist_ok=True)
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(self._client.get_object(Bucket=bucket, Key=key)["Body"].iter_chunks(1 << 20))

    def upload(self, path: Path, uri: str) -> None:
        bucket, key = split(uri)
        with _blamed("Artifact upload failed", uri), path.open("rb") as file:
            self._client.upload_fileobj(file, bucket, key)

    def delete(self, uri: str) -> None:
        bucket, key = split(uri)
        with _blamed("Artifact upload failed", uri):
            self._client.delete_object(Bucket=bucket, Key=key)


@contextmanager
def _blamed(what: str, uri: str) -> Iterator[None]:
    clashes = (FileExistsError, IsADirectoryError, NotADirectoryError)  # of keys such as a and a/b
    try:
        yield
    except (ClientError, ParamValidationError, S3UploadFailedError, *clashes) as error:
        raise JobFailure(f"{what}: {uri}: {error}") from error


class Mirror:
    """A folder of a host that is copied to S3 as it changes. Links are not followed."""

    def __init__(self, storage: Storage, folder: Path, uri: str) -> None:
        self._storage = storage
        self._folder = folder
        self._uri = as_folder(uri)
        self._seen: dict[str, tuple[int, int]] = {}

    def fetch(self) -> None:
        for uri in self._storage.list(self._uri):
            self._storage.download(uri, self._folder, uri.removeprefix(self._uri))
        self._seen = self._scan()

    def push(self) -> None:
        """Upload what has changed, and delete what the host has deleted."""
        now = self._scan()
        for name, stamp in now.items():
            if self._seen.get(name) != stamp:
                with suppress(FileNotFoundError):
                    self._storage.upload(self._folder / name, self._uri + name)
        for name in self._seen.keys() - now.keys():
            self._storage.delete(self._uri + name)
        self._seen = now

    def _scan(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        for parent, _, names in os.walk(self._folder):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    if path.is_file() and not path.is_symlink():
                        status = path.stat()
                        stamps[str(path.relative_to(self._folder))] = status.st_mtime_ns, status.st_size
        return stamps
