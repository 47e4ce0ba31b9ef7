"""What runs at the start of every Python process that has the plugin's folder on its PYTHONPATH."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from pytest_relgate import sdk

FOLDER_VARIABLE = "RELGATE_PLUGIN"

_PTH = (
    f"import os, sys; folder = os.environ.get('{FOLDER_VARIABLE}', ''); "
    "os.path.isdir(folder) and (sys.path.append(folder), "
    "__import__('pytest_relgate.startup').startup.begin())\n"
)
# It runs the sitecustomize that it hides, if there is one.
_SITECUSTOMIZE = """\
import importlib.machinery, importlib.util, os, sys

if sys.version_info >= (3, 8):
    import pytest_relgate.startup

    pytest_relgate.startup.begin()
_rest = [each for each in sys.path if not os.path.isdir(os.path.join(each, "pytest_relgate"))]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _rest)
if _hidden:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
"""


def deploy(folder: Path) -> None:
    """Put this package into a folder for PYTHONPATH, where it takes effect in any Python process."""
    folder.mkdir()
    (folder / "pytest_relgate").symlink_to(Path(__file__).resolve().parent)  # which keeps its bytecode
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)


def hook_into(venv: Path) -> None:
    """Have the venv's Python find the plugin even where a test gives it another PYTHONPATH."""
    for packages in venv.glob("lib/*/site-packages"):
        if not (packages / "relgate.pth").exists():
            draft = packages / f"relgate.{os.urandom(4).hex()}"
            draft.write_text(_PTH)
            draft.replace(packages / "relgate.pth")


@functools.lru_cache(maxsize=None)
def begin() -> None:
    """Keep the SDK on AWS_ENDPOINT_URL, and in a test's child process watch its jobs too."""
    sdk.install()
    if os.environ.get("RELGATE_ATTEMPT") and os.environ.get("RELGATE_SETTINGS"):
        from pytest_relgate.settings import Settings
        from pytest_relgate.shard import Shard
        from pytest_relgate.watch import Watch

        Watch(Shard(Settings.load(Path(os.environ["RELGATE_SETTINGS"])))).install()
