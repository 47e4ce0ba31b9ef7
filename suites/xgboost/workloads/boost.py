"""Train boosted trees on the digits with XGBoost, on one host or on several.

Every host saves its model, loads it again, and writes a report with its predictions to `<host>.json`.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import socket
import time
from pathlib import Path
from typing import Iterator

import numpy as np
import xgboost
from xgboost.tracker import RabitTracker

TRACKER_PORT = 9099
WAIT_SECONDS = 600


def parts_of(channel: str) -> list[Path]:
    return sorted(Path(os.environ[f"SM_CHANNEL_{channel.upper()}"]).glob("*.npz"))


def read_channel(channel: str) -> xgboost.DMatrix:
    parts = [np.load(path) for path in parts_of(channel)]
    features, labels = (np.concatenate([part[field] for part in parts]) for field in ("features", "labels"))
    return xgboost.DMatrix(features, labels)


def address_of(host: str) -> str:
    """On SageMaker, a host's name may not resolve during the first seconds of a job."""
    for _ in range(WAIT_SECONDS):
        with contextlib.suppress(socket.gaierror):
            return socket.gethostbyname(host)
        time.sleep(1)
    return socket.gethostbyname(host)


@contextlib.contextmanager
def cluster(name: str, hosts: list[str]) -> Iterator[None]:
    """Join the other hosts, if there are any. The first runs the tracker through which they meet."""
    if len(hosts) == 1:
        yield
        return
    address, tracker = address_of(hosts[0]), None
    if name == hosts[0]:
        tracker = RabitTracker(len(hosts), address, port=TRACKER_PORT, sortby="task")
        tracker.start()
    with xgboost.collective.CommunicatorContext(
        dmlc_communicator="rabit",
        dmlc_tracker_uri=address,
        dmlc_tracker_port=TRACKER_PORT,
        dmlc_task_id=name,
        dmlc_retry=10,  # The tracker may start later than this host.
    ):
        yield
    if tracker:
        tracker.wait_for(WAIT_SECONDS)


def main() -> None:
    # Nothing has a default, so a hyperparameter that is lost on the way cannot go unnoticed.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("--depth", type=int, required=True)
    parser.add_argument("--eta", type=float, required=True)
    arguments = parser.parse_args()
    name, folder = os.environ["SM_CURRENT_HOST"], Path(os.environ["SM_MODEL_DIR"])

    parameters = {"objective": "multi:softprob", "num_class": 10, "tree_method": "hist", "base_score": 0.5}
    parameters.update(max_depth=arguments.depth, eta=arguments.eta)
    history: dict[str, dict[str, list[float]]] = {}
    with cluster(name, json.loads(os.environ["SM_HOSTS"])):
        training, workers = read_channel("training"), xgboost.collective.get_world_size()
        booster = xgboost.train(
            parameters, training, arguments.rounds, evals=[(training, "training")], evals_result=history
        )
        booster.save_model(folder / f"{name}-model.json")

    test = read_channel("test")
    probabilities = xgboost.Booster(model_file=folder / f"{name}-model.json").predict(test)
    report = {
        "losses": history["training"]["mlogloss"],
        "workers": workers,
        "parts": [path.name for path in parts_of("training")],
        "probabilities": probabilities.tolist(),
        "xgboost": xgboost.__version__,
    }
    (folder / f"{name}.json").write_text(json.dumps(report))
    print(f"test accuracy: {np.mean(probabilities.argmax(axis=1) == test.get_label()):.4f}")


if __name__ == "__main__":
    main()
