"""The helpers with which a suite opens a job's archives, logs and metrics."""

import gc
import io
import random
import tarfile
import tempfile
import time
from types import SimpleNamespace

import boto3
import pytest
from moto import mock_aws

from pytest_relgate.artifacts import model_of, open_archive, open_prefix, output_of
from pytest_relgate.jobs import final_metric, logs_of

LOG_GROUP = "/aws/sagemaker/TrainingJobs"


def tar_of(files, links=None):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            tar.addfile(member)
    return packed.getvalue()


def estimator_with(boto_session=None, *, job="job", description=None, **attributes):
    return SimpleNamespace(
        latest_training_job=job and SimpleNamespace(name=job),
        sagemaker_session=SimpleNamespace(
            boto_session=boto_session, describe_training_job={job: description}.__getitem__
        ),
        **attributes,
    )


@pytest.fixture
def aws(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with mock_aws():
        yield boto3.Session(region_name="us-east-1")


@pytest.fixture(params=["file", "s3"])
def store(request, tmp_path):
    """A function that stores bytes under a name and returns their URI."""
    if request.param == "s3":
        bucket = request.getfixturevalue("aws").resource("s3").create_bucket(Bucket="bucket")

    def put(name, content):
        if request.param == "s3":
            bucket.put_object(Key=name, Body=content)
            return f"s3://bucket/{name}"
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
        return f"file://{tmp_path / name}"

    return put


def test_an_archive_gives_its_files_as_bytes_text_and_json(store):
    files = {"./seen.json": b'{"loss": 0.5}', "deep/log": b"caf\xc3\xa9 \xff"}
    archive = open_archive(store("job/model.tar.gz", tar_of(files)))
    assert archive.names == ["deep/log", "seen.json"]
    assert "deep/log" in archive
    assert "deep" not in archive
    assert archive.read("deep/log") == files["deep/log"]
    assert archive.text("deep/log") == "café \ufffd"
    assert archive.json("seen.json") == {"loss": 0.5}


def test_a_missing_file_fails_with_what_was_there(store):
    archive = open_archive(store("model.tar.gz", tar_of({f"part-{n:02}": b"" for n in range(42)})))
    with pytest.raises(AssertionError, match=r"no file 'weights'. It holds: part-00, .*part-39 and 2 more$"):
        archive.read("weights")


def test_a_file_that_is_not_json_fails_with_its_start(store):
    archive = open_archive(store("model.tar.gz", tar_of({"seen.json": b"Killed"})))
    with pytest.raises(AssertionError, match=r"seen.json in .* is not JSON .*'Killed'"):
        archive.json("seen.json")


def test_a_missing_archive_fails_with_its_neighbours(store):
    uri = store("job/output.tar.gz", b"").replace("output.tar.gz", "model.tar.gz")
    with pytest.raises(AssertionError, match=r"does not exist. Its folder holds: output.tar.gz$"):
        open_archive(uri)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "not a whole tar", id="empty"),
        pytest.param(b"<Error/>", "not a whole tar", id="not a tar"),
        pytest.param(
            tar_of({"a": random.Random(0).randbytes(9000)})[:5000], "not a whole tar", id="cut short"
        ),
        pytest.param(tar_of({"../a": b""}), "outside its folder", id="parent"),
        pytest.param(tar_of({"/a": b""}), "outside its folder", id="absolute"),
        pytest.param(tar_of({}, links={"a": "../b"}), "no file of the archive", id="link out"),
        pytest.param(tar_of({}, links={"a": "b", "b": "a"}), "no file of the archive", id="link loop"),
    ],
)
def test_a_bad_archive_is_refused(tmp_path, content, message):
    (tmp_path / "model.tar.gz").write_bytes(content)
    with pytest.raises(AssertionError, match=message):
        open_archive(f"file://{tmp_path}/model.tar.gz")


def test_extraction_turns_links_into_files(store, tmp_path):
    archive = open_archive(store("model.tar.gz", tar_of({"v1/w": b"weights"}, links={"latest": "v1/w"})))
    folder = archive.extract(tmp_path / "unpacked")
    assert (folder / "v1/w").read_bytes() == (folder / "latest").read_bytes() == b"weights"
    assert not (folder / "latest").is_symlink()


