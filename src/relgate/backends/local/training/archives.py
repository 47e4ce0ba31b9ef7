"""The archives that go into a job and come out of it."""

import json
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from relgate.backends.local.errors import JobFailure
from relgate.backends.local.hosts.base import OPT_ML, HostSpec
from relgate.backends.local.training.job import TrainingJob
from relgate.backends.local.training.storage import Mirror, Storage


def check_source(job: TrainingJob, host: HostSpec, storage: Storage) -> None:
    """Fail the job if its source archive leads out of its folder: the toolkit unpacks it unchecked."""
    source = job.request.get("HyperParameters", {}).get("sagemaker_submit_directory", "")
    with tempfile.TemporaryDirectory(dir=host.folder) as trial:
        try:
            source = str(json.loads(source)) if source.startswith('"') else source
            if source.startswith("s3://"):
                storage.download(source, Path(trial), "archive")
            path = host.real_path(source) if source.startswith(f"{OPT_ML}/") else Path(trial, "archive")
            with tarfile.open(path) as archive:
                archive.extractall(Path(trial, "code"), filter=_stay_inside)
        except tarfile.FilterError as error:
            raise JobFailure(f"The source archive {source} leads out of its folder: {error}") from error
        except (JobFailure, OSError, EOFError, ValueError, tarfile.TarError):
            return  # the toolkit reports a missing or broken archive in its own words


def _stay_inside(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    if member.name.startswith("/"):
        raise tarfile.AbsolutePathError(member)
    return (tarfile.tar_filter if member.issym() else tarfile.data_filter)(member, folder)


def upload_artifacts(job: TrainingJob, hosts: Sequence[HostSpec], storage: Storage, *, model: bool) -> None:
    """Merge the hosts' model and output folders onto S3. An empty folder gives no archive."""
    config = job.request["OutputDataConfig"]
    for name, folder in {"output": "output/data", **({"model": "model"} if model else {})}.items():
        uri = job.output_uri(config["S3OutputPath"], f"output/{name}")
        folders = [host.ml / folder for host in reversed(hosts)]  # so that the first host's files win
        if config.get("CompressionType") == "NONE":
            for source in folders:
                Mirror(storage, source, uri).push()
        elif members := {path.relative_to(source): path for source in folders for path in source.rglob("*")}:
            packed = hosts[0].folder / f"{name}.tar.gz"
            with tarfile.open(packed, "w:gz", compresslevel=1) as archive:
                for member, path in sorted(members.items()):
                    archive.add(path, str(member), recursive=False)
            storage.upload(packed, f"{uri}.tar.gz")
