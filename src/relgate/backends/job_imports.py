"""Learning which copy of a candidate wheel a job imports, where the job runs an image and not a runtime.

The job gets a copy of its source archive with a sitecustomize.py. The training toolkit puts the unpacked
archive on PYTHONPATH, so that starts the import recorder, which writes to the job's log. A job of SDK 3 has
no such archive, so the recorder goes beside the SDK's drivers, and the request puts it on PYTHONPATH.
"""

import hashlib
import io
import re
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

import msgspec

from pytest_relgate._aws.job_source import BESIDE_DRIVERS
from pytest_relgate._process import imports
from pytest_relgate._protocol.events import Job, JobStatus, RecorderAdded, RecorderRequested
from pytest_relgate._protocol.resources import Json
from relgate.backends.client import AwsClient
from relgate.envs import import_log
from relgate.errors import GateError

_CONSTRAINTS = "relgate-constraints.txt"
_BUILD_FILES = ("setup.py", "setup.cfg", "pyproject.toml")
_OWN_SITECUSTOMIZE = "_relgate_own_sitecustomize.py"  # What the archive's own sitecustomize.py is renamed to.
# This also runs the sitecustomize that it hides: the archive's own, or else the image's.
_SITECUSTOMIZE = """\
import importlib.machinery, importlib.util, os, sys

if sys.version_info >= (3, 7):
    import {recorder}

    {recorder}.watch_job({modules!a})
_here = os.path.dirname(os.path.realpath(__file__))
_rest = [path for path in sys.path if os.path.realpath(path) != _here]
_find = importlib.machinery.PathFinder.find_spec
_hidden = _find("_relgate_own_sitecustomize", [_here]) or _find("sitecustomize", _rest)
if _hidden:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
"""
_STARTED = re.compile(rf"{imports.STARTED} (\d+\.\d+)")
_LOG_DELAY_SECONDS = 20  # For so long after a job's end, its lines may still be on their way to CloudWatch.
_MAX_PAGES = 200  # A page of a log stream has up to 1 MB.


class JobRecorder:
    """Adds the recorder for `wheels`, which maps paths to hashes, and the `pins` of their dependencies."""

    def __init__(self, client: AwsClient, wheels: dict[str, str], pins: dict[str, str], python: str) -> None:
        self._client = client
        self._wheels = wheels
        minor = ".".join(python.split(".")[:2])
        # They were resolved for this Python, and an image may have another.
        self._constraints = "".join(
            f'{name}=={version}; python_version == "{minor}"\n' for name, version in pins.items()
        )

    def add(self, request: RecorderRequested) -> RecorderAdded:
        if request.is_archive:
            source, folder = self.add_to(request.source, request.region), "/opt/ml/code"
        else:
            source, folder = request.source, BESIDE_DRIVERS
            self._add_beside(source, request.region)
        environment = {"PIP_CONSTRAINT": f"{folder}/{_CONSTRAINTS}"} if self._constraints else {}
        return RecorderAdded(request.check, source, environment)

    def add_to(self, source: str, region: str) -> str:
        """Upload a copy of the archive below its folder, where the job's role can read it. Return its URI."""
        bucket, _, key = source.removeprefix("s3://").partition("/")
        reply = self._client.call("s3", region, "GetObject", Bucket=bucket, Key=key)
        encryption = _encryption(reply)
        with tempfile.TemporaryFile() as original, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(reply["Body"], original)
            original.seek(0)
            _copy_archive(original, copy, self._files())
            copy.seek(0)
            folder, slash, name = key.rpartition("/")
            key = f"{folder}{slash}relgate-{hashlib.file_digest(copy, 'sha256').hexdigest()[:12]}/{name}"
            copy.seek(0)
            self._client.call("s3", region, "PutObject", Bucket=bucket, Key=key, Body=copy, **encryption)
        return f"s3://{bucket}/{key}"

    def _add_beside(self, script: str, region: str) -> None:
        """Upload the recorder to a folder beside the S3 URI of the script with which SDK 3 starts a job."""
        bucket, _, key = script.removeprefix("s3://").partition("/")
        encryption = _encryption(self._client.call("s3", region, "HeadObject", Bucket=bucket, Key=key))
        for name, data in self._files().items():
            target = f"{key.rpartition('/')[0]}/{PurePosixPath(BESIDE_DRIVERS).name}/{name}"
            self._client.call("s3", region, "PutObject", Bucket=bucket, Key=target, Body=data, **encryption)

    def _files(self) -> dict[str, bytes]:
        start = _SITECUSTOMIZE.format(
            recorder=imports.NAME_IN_VENV, modules=import_log.watched_modules(self._wheels)
        )
        return {
            "sitecustomize.py": start.encode(),
            f"{imports.NAME_IN_VENV}.py": import_log.RECORDER.read_bytes(),
            _CONSTRAINTS: self._constraints.encode(),
        }


