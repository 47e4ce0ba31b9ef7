"""Open what a training job left behind, on S3 or under `file://`.

Whatever is absent or unreadable raises AssertionError, with a list of what was there instead.
"""

from __future__ import annotations

import json
import posixpath
import shutil
import tarfile
import tempfile
import weakref
import zlib
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import IO, Any

from pytest_relgate._aws import sdk

__all__ = ["Archive", "model_of", "open_archive", "open_prefix", "output_of"]

_MAX_NAMES_SHOWN = 40


class Archive:
    """The files of a tar archive or under a prefix, in a temporary folder that goes with this object."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._folder = Path(tempfile.mkdtemp(prefix="relgate-archive-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def __repr__(self) -> str:
        return f"<Archive {self.uri}: {_listing(self.names)}>"

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @property
    def names(self) -> list[str]:
        """The relative paths of the files, sorted. Folders are not listed."""
        return _files_under(self._folder)

    def read(self, name: str) -> bytes:
        if name not in self:
            raise AssertionError(f"{self.uri} has no file {name!r}. It holds: {_listing(self.names)}")
        return (self._folder / name).read_bytes()

    def text(self, name: str) -> str:
        """Decode a file as UTF-8, replacing bytes that are not."""
        return self.read(name).decode(errors="replace")

    def json(self, name: str) -> Any:
        text = self.text(name)
        try:
            return json.loads(text)
        except ValueError as error:
            raise AssertionError(f"{name} in {self.uri} is not JSON ({error}): {text[:200]!r}") from None

    def extract(self, folder: Path) -> Path:
        """Copy every file into `folder`, and return it. Links come out as plain files."""
        shutil.copytree(self._folder, folder, dirs_exist_ok=True)
        return folder

    def _add(self, name: str, content: IO[bytes]) -> None:
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            raise AssertionError(f"{self.uri} holds {name!r}, which would be unpacked outside its folder")
        target = self._folder / relative
        target.parent.mkdir(parents=True, exist_ok=True)
        with closing(content), target.open("wb") as copy:
            shutil.copyfileobj(content, copy)


def open_archive(uri: str, boto_session: Any = None) -> Archive:
    """Unpack the tar file at `uri`. S3 is reached through `boto_session`, or else the ambient one."""
    folder, _, name = uri.rpartition("/")
    place = _place(folder, boto_session)
    if name not in (names := place.names()):
        raise AssertionError(f"{uri} does not exist. Its folder holds: {_listing(names)}")
    archive = Archive(uri)
    # Following a link means seeking, which S3's stream cannot do.
    with tempfile.TemporaryFile() as packed, closing(place.open(name)) as source:
        shutil.copyfileobj(source, packed)
        packed.seek(0)
        _unpack(packed, archive)
    return archive


def open_prefix(uri: str, boto_session: Any = None) -> Archive:
    """Fetch every file under the folder `uri`, which must hold at least one."""
    place = _place(uri, boto_session)
    if not (names := place.names()):
        parent = _place(uri.rstrip("/").rpartition("/")[0], boto_session).names() if place.has_parent else []
        raise AssertionError(f"There is nothing under {uri}. The folder above holds: {_listing(parent)}")
    archive = Archive(uri)
    for name in names:
        archive._add(name, place.open(name))
    return archive


def model_of(estimator: Any) -> Archive:
    """Open model.tar.gz of the last job: what its hosts wrote to /opt/ml/model.

    `estimator` is an estimator of SDK 2, or a ModelTrainer or a TrainingJob of SDK 3.
    """
    adapter = sdk.adapter_of(estimator)
    return _open_artifact(adapter.model_uri(estimator), adapter.boto_session_of(estimator))


def output_of(estimator: Any) -> Archive:
    """Open output.tar.gz of the last job.

    The service packs /opt/ml/output/data. Local mode packs all of /opt/ml/output, also after a
    failure, so there the toolkit's `success` or `failure` lies beside `data/`.
    """
    adapter = sdk.adapter_of(estimator)
    folder, model = posixpath.split(adapter.model_uri(estimator).rstrip("/"))
    return _open_artifact(f"{folder}/{model.replace('model', 'output')}", adapter.boto_session_of(estimator))


def _open_artifact(uri: str, boto_session: Any) -> Archive:
    """A job that was told not to compress its artifacts leaves a folder in place of each archive."""
    return (open_archive if uri.endswith(".tar.gz") else open_prefix)(uri, boto_session)


def _unpack(packed: IO[bytes], archive: Archive) -> None:
    try:
        with tarfile.open(fileobj=packed) as tar:
            for member in tar.getmembers():
                if content := _content(tar, member, archive.uri):
                    archive._add(member.name, content)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise AssertionError(f"{archive.uri} is not a whole tar archive: {error}") from None


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo, uri: str) -> IO[bytes] | None:
    """Return a member's bytes, or None for a folder or device. Links are followed inside the tar only."""
    try:
        return tar.extractfile(member)
    except (KeyError, RecursionError):
        raise AssertionError(
            f"{uri} holds the link {member.name!r} to {member.linkname!r}, which is no file of the archive"
        ) from None


class _LocalFolder:
    has_parent = False  # The parent could be as large as the disk, so it is never listed.

    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def names(self) -> list[str]:
        return _files_under(self._path)

    def open(self, name: str) -> IO[bytes]:
        return (self._path / name).open("rb")


class _S3Folder:
    def __init__(self, path: str, boto_session: Any) -> None:
        import boto3

        self._s3 = (boto_session or boto3.Session()).client("s3")
        self._bucket, _, key = path.rstrip("/").partition("/")
        self._prefix = f"{key}/" if key else ""
        self.has_parent = bool(key)

    def names(self) -> list[str]:
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._prefix)
        try:
            keys = [item["Key"] for page in pages for item in page.get("Contents", [])]
        except self._s3.exceptions.NoSuchBucket:
            raise AssertionError(f"There is no bucket s3://{self._bucket}") from None
        return [key[len(self._prefix) :] for key in keys if not key.endswith("/")]

    def open(self, name: str) -> IO[bytes]:
        body: IO[bytes] = self._s3.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"]
        return body


def _place(uri: str, boto_session: Any) -> _LocalFolder | _S3Folder:
    scheme, _, path = uri.partition("://")
    if scheme == "file":
        return _LocalFolder(path)
    if scheme == "s3":
        return _S3Folder(path, boto_session)
    raise ValueError(f"Expected a location that starts with s3:// or file://, not {uri!r}")


def _files_under(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _listing(names: list[str]) -> str:
    shown = ", ".join(names[:_MAX_NAMES_SHOWN]) or "nothing"
    hidden = len(names) - _MAX_NAMES_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown
