"""Comparing the framework that an image's name asks for with the runtime's."""

import pytest
from builders import ENV, a_plan
from msgspec.structs import replace

from relgate.plan import frameworks

REGISTRY = "763104351884.dkr.ecr.us-west-2.amazonaws.com"
PINS = {"torch": "2.13.0+cpu", "tensorflow-cpu": "2.11.1", "xgboost-cpu": "3.2.0", "transformers": "4.26.1"}


def differences(image, env):
    asked = frameworks.asked_by_image(f"{REGISTRY}/{image}")
    return list(frameworks.differences(a_plan(envs={"py39": env}), "py39", asked))


@pytest.mark.parametrize(
    ("image", "asked", "has"),
    [
        ("pytorch:2.13-cpu-amzn2023-sagemaker", "", ""),
        ("tensorflow-training:2.11.0-cpu-py39", "", ""),
        ("sagemaker-xgboost:3.2-0", "", ""),
        ("mine:1.0", "", ""),
        ("pytorch-training:latest", "", ""),
        ("pytorch-training:2.1.0-cpu-py310", "pytorch 2.1.0", "2.13.0+cpu"),
        ("tensorflow-training:2.21.0-cpu-py312", "tensorflow 2.21.0", "2.11.1"),
        ("huggingface-pytorch-training:2.13.0-transformers5.3.0-gpu", "transformers 5.3.0", "4.26.1"),
        ("sagemaker-scikit-learn:1.9-0-cpu-py3", "sklearn 1.9", "no sklearn"),
    ],
)
def test_another_major_or_minor_version_is_a_difference(image, asked, has):
    expected = [f"{asked}, but the runtime of py39 has {has}"] if asked else []
    assert differences(image, replace(ENV, frameworks=frameworks.versions_in(PINS))) == expected


def test_nothing_is_said_of_a_plan_that_did_not_record_its_frameworks():
    assert differences("pytorch-training:2.1.0-cpu-py310", ENV) == []
