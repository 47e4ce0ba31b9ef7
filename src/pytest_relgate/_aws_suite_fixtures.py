"""The fixtures that AWS's own test suites ask for by name, so that those suites run unedited."""

from __future__ import annotations

from typing import Any, Callable

import pytest

# Each of these gives gate.toml's value of the same name.
_VALUES = (
    "framework_version",
    "py_version",
    "processor",
    "tag",
    "instance_type",
    "cpu_instance_type",
    "gpu_instance_type",
    "role",
    "huggingface_training_compiler_pytorch_latest_version",
    "huggingface_training_compiler_tensorflow_latest_version",
    "pytorch_training_compiler_latest_version",
    "tensorflow_training_latest_version",
)
_ALIASES = {
    "ecr_image": "image_uri",
    "docker_image": "image_uri",
    "account_id": "account",
    "aws_id": "account",
    "execution_role": "role",
}


def _define(name: str, give: Callable[[pytest.FixtureRequest, str], Any], source: str) -> None:
    def fixture(request: pytest.FixtureRequest) -> Any:
        return give(request, source)

    globals()[name] = pytest.fixture(scope="session", name=name)(fixture)


for _name in _VALUES:
    _define(_name, lambda request, source: request.getfixturevalue("gate_value")(source), _name)
for _name, _source in _ALIASES.items():
    _define(_name, lambda request, source: request.getfixturevalue(source), _source)


class _AwsSession:
    """Has a boto3 session as `session`, a client as `s3` or `sagemaker`, and a resource as `s3_resource`."""

    def __init__(self, session: Any) -> None:
        self.session = session

    def __getattr__(self, name: str) -> Any:
        service = name.replace("_resource", "").replace("_", "-")
        if name.startswith("_") or service not in self.session.get_available_services():
            raise AttributeError(f"aws_session has no {name!r}, because boto3 has no such service.")
        made = self.session.resource(service) if name.endswith("_resource") else self.session.client(service)
        return vars(self).setdefault(name, made)


@pytest.fixture(scope="session")
def aws_session(boto_session: Any) -> Any:
    return _AwsSession(boto_session)


@pytest.fixture(scope="session")
def use_gpu(processor: str) -> bool:
    return processor == "gpu"


@pytest.fixture(scope="session", params=["gloo"])
def dist_cpu_backend(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="session", params=["gloo", "nccl"])
def dist_gpu_backend(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="session")
def feature_smdebug_present() -> None:
    """Makes the test not applicable in an env that declares `lacks = ["smdebug"]`."""


@pytest.fixture
def huggingface_training_compiler_latest_version(
    request: pytest.FixtureRequest, gate_value: Callable[..., str]
) -> str:
    """The version of transformers: in the TensorFlow image if the test is about that, else in PyTorch's."""
    names = request.node.name, *request.fixturenames
    framework = "tensorflow" if any("tensorflow" in name for name in names) else "pytorch"
    return gate_value(f"huggingface_training_compiler_{framework}_transformers_version")
