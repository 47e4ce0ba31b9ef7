"""How a runtime stands in for an image."""

from pathlib import Path

import pytest

from pytest_relgate._protocol.runtime import Runtime
from relgate.backends.local.errors import LocalBackendError
from relgate.backends.local.hosts import limitations, toolkit
from relgate.backends.local.hosts.base import ClusterSpec, HostSpec


@pytest.fixture
def cluster(tmp_path):
    def make(*, image="image", settings=(), toolkits=(), gpu=False):
        runtime = Runtime("env", str(tmp_path / "bin/python"), "3.9.18", "lock")
        for name in toolkits:
            (toolkit.site_packages(runtime, tmp_path) / f"sagemaker_{name}_container").mkdir(parents=True)
        return runtime, ClusterSpec(
            hosts=[HostSpec(name="algo-1", folder=tmp_path, environment={}, gpu=gpu)],
            image=image,
            hyperparameters=dict.fromkeys(settings, "true"),
            entrypoint=[],
            arguments=[],
            aws={"AWS_ENDPOINT_URL": ""},
            port=0,
        )

    return make


@pytest.mark.parametrize(
    ("image", "settings", "toolkits", "expected"),
    [
        ("huggingface-pytorch-training", [], ["pytorch", "tensorflow"], "pytorch"),
        ("tensorflow-training", [], ["pytorch", "tensorflow"], "tensorflow"),
        ("candidate", ["sagemaker_parameter_server_enabled"], ["pytorch", "tensorflow"], "tensorflow"),
        ("candidate", [], ["pytorch"], "pytorch"),
        ("candidate", [], ["pytorch", "tensorflow"], None),
        ("tensorflow-training", [], ["pytorch"], None),
    ],
)
def test_the_toolkit_follows_the_image_and_the_runtime(cluster, image, settings, toolkits, expected):
    runtime, spec = cluster(image=image, settings=settings, toolkits=toolkits)
    module = toolkit.environment(runtime, spec, spec.hosts[0], home=Path("/home")).get(
        "SAGEMAKER_TRAINING_MODULE"
    )
    assert module == (expected and f"sagemaker_{expected}_container.training:main")


def test_a_program_inside_the_image_cannot_run_in_a_runtime(cluster):
    with pytest.raises(LocalBackendError, match="has no entry_point"):
        toolkit.command(*cluster(), home=Path("/home"))


def test_a_jobs_variables_cannot_lead_away_from_the_backend(cluster):
    runtime, spec = cluster()
    host = spec.hosts[0]
    host.environment.update(AWS_ENDPOINT_URL="other", AWS_ENDPOINT_URL_S3="other", OMP_NUM_THREADS="4")
    variables = toolkit.environment(runtime, spec, host, home=Path("/home"))
    assert "other" not in variables.values()
    assert variables["OMP_NUM_THREADS"] == "4"


def test_pip_is_excused_only_if_it_needed_an_index():
    log = ["No matching distribution found for absent", "InstallRequirementsError"]
    assert limitations.of_runtime(log) is None
    assert "need absent from the network" in limitations.of_runtime(["Looking in indexes: x", *log])
