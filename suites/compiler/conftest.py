import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from sagemaker.utils import unique_name_from_base
from suites.compiler import reviews
from suites.compiler.cases import WORKLOADS

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def hub_model(gate_value):
    return gate_value("hub_model", "")


@pytest.fixture(scope="session")
def is_on_sagemaker(sagemaker_session):
    """Return whether jobs get AWS's GPUs and images. With `--backend aws`, `relgate serve` gives neither."""
    return urlsplit(sagemaker_session.sagemaker_client.meta.endpoint_url).hostname != "127.0.0.1"


@pytest.fixture(scope="session")
def schedule(hub_model):
    """Return a function that gives a case's hyperparameters."""

    def hyperparameters_for(case):
        if case.model == "resnet":
            return {"steps": 50, "batch-size": 32, "learning-rate": 0.005}
        if hub_model:
            return {"steps": 30, "batch-size": 8, "learning-rate": 5e-5}
        return {"steps": 80, "batch-size": 32, "learning-rate": 0.003}

    return hyperparameters_for


@pytest.fixture
def make_estimator(request, sagemaker_session, role, gpu_instance_type, gate_value, shared_code, schedule):
    """Return a function that makes a case's estimator. Keyword arguments override the estimator's options.

    These estimators refuse an `image_uri`, so the plugin puts a candidate image directly into the
    request.
    """

    def make(case, *, enabled=True, hosts=1, **overrides):
        modules = [*(WORKLOADS / "common").glob("*.py"), *case.modules]
        options = {
            case.version_option: gate_value(case.version_value),
            "compiler_config": case.config(enabled=enabled),
            "distribution": {"pytorchxla": {"enabled": True}} if hosts > 1 else None,
            "git_config": request.getfixturevalue("git_config") if case.model == "resnet" else None,
            "dependencies": [*shared_code, *map(str, modules)],
            "hyperparameters": schedule(case),
            "instance_count": hosts,
            "instance_type": gpu_instance_type,
            "role": role,
            "sagemaker_session": sagemaker_session,
            "debugger_hook_config": False,
            "disable_profiler": True,
            "max_run": 40 * 60,
        }
        return case.estimator(**{**options, **case.options, **overrides})

    return make


@pytest.fixture(scope="session")
def classifier_channels(sagemaker_session, hub_model, tmp_path_factory):
    """Return a function that uploads the sentences and a framework's model.

    That function returns the channels and the model's vocabulary.
    """

    def stage(framework):
        folders = {name: tmp_path_factory.mktemp(name) for name in ("training", "model")}
        reviews.write_sentences(folders["training"])
        if hub_model:
            command = [sys.executable, HERE / "hub.py", "--", hub_model, framework, folders["model"]]
            download = subprocess.run(command, capture_output=True, text=True, check=False)
            if download.returncode:
                pytest.fail(download.stderr, pytrace=False)
        else:
            reviews.write_tiny_model(folders["model"])
        prefix = unique_name_from_base("relgate-classifier")
        uris = {
            name: sagemaker_session.upload_data(str(path), key_prefix=f"{prefix}/{name}")
            for name, path in folders.items()
        }
        return uris, (folders["model"] / "vocab.txt").read_text(encoding="utf-8").split("\n")

    return stage


@pytest.fixture
def tfrecords(sagemaker_session, boto_session, gate_value):
    """Copy the records within S3 to the region's default bucket, and return their S3 prefix."""
    bucket, prefix = sagemaker_session.default_bucket(), unique_name_from_base("relgate-tfrecords")
    source = gate_value("source_bucket", "") or bucket
    s3 = boto_session.client("s3")
    for path in (HERE / "tfrecords").iterdir():
        original = {"Bucket": source, "Key": f"{prefix}-source/{path.name}"}
        s3.put_object(Body=path.read_bytes(), **original)
        s3.copy_object(CopySource=original, Bucket=bucket, Key=f"{prefix}/{path.name}")
    return f"s3://{bucket}/{prefix}/"


@pytest.fixture
def git_config(tmp_path, monkeypatch):
    """Create a git repository for the estimator to clone, and return its `git_config`.

    Only the requested commit has the script. That commit is on a side branch, and is not the branch's
    latest.
    """
    url, repository = "https://git.invalid/models.git", tmp_path / "models"
    settings = {f"url.{repository}.insteadOf": url, "user.name": "relgate", "user.email": "relgate@invalid"}
    monkeypatch.setenv("GIT_CONFIG_COUNT", str(len(settings)))
    for index, (key, value) in enumerate(settings.items()):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{index}", key)
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{index}", value)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    # The SDK never removes its clone, so the clone goes under tmp_path.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=repository, text=True).strip()

    (repository / "vision").mkdir(parents=True)
    git("init", "--initial-branch=main")
    git("commit", "--allow-empty", "--message=Start")
    git("switch", "--create", "resnet")
    shutil.copy(WORKLOADS / "tensorflow" / "resnet.py", repository / "vision")
    git("add", "vision")
    git("commit", "--message=Add the script")
    commit = git("rev-parse", "HEAD")
    git("rm", "-r", "vision")
    git("commit", "--message=Remove the script")
    git("switch", "main")
    return {"repo": url, "branch": "resnet", "commit": commit}
