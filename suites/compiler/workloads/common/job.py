"""Parse the arguments that every workload of this suite takes, and write its `training.json`."""

from __future__ import annotations

import argparse
import json
import os
from typing import Any

import host


def parse_arguments(description: str | None) -> argparse.Namespace:
    # Nothing has a default, so a hyperparameter that is lost on the way cannot go unnoticed.
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch-size", type=int, required=True, help="of each device")
    parser.add_argument("--learning-rate", type=float, required=True)
    return parser.parse_args()


def compiler_setting() -> bool | None:
    """Return whether the estimator enabled the compiler, or None if the toolkit passed no setting on."""
    return json.loads(os.environ["SM_FRAMEWORK_PARAMS"]).get("sagemaker_training_compiler_enabled")


def report(arguments: argparse.Namespace, **results: Any) -> None:
    host.report("training", arguments=vars(arguments), compiler_setting=compiler_setting(), **results)
