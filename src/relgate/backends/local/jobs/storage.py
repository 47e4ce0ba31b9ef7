"""Moves a job's files between S3 and its hosts. What fails here would fail on SageMaker too."""

import json
import os
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from botocore.exceptions import ClientError, ParamValidationError

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.resources import Json
from relgate.backends.local.errors import JobFailure, LocalBackendError, no_such_bucket
from relgate.backends.local.hosts.base import OPT_ML, HostSpec

_DOWNLOAD_FAILED, _UPLOAD_FAILED = "Data download failed", "Artifact upload failed"


class S3Storage:
    """An S3 client that takes URIs, and raises JobFailure with SageMaker's wording."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def list(self, prefix: str) -> Iterator[str]:
        """Yield the URIs of the objects under a prefix, in order."""
        with _s3_call(prefix, _DOWNLOAD_FAILED) as (bucket, key):
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key):
                yield from (f"s3://{bucket}/{item['Key']}" for item in page.get("Contents", []))

    def open(self, uri: str) -> closing[IO[bytes]]:
        with _s3_call(uri, _DOWNLOAD_FAILED) as (bucket, key):
            return closing(self._client.get_object(Bucket=bucket, Key=key)["Body"])

    def download(self, uri: str, folder: Path, name: str) -> None:
        """Download an object to `name` in the folder, and never to a place outside it."""
        parts = [part for part in name.split("/") if part]
        if ".." in parts or "\0" in name:
            raise JobFailure(f"{_DOWNLOAD_FAILED}: the key of {uri} leads out of its folder")
        path = folder.joinpath(*parts)
        with _s3_call(uri, _DOWNLOAD_FAILED) as (bucket, key):
            if uri.endswith("/"):
                path.mkdir(parents=True, exist_ok=True)
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(self._client.get_object(Bucket=bucket, Key=key)["Body"].iter_chunks(1 << 20))

    def upload(self, path: Path, uri: str) -> None:
        with _s3_call(uri, _UPLOAD_FAILED) as (bucket, key), path.open("rb") as file:
            self._client.put_object(Bucket=bucket, Key=key, Body=file)  # This streams the file.

    def delete(self, uri: str) -> None:
        with _s3_call(uri, _UPLOAD_FAILED) as (bucket, key):
            self._client.delete_object(Bucket=bucket, Key=key)


@contextmanager
def _s3_call(uri: str, message: str) -> Iterator[tuple[str, str]]:
    """Yield the URI's bucket and key, and turn the errors of a transfer into JobFailure."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    key_clashes = (FileExistsError, IsADirectoryError, NotADirectoryError)  # The keys a and a/b cause these.
    try:
        yield bucket, key
    except (ClientError, ParamValidationError, *key_clashes) as error:
        if infra_errors.error_code(error) == "NoSuchBucket":
            raise LocalBackendError(no_such_bucket(bucket)) from error
        raise JobFailure(f"{message}: {uri}: {error}") from error


class FolderSync:
    """Keeps an S3 prefix up to date with a folder of a host. Symbolic links are not followed."""

    def __init__(self, storage: S3Storage, folder: Path, uri: str, *, deletes: bool = True) -> None:
        self._deletes = deletes
        self._storage = storage
        self._folder = folder
        self._prefix = uri.rstrip("/") + "/"
        self._synced: dict[str, tuple[int, int]] = {}

    def pull(self) -> None:
        """Download everything under the prefix."""
        for uri in self._storage.list(self._prefix):
            self._storage.download(uri, self._folder, uri.removeprefix(self._prefix))
        self._synced = self._scan()

    def push(self) -> None:
        """Upload what has changed, and with `deletes` also delete what the host has deleted."""
        current = self._scan()
        for name, version in current.items():
            if self._synced.get(name) != version:
                with suppress(FileNotFoundError):
                    self._storage.upload(self._folder / name, self._prefix + name)
        for name in self._synced.keys() - current.keys() if self._deletes else ():
            self._storage.delete(self._prefix + name)
        self._synced = current

    def _scan(self) -> dict[str, tuple[int, int]]:
        """Return the modification time and size of every file, by its relative path."""
        versions = {}
        for parent, _, names in os.walk(self._folder):
            for name in names:
                path = Path(parent, name)
                with suppress(FileNotFoundError):
                    if path.is_file() and not path.is_symlink():
                        status = path.stat()
                        versions[str(path.relative_to(self._folder))] = status.st_mtime_ns, status.st_size
        return versions


