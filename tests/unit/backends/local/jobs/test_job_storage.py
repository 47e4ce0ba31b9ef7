"""Which objects a host gets, and which of its files reach S3."""

import tarfile

import pytest

from relgate.backends.local.errors import JobFailure
from relgate.backends.local.jobs.storage import FolderSync, list_channel, upload_merged
from unit.backends.local.samples import FakeStorage


@pytest.mark.parametrize(("prefix", "paths"), [("data/", ["a", "deep/b"]), ("data/de", ["/deep/b"])])
def test_a_prefix_is_a_folder_or_the_start_of_a_name(prefix, paths):
    storage = FakeStorage({f"s3://bucket/data/{key}": b"" for key in ("a", "deep/", "deep/b")})
    objects = list_channel(storage, {"S3DataType": "S3Prefix", "S3Uri": f"s3://bucket/{prefix}"})
    assert [path for _, path in objects] == paths


def test_a_malformed_manifest_fails_the_job():
    with pytest.raises(JobFailure, match="the manifest s3://bucket/list"):
        list_channel(
            FakeStorage({"s3://bucket/list": b"[]"}),
            {"S3DataType": "ManifestFile", "S3Uri": "s3://bucket/list"},
        )


def test_a_synced_folder_follows_renames_and_skips_links(tmp_path):
    storage = FakeStorage()
    sync = FolderSync(storage, tmp_path, "s3://bucket")
    (tmp_path / "old").write_bytes(b"1")
    sync.push()
    (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "link").symlink_to("new")
    sync.push()
    assert storage.objects == {"s3://bucket/new": b"1"}


def test_the_first_hosts_file_wins(tmp_path):
    storage, folders = FakeStorage(), [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
        (folder / "model").write_text(folder.name)
    upload_merged(storage, folders, "s3://bucket/plain")
    upload_merged(storage, folders, "s3://bucket/packed", archive=tmp_path / "packed")
    assert storage.objects["s3://bucket/plain/model"] == b"first"
    with tarfile.open(tmp_path / "packed") as archive:
        assert archive.extractfile("model").read() == b"first"
