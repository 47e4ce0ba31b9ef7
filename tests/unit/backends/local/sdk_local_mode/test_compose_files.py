"""Reading the compose file that the SDK's local mode writes."""

import json
from types import SimpleNamespace

import pytest

from pytest_relgate._protocol import variables
from relgate.backends.local.errors import LocalBackendError
from relgate.backends.local.sdk_local_mode import compose_file


@pytest.fixture
def read(tmp_path, monkeypatch):
    """`read(**changes)` reads a compose file whose one service has those changes."""
    monkeypatch.delenv(variables.IMAGE, raising=False)
    (tmp_path / "hyperparameters.json").write_text('{"epochs": "3"}')
    service = {
        "image": "image",
        "environment": ["TRAINING_JOB_NAME=job"],
        "volumes": [f"{tmp_path}:/opt/ml/input/config", f"{tmp_path}/model:/opt/ml/model:z"],
    }

    def read(**changes):
        (tmp_path / "compose.yaml").write_text(json.dumps({"services": {"algo-1": service | changes}}))
        settings = SimpleNamespace(serve_commands={}, files={}, aws_variables=lambda env: {}, port=0)
        return compose_file.read(tmp_path / "compose.yaml", tmp_path / "scratch", settings, "light").cluster

    return read


def test_a_service_becomes_a_host(read, tmp_path):
    cluster = read(deploy={})
    [host] = cluster.hosts
    assert (cluster.image, cluster.hyperparameters) == ("image", {"epochs": "3"})
    assert (host.name, host.gpu) == ("algo-1", True)
    assert host.real_path("/opt/ml/model").samefile(tmp_path / "model")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"privileged": True}, "does not support the setting privileged"),
        ({"ports": []}, "runs only what the SDK"),
        ({"environment": []}, "runs only what the SDK"),
        ({"volumes": None}, "cannot read"),
    ],
)
def test_what_local_mode_would_not_write_is_refused(read, changes, words):
    with pytest.raises(LocalBackendError, match=words):
        read(**changes)
