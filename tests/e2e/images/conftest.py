"""Fixtures for the Docker engine and registry that .ci/with-docker provides, and for images to run."""

import os
import uuid
from contextlib import ExitStack
from datetime import timedelta

import docker
import pytest

from e2e.images import building
from e2e.local.conftest import Cloud
from pytest_relgate._protocol.runtime import RuntimeSource
from relgate.backends.local import images
from relgate.backends.local.launch import LocalServer

NO_RUNTIME = {"light": RuntimeSource(["sh", "-c", "echo An image job asked for the runtime. >&2; exit 1"])}
TRAIN = "#!/usr/local/bin/python\nfrom sagemaker_training.cli.train import main\nmain()\n"


def new_name():
    return f"relgate-test-{uuid.uuid4().hex[:12]}:1"


@pytest.fixture(scope="session")
def registry():
    if not (os.environ.get("DOCKER_HOST") and os.environ.get("RELGATE_TEST_REGISTRY")):
        fail_or_skip = pytest.fail if os.environ.get("RELGATE_NEED_DOCKER") == "1" else pytest.skip
        fail_or_skip(
            "needs a Docker engine in DOCKER_HOST and a loopback registry in RELGATE_TEST_REGISTRY: "
            "run the tests under .ci/with-docker"
        )
    return os.environ["RELGATE_TEST_REGISTRY"]


@pytest.fixture(scope="session")
def engine(registry, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        config = tmp_path_factory.mktemp("docker-config")
        (config / "config.json").write_text('{"auths": {}}')
        patch.setenv("DOCKER_CONFIG", str(config))
        client = docker.from_env(timeout=600)
        yield client
        client.close()


@pytest.fixture(scope="session")
def shell_base(engine, tmp_path_factory):
    archive = tmp_path_factory.mktemp("image") / "files.tar"
    return building.import_image(engine, new_name(), building.shell_files(), archive)


@pytest.fixture(scope="session")
def light_image(engine, light_runtime, tmp_path_factory):
    """Build the light runtime into a training image."""
    archive = tmp_path_factory.mktemp("image") / "files.tar"
    base = building.import_image(engine, new_name(), building.runtime_files(light_runtime), archive)
    dockerfile = f"FROM {base}\nCOPY train /usr/local/bin/\nENV BUILT=light PYTHONUNBUFFERED=1"
    return building.build(engine, new_name(), dockerfile, {"train": TRAIN})


@pytest.fixture
def derive(engine):
    """Return a function that builds an image from a base and Dockerfile lines, and returns its name."""

    def make(base, *instructions, name=None, files=None):
        lines = [f"FROM {base}", f"LABEL unique={uuid.uuid4().hex}", *instructions]
        return building.build(engine, name or new_name(), "\n".join(lines), files)

    return make


@pytest.fixture
def shell_image(derive, shell_base):
    """Return a function that builds an image without Python, whose `train` is the given shell script."""

    def make(script="", *instructions, name=None):
        files = {"train": f"#!/bin/sh -e\n{script}\n"}
        return derive(shell_base, "COPY train /bin/", *instructions, name=name, files=files)

    return make


class ImageCloud(Cloud):
    """Submits jobs that ask for one image."""

    uri = ""

    def request(self, script="", *, algorithm=None, **options):
        request = super().request(script, **options)
        request["AlgorithmSpecification"] |= {"TrainingImage": self.uri, **(algorithm or {})}
        return request


@pytest.fixture
def serve(engine, tmp_path, monkeypatch):
    """Return a function that starts a backend with an image and no runtime, and returns its client."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with ExitStack() as stack:

        def start(name):
            digest, uris = images.pin({"us-west-2": name})
            backend = LocalServer(
                folder=tmp_path / "backend",
                runtimes=NO_RUNTIME,
                images={uris["us-west-2"]: digest},
                cores=2,
                grace=timedelta(seconds=5),
            )
            cloud = ImageCloud(stack.enter_context(backend).environment("light"), backend)
            cloud.uri, cloud.digest = uris["us-west-2"], digest
            return cloud

        yield start


@pytest.fixture
def leftovers(engine):
    """Return a function that lists the containers and networks of the jobs under a scratch folder."""

    def find(scratch):
        resources = [*engine.api.containers(all=True), *engine.api.networks()]
        return [
            resource
            for resource in resources
            if (resource["Labels"] or {}).get("relgate.owner", "").startswith(str(scratch))
        ]

    return find