def test_an_archive_takes_its_temporary_files_with_it(store, tmp_path_factory, monkeypatch):
    uri = store("model.tar.gz", tar_of({"a": b""}))
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    archive = open_archive(uri)
    assert list(scratch.iterdir())
    del archive
    gc.collect()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("ending", ["", "/"])
def test_a_prefix_is_a_folder_not_the_start_of_a_name(store, ending):
    store("job/debug-old/index", b"stale")
    store("job/debug/events/0", b"tensor")
    files = open_prefix(store("job/debug/index", b"fresh").removesuffix("/index") + ending)
    assert files.names == ["events/0", "index"]
    assert files.read("index") == b"fresh"


def test_an_empty_prefix_fails_with_what_is_beside_it(aws):
    bucket = aws.resource("s3").create_bucket(Bucket="bucket")
    bucket.put_object(Key="job/debug/", Body=b"")
    bucket.put_object(Key="job/output/model.tar.gz", Body=b"")
    with pytest.raises(AssertionError, match=r"nothing under s3://bucket/job/debug.*output/model.tar.gz$"):
        open_prefix("s3://bucket/job/debug", aws)


def test_a_missing_bucket_is_named(aws):
    with pytest.raises(AssertionError, match="no bucket s3://absent"):
        open_archive("s3://absent/model.tar.gz", aws)


def test_a_bare_path_is_a_mistake_of_the_caller(tmp_path):
    with pytest.raises(ValueError, match="s3:// or file://"):
        open_prefix(str(tmp_path))


def test_an_estimators_archives_lie_side_by_side(store):
    store("job/output/output.tar.gz", tar_of({"report": b""}))
    estimator = estimator_with(model_data=store("job/output/model.tar.gz", tar_of({"weights": b""})))
    assert model_of(estimator).names == ["weights"]
    assert output_of(estimator).names == ["report"]


def test_a_job_that_does_not_compress_leaves_folders_side_by_side(store):
    store("job/output/output/report", b"")
    folder = store("job/output/model/weights", b"")[: -len("weights")]
    estimator = estimator_with(model_data={"S3DataSource": {"S3Uri": folder}})
    assert model_of(estimator).names == ["weights"]
    assert output_of(estimator).names == ["report"]


def test_a_failed_local_mode_job_still_has_its_output(tmp_path):
    (tmp_path / "output.tar.gz").write_bytes(tar_of({"failure": b"no GPU"}))
    estimator = estimator_with(job=None, output_path=f"file://{tmp_path}")
    assert output_of(estimator).text("failure") == "no GPU"


def test_logs_come_by_host_and_only_from_this_job(aws):
    logs = aws.client("logs")
    logs.create_log_group(logGroupName=LOG_GROUP)
    streams = {
        "job/algo-1-20": "again",
        "job/algo-1-10": "first",
        "job/algo-2-10": "other",
        "job2/algo-1-10": "no",
    }
    for stream, line in streams.items():
        logs.create_log_stream(logGroupName=LOG_GROUP, logStreamName=stream)
        events = [{"timestamp": int(time.time() * 1000), "message": line}]
        logs.put_log_events(logGroupName=LOG_GROUP, logStreamName=stream, logEvents=events)
    assert logs_of(estimator_with(aws)) == {"algo-1": "first\nagain\n", "algo-2": "other\n"}


def test_a_job_without_a_log_fails(aws):
    with pytest.raises(AssertionError, match="The job job has no log"):
        logs_of(estimator_with(aws))


def test_a_final_metric_is_read_by_name():
    estimator = estimator_with(description={"FinalMetricDataList": [{"MetricName": "loss", "Value": 0.25}]})
    assert final_metric(estimator, "loss") == 0.25
    with pytest.raises(AssertionError, match=r"no metric 'accuracy'. It gave: loss$"):
        final_metric(estimator, "accuracy")


def test_an_estimator_that_never_ran_has_no_metrics():
    with pytest.raises(AssertionError, match="started no job"):
        final_metric(estimator_with(job=None), "loss")
