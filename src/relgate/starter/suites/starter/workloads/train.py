"""Fit a linear model by gradient descent, and save its weights and losses."""

import argparse
import json
import os
from pathlib import Path

import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    options = parser.parse_args()

    data = np.loadtxt(Path(os.environ["SM_CHANNEL_TRAINING"], "data.csv"), delimiter=",")
    features, targets = data[:, :-1], data[:, -1]
    weights, losses = np.zeros(features.shape[1]), []
    for _ in range(options.steps):
        errors = features @ weights - targets
        losses.append(float(np.mean(errors**2)))
        weights -= options.learning_rate * 2 * features.T @ errors / len(targets)

    print(f"loss: {losses[-1]:.6f}")
    model = {"weights": weights.tolist(), "losses": losses}
    Path(os.environ["SM_MODEL_DIR"], "model.json").write_text(json.dumps(model))


if __name__ == "__main__":
    main()
