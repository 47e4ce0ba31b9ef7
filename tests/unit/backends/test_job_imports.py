"""Adding the import recorder to a job's source archive, and reading its lines from the job's log."""

import io
import json
import tarfile
from types import SimpleNamespace

import pytest

from packages import wheel
from pytest_relgate._aws import job_source
from pytest_relgate._process import imports
from pytest_relgate._protocol.events import RecorderAdded, RecorderRequested
from relgate.backends import job_imports
from relgate.errors import GateError
from unit.builders import WEST, a_job

SOURCE, COPY = "s3://bucket/code/source.tar.gz", "s3://bucket/code/copy/source.tar.gz"


class FakeS3:
    def __init__(self, **files):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for name, data in files.items():
                entry = tarfile.TarInfo(f"./{name}.py")
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        self.objects = {"code/source.tar.gz": archive.getvalue()}

    def call(self, service, region, operation, Bucket, Key, Body=None, **encryption):
        if operation == "GetObject":
            return {"Body": io.BytesIO(self.objects[Key]), "SSEKMSKeyId": "key"}
        assert encryption == {"SSEKMSKeyId": "key"}
        self.objects[Key] = Body.read()

    def files(self, uri):
        with tarfile.open(fileobj=io.BytesIO(self.objects[uri.removeprefix("s3://bucket/")])) as tar:
            return {entry.name.removeprefix("./"): tar.extractfile(entry).read() for entry in tar}


class FakeLogs:
    def __init__(self, *pages):
        self._pages = pages

    def pages(self, *arguments, **parameters):
        return [{"logStreamName": "job-1/algo-1"}]

    def call(self, service, region, operation, nextToken=0, **parameters):
        lines = self._pages[nextToken] if nextToken < len(self._pages) else []
        if isinstance(lines, Exception):
            raise lines
        token = min(nextToken + 1, len(self._pages))
        return {"events": [{"message": line} for line in lines], "nextForwardToken": token}


def test_the_copy_has_the_jobs_files_the_recorder_and_the_pins_and_the_original_stays(tmp_path):
    s3 = FakeS3(train=b"script", sitecustomize=b"own")
    recorder = job_imports.JobRecorder(s3, {str(wheel(tmp_path, "tool")): "abc"}, {"base": "1.0"}, "3.9.1")
    copy = recorder.add_to(SOURCE, WEST)
    files = s3.files(copy)
    assert copy.startswith("s3://bucket/code/relgate-") and copy.endswith("/source.tar.gz")
    assert (files["train.py"], files["_relgate_own_sitecustomize.py"]) == (b"script", b"own")
    assert files["relgate-constraints.txt"] == b'base==1.0; python_version == "3.9"\n'
    assert recorder.add(RecorderRequested("1", WEST, SOURCE)).environment == {
        "PIP_CONSTRAINT": "/opt/ml/code/relgate-constraints.txt"
    }
    assert s3.files(SOURCE) == {"train.py": b"script", "sitecustomize.py": b"own"}
    assert s3.files(recorder.add_to(copy, WEST)) == files


def test_the_recorder_stays_out_of_a_source_whose_setup_py_would_discover_it(tmp_path):
    def add_to(setup):
        s3 = FakeS3(train=b"", setup=setup)
        recorder = job_imports.JobRecorder(s3, {str(wheel(tmp_path, "tool")): "abc"}, {}, "3.9")
        return s3.files(recorder.add_to(SOURCE, WEST))

    assert "sitecustomize.py" in add_to(b"setup(name='job', py_modules=['train'])")
    with pytest.raises(GateError, match="names its packages or py_modules"):
        add_to(b"setup(name='job')")


def add_recorder(request, kind="training", **answer):
    context = SimpleNamespace(add_recorder=lambda region, source, is_archive: RecorderAdded("1", **answer))
    return job_source.add_recorder(request, a_job(kind=kind), context)


@pytest.mark.parametrize("encode", [str, json.dumps])
def test_the_request_names_the_copy_in_the_form_that_it_named_the_original(encode):
    request = {"HyperParameters": {"sagemaker_submit_directory": encode(SOURCE)}, "Environment": {"A": "own"}}
    assert add_recorder(request, source=COPY, environment={"A": "ours", "B": "ours"}).records_imports
    assert request == {
        "HyperParameters": {"sagemaker_submit_directory": encode(COPY)},
        "Environment": {"A": "own", "B": "ours"},
    }


def test_a_tuning_job_and_an_isolated_job_get_the_copy_too():
    source = {"S3Uri": SOURCE}
    definition = {
        "StaticHyperParameters": {"sagemaker_submit_directory": '"/opt/ml/input/data/code/source.tar.gz"'},
        "InputDataConfig": [{"ChannelName": "code", "DataSource": {"S3DataSource": source}}],
    }
    assert add_recorder({"TrainingJobDefinition": definition}, "tuning", source=COPY).records_imports
    assert source == {"S3Uri": COPY}


@pytest.mark.parametrize(
    ("hyperparameters", "why"),
    [
        ({}, "no source archive"),
        ({"sagemaker_submit_directory": SOURCE}, "could not be added to its source (denied)"),
    ],
)
def test_a_job_that_cannot_get_the_recorder_starts_unchanged_and_says_why(hyperparameters, why):
    request = {"HyperParameters": dict(hyperparameters)}
    job = add_recorder(request, error="denied")
    assert (job.records_imports, why in job.why_unobserved) == (False, True)
    assert request == {"HyperParameters": hyperparameters}


def read(*pages):
    return job_imports.read(FakeLogs(*pages), a_job(records_imports=True), {})


def test_imports_are_found_on_any_page_and_behind_a_launchers_prefix():
    line = f"[1,mpirank:0]<stderr>:{imports.IMPORTED} abc tool candidate /site-packages/tool.py"
    found = read([f"{imports.STARTED} 3.11"], [], ["epoch 1", line])
    assert (found["python"], len(found["imports"])) == ("3.11", 1)


@pytest.mark.parametrize(
    ("page", "why"),
    [(["epoch 1"], "did not put the source archive on the path"), (OSError("denied"), "denied")],
)
def test_a_log_without_the_recorders_lines_says_why(page, why):
    assert why in read(page)["why_unobserved"]
