"""Tests how an image's name is resolved to its digest."""

import uuid

import pytest

from relgate.backends.local.images import pin
from relgate.errors import Undecidable


@pytest.fixture
def pushed(engine, registry, shell_image):
    """Return the repository and digest of an image that only the registry has."""
    repository = f"{registry}/team/{uuid.uuid4().hex}"
    shell_image("echo pulled", name=f"{repository}:latest")
    events = engine.api.push(repository, "latest", stream=True, decode=True)
    [digest] = [event["aux"]["Digest"] for event in events if "aux" in event]
    engine.images.remove(repository)
    return repository, digest


@pytest.mark.parametrize("form", ["{0}", "{0}:latest", "{0}@{1}", "{0}:latest@{1}"])
def test_an_image_of_a_registry_is_pulled_and_has_its_digest(pushed, form):
    repository, digest = pushed
    assert pin({"": form.format(*pushed)}) == (digest, {"": f"{repository}@{digest}"})


def test_an_image_that_was_never_pushed_has_its_id(engine, shell_image):
    name = shell_image()
    digest = engine.images.get(name).id
    assert pin({"us-west-2": name}) == (digest, {"us-west-2": f"{name.removesuffix(':1')}@{digest}"})
    assert pin({"": digest})[0] == digest


@pytest.mark.parametrize("name", ["absent:1", "absent@sha256:" + "0" * 64, "Not Valid"])
def test_an_image_that_cannot_be_pulled_is_a_backend_error(engine, registry, name):
    with pytest.raises(
        Undecidable, match=f"{name} is not in the Docker engine, and cannot be pulled.*Build it"
    ):
        pin({"": f"{registry}/{name}"})


def test_all_regions_must_have_the_same_image(engine, shell_image):
    first, second = shell_image(), shell_image()
    with pytest.raises(Undecidable, match=f"different images: {first} is sha256:.*{second} is sha256:"):
        pin({"us-west-2": first, "us-east-1": second})
    engine.images.get(first).tag(second)
    digest, uris = pin({"us-west-2": first, "us-east-1": second})
    assert uris["us-east-1"] == f"{second.removesuffix(':1')}@{digest}"


def test_a_job_pulls_its_digest_again_and_never_falls_back(engine, serve, pushed, shell_image):
    repository, _ = pushed
    cloud = serve(repository)
    engine.images.remove(repository)
    shell_image("echo moved", name=repository)
    assert cloud.log(cloud.run()["TrainingJobName"]) == ["pulled"]

    lost = shell_image(name=f"{repository}-unpushed:1")
    cloud = serve(lost)
    engine.images.remove(lost)
    assert cloud.run()["FailureReason"].startswith(f"LocalBackendError: The image {cloud.uri} is not in")
