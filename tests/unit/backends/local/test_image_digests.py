"""From an image's name to its digest, with a fake engine."""

import os
import socket
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from relgate.backends.local import images
from relgate.backends.local.images import pin
from relgate.errors import Undecidable

ECR = "123456789012.dkr.ecr.{}.amazonaws.com/team"


def test_no_engine_is_a_backend_error(tmp_path, monkeypatch):
    # Connecting to a Unix socket that does not exist gives the same error as this.
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: Path(address).stat())
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    with pytest.raises(Undecidable, match=r"no engine answers at unix://.*/absent .*No such file.*Start one"):
        pin({"": "image:1"})


@pytest.fixture
def engine_images(monkeypatch):
    """Return the images of a fake engine, by name, for the test to fill."""
    records = {}
    engine = SimpleNamespace(inspect_image=records.get, containers=lambda **_: [], networks=lambda **_: [])
    monkeypatch.setattr(images, "connect", lambda: nullcontext(engine))
    return records


@pytest.mark.parametrize(
    ("name", "pushed", "uri"),
    [
        ("team:1", [], "team@sha256:id"),
        ("host:5000/team", [], "host:5000/team@sha256:id"),
        ("team:1", ["other@sha256:a"], "team@sha256:a"),
        ("team:1", ["other@sha256:a", "team@sha256:b"], "team@sha256:b"),
        ("team:1@sha256:c", ["team@sha256:b"], "team@sha256:c"),
        (ECR.format("eu-west-1"), [], ECR.format("us-west-2") + "@sha256:id"),
    ],
)
def test_a_name_is_pinned_to_its_closest_digest(engine_images, name, pushed, uri):
    engine_images[name] = {"Id": "sha256:id", "RepoDigests": pushed}
    assert pin({"us-west-2": name}) == (uri.partition("@")[2], {"us-west-2": uri})


def test_regions_with_different_images_are_refused(engine_images):
    engine_images.update(first={"Id": "sha256:1"}, second={"Id": "sha256:2"})
    with pytest.raises(Undecidable, match="first is sha256:1, second is sha256:2"):
        pin({"us-west-2": "first", "us-east-1": "second"})


def test_another_users_container_is_no_orphan(tmp_path, monkeypatch):
    def denied(path, flags):
        raise PermissionError(path)

    network = {"Id": "theirs", "Labels": {images.OWNER_LABEL: str(tmp_path / "owner")}}
    removed = []
    engine = SimpleNamespace(
        containers=lambda **_: [], networks=lambda **_: [network], remove_network=removed.append
    )
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", denied)
        images.remove_orphans(engine)
    assert removed == []
    images.remove_orphans(engine)
    assert removed == ["theirs"]
