import os
import time
from pathlib import Path

import pytest
from sagemaker.estimator import Estimator


@pytest.mark.release
def test_trains(sagemaker_session, image_uri, role, instance_type, tmp_path):
    script = tmp_path / "train.py"
    script.write_text("import time; time.sleep(600)" if os.environ.get("HANG_JOB") else "print('trained')")
    estimator = Estimator(
        image_uri, role, 1, instance_type, entry_point=str(script), sagemaker_session=sagemaker_session
    )
    estimator.fit(wait=not os.environ.get("HANG_JOB"))
    if os.environ.get("HANG_JOB"):
        Path(os.environ["HANG_JOB"]).touch()
        time.sleep(600)


def test_not_for_a_release():
    raise AssertionError("It is not selected.")
