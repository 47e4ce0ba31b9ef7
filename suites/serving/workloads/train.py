"""Train boosted trees up to a number of rounds, going on from a checkpoint if there is one.

The job's output has what the model predicts while it is still in memory, and which job built each round.
"""

import argparse
import json
import os
import shutil
from pathlib import Path

import numpy as np
import xgboost

CHECKPOINT = Path("/opt/ml/checkpoints/model.json")


class SaveCheckpoint(xgboost.callback.TrainingCallback):
    def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: object) -> bool:
        builders = json.loads(model.attr("builders") or "[]")
        model.set_attr(builders=json.dumps([*builders, os.environ["TRAINING_JOB_NAME"]]))
        CHECKPOINT.parent.mkdir(exist_ok=True)
        model.save_model(CHECKPOINT.with_name("draft.json"))  # An interruption must not leave half a file.
        CHECKPOINT.with_name("draft.json").replace(CHECKPOINT)
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("--depth", type=int, required=True)
    parser.add_argument("--eta", type=float, required=True)
    arguments = parser.parse_args()
    parameters = {"objective": "multi:softprob", "num_class": 10, "tree_method": "hist", "base_score": 0.5}
    parameters.update(max_depth=arguments.depth, eta=arguments.eta)

    table = np.load(Path(os.environ["SM_CHANNEL_TRAINING"], "table.npz"))
    resumed = xgboost.Booster(model_file=CHECKPOINT) if CHECKPOINT.exists() else None
    rounds = arguments.rounds - (resumed.num_boosted_rounds() if resumed else 0)
    training = xgboost.DMatrix(table["features"], table["labels"])
    booster = xgboost.train(parameters, training, rounds, xgb_model=resumed, callbacks=[SaveCheckpoint()])

    parts = sorted(Path(os.environ["SM_CHANNEL_TEST"]).glob("*.csv"))
    test = xgboost.DMatrix(np.concatenate([np.loadtxt(part, delimiter=",") for part in parts]))
    report = {
        "probabilities": booster.predict(test).tolist(),
        "builders": json.loads(booster.attr("builders")),
    }
    Path(os.environ["SM_OUTPUT_DATA_DIR"], "report.json").write_text(json.dumps(report))
    model = Path(os.environ["SM_MODEL_DIR"])
    booster.save_model(model / "model.json")
    shutil.copytree(Path(__file__).with_name("serve"), model / "code")


if __name__ == "__main__":
    main()
