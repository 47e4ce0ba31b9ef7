"""What runs at the start of every Python process that has the plugin's folder on its PYTHONPATH."""

from __future__ import annotations

import os
from pathlib import Path

from pytest_relgate._aws import sdk
from pytest_relgate._protocol import variables

# With this line, a venv's Python finds the plugin whatever its PYTHONPATH is. It stays in the venv for good,
# so it names nothing that a later version could rename.
PTH = (
    f"import os, sys; folder = os.environ.get('{variables.PLUGIN_FOLDER}', ''); "
    "os.path.isdir(folder) and (sys.path.append(folder), __import__('_relgate_bootstrap'))\n"
)
_BOOTSTRAP = "from pytest_relgate._process import bootstrap\n\nbootstrap.begin()\n"
# It runs the sitecustomize that it hides, if there is one.
_SITECUSTOMIZE = """\
import importlib.machinery, importlib.util, os, sys

if sys.version_info >= (3, 8):
    import _relgate_bootstrap
_rest = [path for path in sys.path if not os.path.isdir(os.path.join(path, "pytest_relgate"))]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _rest)
if _hidden:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
"""


def deploy(folder: Path) -> None:
    """Put this package into a folder for PYTHONPATH, where it takes effect in any Python process."""
    folder.mkdir()
    (folder / "pytest_relgate").symlink_to(Path(__file__).resolve().parents[1])  # A link keeps the bytecode.
    (folder / "_relgate_bootstrap.py").write_text(_BOOTSTRAP)
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)


def begin() -> None:
    """Keep the SDK on AWS_ENDPOINT_URL. In a process that a test started, track its jobs too."""
    sdk.install()
    config_path, worker = os.environ.get(variables.CONFIG), os.environ.get(variables.WORKER)
    if config_path and worker:
        from pytest_relgate._aws import interception
        from pytest_relgate._process.context import WorkerContext
        from pytest_relgate._protocol.shard_config import NO_REGION, ShardConfig, WorkerSpec

        interception.install(
            lambda: WorkerContext(ShardConfig.load(config_path), worker, WorkerSpec(NO_REGION))
        )
