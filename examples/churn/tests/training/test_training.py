import shutil
from pathlib import Path

import pytest
from sagemaker.estimator import Estimator

from pytest_relgate.artifacts import model_of


@pytest.fixture
def source_dir(candidate_wheel, tmp_path):
    """The training script, the wheel, and a requirements.txt that has the job install the wheel."""
    shutil.copy(Path(__file__).with_name("train.py"), tmp_path)
    shutil.copy(candidate_wheel, tmp_path)
    (tmp_path / "requirements.txt").write_text(f"./{candidate_wheel.name}\n")
    return str(tmp_path)


def test_the_model_learns(source_dir, sagemaker_session, image_uri, role, instance_type):
    estimator = Estimator(
        image_uri,
        role,
        instance_count=1,
        instance_type=instance_type,
        source_dir=source_dir,
        entry_point="train.py",
        sagemaker_session=sagemaker_session,
        debugger_hook_config=False,
        disable_profiler=True,
    )
    estimator.fit()
    assert model_of(estimator).json("metrics.json")["accuracy"] > 0.9
