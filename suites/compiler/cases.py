"""Define the suite's four cases, each of which pairs an estimator with a workload."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Mapping, Sequence

import pytest
from sagemaker import huggingface, pytorch, tensorflow

WORKLOADS = Path(__file__).parent / "workloads"


@dataclass(frozen=True)
class Case:
    name: str
    envs: tuple[str, ...]
    framework: str
    model: str  # distilbert or resnet
    estimator: type
    config: type
    options: Mapping[str, Any]  # keyword arguments for the estimator
    version_option: str
    version_value: str  # the name of the gate.toml value that holds the image's version
    image: str  # a pattern for the repository and tag that the SDK should choose
    modules: list[Path] = field(default_factory=list)  # modules that the script imports from its folder

    def param(self, *values: Any, id: str | None = None, marks: Sequence[Any] = ()) -> Any:
        return pytest.param(self, *values, id=id or self.name, marks=[pytest.mark.envs(*self.envs), *marks])


HUGGINGFACE_PYTORCH = Case(
    name="huggingface_pytorch",
    envs=("huggingface-py38",),
    framework="pytorch",
    model="distilbert",
    estimator=huggingface.HuggingFace,
    config=huggingface.TrainingCompilerConfig,
    # This case sets no source_dir, because its requirements.txt would replace the image's transformers.
    options={
        "entry_point": str(WORKLOADS / "pytorch" / "torch_classifier.py"),
        "pytorch_version": "1.11.0",
        "py_version": "py38",
    },
    modules=[WORKLOADS / "pytorch" / "engines.py"],
    version_option="transformers_version",
    version_value="huggingface_training_compiler_pytorch_transformers_version",
    image="huggingface-pytorch-trcomp-training:1.11.0-transformers{version}-gpu-py38-*",
)
PYTORCH = Case(
    name="pytorch",
    envs=("pytorch-py39", "xla-py39"),
    framework="pytorch",
    model="distilbert",
    estimator=pytorch.PyTorch,
    config=pytorch.TrainingCompilerConfig,
    options={
        "entry_point": "torch_classifier.py",
        "source_dir": str(WORKLOADS / "pytorch"),
        "py_version": "py39",
    },
    version_option="framework_version",
    version_value="pytorch_training_compiler_latest_version",
    image="pytorch-trcomp-training:{version}-gpu-py39",
)
HUGGINGFACE_TENSORFLOW = Case(
    name="huggingface_tensorflow",
    envs=("huggingface-py38",),
    framework="tensorflow",
    model="distilbert",
    estimator=huggingface.HuggingFace,
    config=huggingface.TrainingCompilerConfig,
    options={
        "entry_point": str(WORKLOADS / "tensorflow" / "tf_classifier.py"),
        "tensorflow_version": "2.6.3",
        "py_version": "py38",
    },
    version_option="transformers_version",
    version_value="huggingface_training_compiler_tensorflow_transformers_version",
    image="huggingface-tensorflow-trcomp-training:2.6.3-transformers{version}-gpu-py38-*",
)
TENSORFLOW = Case(
    name="tensorflow",
    envs=("tensorflow-py39",),
    framework="tensorflow",
    model="resnet",
    estimator=tensorflow.TensorFlow,
    config=tensorflow.TrainingCompilerConfig,
    # These paths are relative to the repository that the `git_config` fixture creates.
    options={"entry_point": "resnet.py", "source_dir": "vision", "model_dir": False, "py_version": "py39"},
    version_option="framework_version",
    version_value="tensorflow_training_latest_version",
    image="tensorflow-training:{version}-gpu-py39",
)
CASES = (HUGGINGFACE_PYTORCH, PYTORCH, HUGGINGFACE_TENSORFLOW, TENSORFLOW)
