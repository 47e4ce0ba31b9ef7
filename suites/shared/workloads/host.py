"""Read what the training toolkit tells a workload about its host, and write the workload's reports."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any


def training_env() -> dict[str, Any]:
    return json.loads(os.environ["SM_TRAINING_ENV"])


def channel(name: str) -> Path:
    return Path(os.environ[f"SM_CHANNEL_{name.upper()}"])


def model_dir() -> Path:
    return Path(os.environ["SM_MODEL_DIR"])


def output_dir() -> Path:
    return Path(os.environ["SM_OUTPUT_DATA_DIR"])


def report(name: str, **results: Any) -> None:
    """Write `name`.json in the model folder.

    The files of all hosts are merged into one archive, so each host must use different names.
    """
    (model_dir() / f"{name}.json").write_text(json.dumps(results))