def _encryption(reply: Json) -> Json:
    """Return the arguments that encrypt a new object in the same way as the one that was read."""
    return {name: reply[name] for name in ("ServerSideEncryption", "SSEKMSKeyId") if name in reply}


def _copy_archive(original: IO[bytes], copy: IO[bytes], added: dict[str, bytes]) -> None:
    with (
        tarfile.open(fileobj=original) as source,
        tarfile.open(fileobj=copy, mode="w:gz", compresslevel=1) as target,
    ):
        members = {member: str(PurePosixPath(member.name)) for member in source}
        _check_package_can_be_built(source, members)
        is_copy = _CONSTRAINTS in members.values()  # A job may be started from another job's description.
        for member, name in members.items():
            content = source.extractfile(member) if member.isfile() else None
            if name == "sitecustomize.py" and not is_copy:
                member.name = _OWN_SITECUSTOMIZE
                member.pax_headers = {}
            elif name in added:
                continue
            target.addfile(member, content)
        for name, data in added.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o644
            target.addfile(entry, io.BytesIO(data))


def _check_package_can_be_built(source: tarfile.TarFile, members: dict[tarfile.TarInfo, str]) -> None:
    """The toolkit installs a source with a setup.py, and setuptools refuses to choose between two modules."""
    settings = [source.extractfile(member) for member, name in members.items() if name in _BUILD_FILES]
    names_modules = any(re.search(rb"packages|py.modules", file.read()) for file in settings if file)
    if "setup.py" in members.values() and not names_modules:
        raise GateError("setuptools would package it too, unless setup.py names its packages or py_modules")


def read(client: AwsClient, job: Job, description: Json) -> Json:
    """Return the fields of a job that has just ended, from what the recorder wrote to its log."""
    if not job.records_imports or not job.ended or not job.resource.is_training_job:
        return {}
    may_be_late = job.status == JobStatus.COMPLETED and not job.ran and "TrainingEndTime" in description
    delay = (
        description["TrainingEndTime"].timestamp() + _LOG_DELAY_SECONDS - time.time() if may_be_late else 0
    )
    deadline = time.monotonic() + min(delay, _LOG_DELAY_SECONDS)
    while True:
        try:
            text = "\n".join(line for line in _log_of(client, job) if "relgate: " in line)
        except Exception as error:
            return {"why_unobserved": f"its log could not be read ({error})"}
        found, started = import_log.parse(text), _STARTED.search(text)
        if found or time.monotonic() >= deadline:
            break
        time.sleep(2)
    if not started:
        return {
            "why_unobserved": "its image did not put the source archive on the path of Python 3.7 or later"
        }
    return {"imports": msgspec.to_builtins(found), "python": started[1]}


def _log_of(client: AwsClient, job: Job) -> Iterator[str]:
    group = {"logGroupName": job.resource.log_group}
    for stream in client.pages(
        "logs", job.region, "DescribeLogStreams", "logStreams", **group, logStreamNamePrefix=f"{job.name}/"
    ):
        request = {**group, "logStreamName": stream["logStreamName"], "startFromHead": True}
        for _ in range(_MAX_PAGES):
            page = client.call("logs", job.region, "GetLogEvents", **request)
            yield from (event["message"] for event in page["events"])
            if page["nextForwardToken"] == request.get("nextToken"):
                break
            request["nextToken"] = page["nextForwardToken"]
