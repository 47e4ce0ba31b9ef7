"""What every workload of the suite is told, and what each reports in `training.json`."""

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
    """The estimator's `compiler_config` as the toolkit passed it on, or None if it never arrived."""
    return json.loads(os.environ["SM_FRAMEWORK_PARAMS"]).get("sagemaker_training_compiler_enabled")


def report(arguments: argparse.Namespace, **results: Any) -> None:
    host.report("training", arguments=vars(arguments), compiler_setting=compiler_setting(), **results)
