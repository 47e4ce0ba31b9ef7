"""The options that the conftest.py of AWS's current suites defines, filled in so that they run unedited."""

from __future__ import annotations

import os

import pytest

from pytest_relgate._protocol import variables

# The variable that has the worker's value for each option.
_VARIABLES = {"--image-uri": variables.TEST_IMAGE_URI, "--region": "AWS_DEFAULT_REGION"}
_UNDEFINED = object()


def fill_in(config: pytest.Config) -> None:
    """If the suite defines --image-uri, give it the worker's image and region, unless it got others."""
    if config.getoption("--image-uri", _UNDEFINED) is _UNDEFINED:
        return
    words = [
        *config.invocation_params.args,
        *config.getini("addopts"),
        *os.getenv("PYTEST_ADDOPTS", "").split(),
    ]
    passed = {str(word).partition("=")[0] for word in words}
    for option, variable in _VARIABLES.items():
        name = option.lstrip("-").replace("-", "_")
        if option not in passed and hasattr(config.option, name) and variable in os.environ:
            setattr(config.option, name, os.environ[variable])
