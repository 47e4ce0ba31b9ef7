"""The options that the conftest.py of AWS's current suites defines, filled in so that they run unedited."""

from __future__ import annotations

import os

import pytest

from pytest_relgate._protocol import variables

_UNDEFINED = object()


def fill_in(config: pytest.Config, *, has_image: bool) -> None:
    """If the suite defines --image-uri, give it the worker's image and region, unless it was passed others.

    Unless the user `has_image` to test, the suite's own default is better than the gate's placeholder.
    """
    default_image = config.getoption("--image-uri", _UNDEFINED)
    if default_image is _UNDEFINED:
        return
    wanted = {"region": os.getenv("AWS_DEFAULT_REGION")}
    if has_image or not default_image:
        wanted["image_uri"] = os.getenv(variables.TEST_IMAGE_URI)
    words = [
        *config.invocation_params.args,
        *config.getini("addopts"),
        *os.getenv("PYTEST_ADDOPTS", "").split(),
    ]
    passed = {str(word).partition("=")[0] for word in words}
    for name, value in wanted.items():
        if value and hasattr(config.option, name) and f"--{name.replace('_', '-')}" not in passed:
            setattr(config.option, name, value)
