from pathlib import Path

import numpy as np
import pytest
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, InputData, SourceCode

from pytest_relgate.artifacts import model_of

STEPS = 200


def test_training_finds_the_least_squares_fit(
    sagemaker_session, image_uri, role, instance_type, tmp_path, record_metric
):
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 3))
    targets = features @ [2.0, -1.0, 0.5] + random.normal(scale=0.1, size=200)
    np.savetxt(tmp_path / "data.csv", np.column_stack([features, targets]), delimiter=",")
    trainer = ModelTrainer(
        training_image=image_uri,
        role=role,
        compute=Compute(instance_type=instance_type, instance_count=1),
        source_code=SourceCode(source_dir=str(Path(__file__).parent / "workloads"), entry_script="train.py"),
        hyperparameters={"steps": STEPS, "learning-rate": 0.1},
        sagemaker_session=sagemaker_session,
    )

    trainer.train([InputData(channel_name="training", data_source=str(tmp_path))])

    model = model_of(trainer).json("model.json")
    assert len(model["losses"]) == STEPS
    record_metric("loss", model["losses"][-1])
    best_weights = np.linalg.lstsq(features, targets, rcond=None)[0].tolist()
    assert model["weights"] == pytest.approx(best_weights, abs=1e-6)
