"""Projects on the env of the SDK 3 starter."""

import textwrap

from relgate.commands import init

# The module `training` of every project.
TRAINING = '''
import os, tempfile
from pathlib import Path

from sagemaker.core.parameter import IntegerParameter
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, SourceCode
from sagemaker.train.model_trainer import Mode
from sagemaker.train.tuner import HyperparameterTuner

SAVE = """
import os, pathlib
def save(text, variable="SM_MODEL_DIR"):
    pathlib.Path(os.environ[variable], os.environ["SM_CURRENT_HOST"]).write_text(str(text))
"""

def folder(script, **files):
    path = Path(tempfile.mkdtemp())
    for name, text in {"train.py": SAVE + script, **files}.items():
        (path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)

def trainer(script="", *, hosts=1, local=False, **settings):
    defaults = {
        "training_image": "example/light:1",
        "source_code": SourceCode(source_dir=folder(script), entry_script="train.py"),
        "compute": Compute(instance_type="local_cpu" if local else "ml.c5.xlarge", instance_count=hosts),
        "training_mode": Mode.LOCAL_CONTAINER if local else Mode.SAGEMAKER_TRAINING_JOB,
    }
    return ModelTrainer(**defaults | settings)

def train(*arguments, **settings):
    made = trainer(*arguments, **settings)
    made.train()
    return made

def tuner(script):
    ranges, metrics = {"n": IntegerParameter(1, 9)}, [{"Name": "score", "Regex": r"score: (\\d+)"}]
    return HyperparameterTuner(trainer(script), "score", ranges, metric_definitions=metrics)
'''


def create(repo, tests, *, regions="any", suite="", more="", **files):
    """Write the starter with these tests in place of its own, and list them. `files` go beside them."""
    list(init.write(repo.root, "relgate", sdk=3))
    settings = f'regions = "{regions}"\n{textwrap.dedent(suite)}\n{textwrap.dedent(more)}'
    gate = repo.root / "gate.toml"
    gate.write_text(gate.read_text().replace('regions = "all"', settings))
    for name, text in {"training.py": TRAINING, "test_starter.py": tests, **files}.items():
        repo.write(f"suites/starter/{name}", text)
    (repo.root / "suites/starter/inventory.txt").unlink()
    return repo.take_inventory()
