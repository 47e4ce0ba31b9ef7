"""Read presets, which are named sets of flags in a YAML file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Mapping

import yaml
from errors import Refusal

SHIPPED = Path(__file__).with_name("configs.yml")


def read(path: Path, name: str) -> dict[str, Any]:
    """Return the preset's values, keyed by flag name with underscores in place of hyphens."""
    try:
        presets = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise Refusal(f"--config-path: cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise Refusal(f"--config-path: {path} is malformed YAML: {error}") from None
    if not isinstance(presets, dict) or not all(isinstance(preset, dict) for preset in presets.values()):
        raise Refusal(f"--config-path: {path} must map each preset's name to its flags and their values")
    presets = {str(key): preset for key, preset in presets.items()}
    if name not in presets:
        raise Refusal(f"--config: unknown preset {name!r}; {path} has {', '.join(presets)}")
    return {str(key).replace("-", "_"): value for key, value in presets[name].items()}


def as_argv(preset: Mapping[str, Any]) -> list[str]:
    """Return the preset as command-line arguments, so that its values are checked like any others."""
    argv = []
    for name, value in preset.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, list):
            argv += [flag, *map(str, value)] if value else []
        elif value is not None:
            argv.append(f"{flag}={json.dumps(value, default=str) if isinstance(value, dict) else value}")
    return argv