def list_channel(storage: S3Storage, source: Json) -> list[tuple[str, str]]:
    """Return the URI of every object in an S3DataSource, with its path in the channel's folder."""
    location = source["S3Uri"]
    if source["S3DataType"] == "ManifestFile":
        try:
            with storage.open(location) as manifest:
                header, *names = json.load(manifest)
            return [(header["prefix"] + name, name) for name in names]
        except (ValueError, KeyError, TypeError) as error:
            raise JobFailure(
                f"{_DOWNLOAD_FAILED}: the manifest {location} does not have the form "
                '[{"prefix": "s3://bucket/path/"}, "key", ...]'
            ) from error
    # The prefix may name a folder, or only the start of names in its parent.
    folder, parent = location.rstrip("/") + "/", location.rpartition("/")[0]
    files = [uri for uri in storage.list(location) if not uri.endswith("/")]
    return [(uri, uri.removeprefix(folder if uri.startswith(folder) else parent)) for uri in files]


def download_shares(
    storage: S3Storage, source: Json, folders: Sequence[Path], check_not_cancelled: Callable[[], None]
) -> None:
    """Give each host's folder all objects of an S3DataSource, or its share if they are sharded."""
    objects = list_channel(storage, source)
    sharded = source.get("S3DataDistributionType") == "ShardedByS3Key"
    for number, folder in enumerate(folders):
        folder.mkdir(parents=True, exist_ok=True)
        for uri, name in objects[number :: len(folders)] if sharded else objects:
            check_not_cancelled()
            storage.download(uri, folder, name)


def unpack_model(storage: S3Storage, uri: str, folder: Path, check_not_cancelled: Callable[[], None]) -> None:
    """Unpack a model.tar.gz while it is being downloaded."""

    def checked(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        check_not_cancelled()
        return _reject_escapes(member, destination)

    try:
        with storage.open(uri) as body, tarfile.open(fileobj=body, mode="r|gz", bufsize=1 << 16) as archive:
            archive.extractall(folder, filter=checked)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise JobFailure(
            f"Failed to extract model data archive from URL {uri}. "
            f"Please ensure that the object located at the URL is a valid tar.gz archive: {error}"
        ) from error


def upload_merged(
    storage: S3Storage, folders: Sequence[Path], uri: str, *, archive: Path | None = None
) -> None:
    """Upload several hosts' folders as one. Where they have the same file, the first folder's wins.

    If `archive` is given, they are packed into that file first. Empty folders give no archive.
    """
    if archive is None:
        for folder in reversed(folders):
            FolderSync(storage, folder, uri).push()
        return
    members: dict[Path, Path] = {}
    for folder in reversed(folders):
        members |= {path.relative_to(folder): path for path in folder.rglob("*")}
    if members:
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            for name, path in sorted(members.items()):
                tar.add(path, str(name), recursive=False)
        storage.upload(archive, uri)


def check_source_archive(storage: S3Storage, source: str, host: HostSpec) -> None:
    """Fail the job if its source archive leads out of its folder, since the toolkit unpacks it unchecked."""
    with tempfile.TemporaryDirectory(dir=host.folder) as folder:
        try:
            source = str(json.loads(source)) if source.startswith('"') else source
            if source.startswith("s3://"):
                storage.download(source, Path(folder), "archive")
            path = host.real_path(source) if source.startswith(f"{OPT_ML}/") else Path(folder, "archive")
            with tarfile.open(path) as archive:
                archive.extractall(Path(folder, "code"), filter=_reject_escapes)
        except tarfile.FilterError as error:
            raise JobFailure(f"The source archive {source} leads out of its folder: {error}") from error
        except (JobFailure, OSError, EOFError, ValueError, tarfile.TarError):
            return  # The toolkit reports a missing or broken archive itself.


def _reject_escapes(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    if member.name.startswith("/"):
        raise tarfile.AbsolutePathError(member)
    return (tarfile.tar_filter if member.issym() else tarfile.data_filter)(member, folder)
