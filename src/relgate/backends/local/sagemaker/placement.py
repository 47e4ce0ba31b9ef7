"""Which env runs a job whose caller named none."""

import re
from collections.abc import Mapping, Sequence

from pytest_relgate._aws.job_policy import SHARD_TAG
from relgate.backends.local.wire import Json


def choose_env(request: Json, traits: Mapping[str, Sequence[str]]) -> str:
    """The env of the job's shard, else the one whose traits its image names, else the first."""
    shard = next((tag["Value"] for tag in request.get("Tags", []) if tag["Key"] == SHARD_TAG), "")
    if (env := shard.partition(".")[2].partition(".")[0]) in traits:
        return env
    image = request["AlgorithmSpecification"]["TrainingImage"]
    words = set(re.split(r"[\W_]", image.lower()))

    def fit(env: str) -> tuple[int, int]:
        shared = words.intersection(traits[env])
        return sum(not word.startswith("py3") for word in shared), len(shared)  # frameworks outrank Python

    return max(traits, key=fit)
