from pathlib import Path

import numpy as np
import pytest
from sagemaker.estimator import Estimator

from pytest_relgate.artifacts import model_of

STEPS = 200


def test_training_finds_the_least_squares_fit(
    sagemaker_session, image_uri, role, instance_type, tmp_path, record_metric
):
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 3))
    targets = features @ [2.0, -1.0, 0.5] + random.normal(scale=0.1, size=200)
    np.savetxt(tmp_path / "data.csv", np.column_stack([features, targets]), delimiter=",")
    estimator = Estimator(
        image_uri,
        role,
        instance_count=1,
        instance_type=instance_type,
        entry_point=str(Path(__file__).parent / "workloads" / "train.py"),
        hyperparameters={"steps": STEPS, "learning-rate": 0.1},
        sagemaker_session=sagemaker_session,
        debugger_hook_config=False,
        disable_profiler=True,
    )

    estimator.fit({"training": sagemaker_session.upload_data(str(tmp_path), key_prefix="starter")})

    model = model_of(estimator).json("model.json")
    assert len(model["losses"]) == STEPS
    record_metric("loss", model["losses"][-1])
    best_weights = np.linalg.lstsq(features, targets, rcond=None)[0].tolist()
    assert model["weights"] == pytest.approx(best_weights, abs=1e-6)
