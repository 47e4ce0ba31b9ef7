"""What is so in an env and region: the fixtures' values, and the facts that settle a test's needs."""

import os
from pathlib import Path

from pytest_relgate._protocol.needs import Capabilities
from pytest_relgate._protocol.shard_config import NO_REGION
from relgate.config import Offer, Project
from relgate.plan.model import Options

_DEFAULTS = {
    "processor": "cpu",
    "cpu_instance_type": "ml.c5.xlarge",
    "gpu_instance_type": "ml.g4dn.xlarge",
    "role": "SageMakerRole",
}


def machine_has_gpu() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*")) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def values(project: Project, options: Options, suite: str, env: str) -> dict[str, str]:
    """The command line outranks the suite, the suite its env, and the env gate.toml's [values]."""
    gate = project.gate
    account = {name: value for name in ("account", "role", "bucket") if (value := getattr(gate.aws, name))}
    given = _DEFAULTS | gate.values | (account if options.backend == "aws" else {})
    if env:
        given = (
            {"py_version": "py" + "".join(gate.envs[env].python.split(".")[:2])}
            | given
            | gate.envs[env].values
        )
    given |= gate.suites[suite].values | options.values
    derived = {
        "instance_type": given["gpu_instance_type" if given["processor"] == "gpu" else "cpu_instance_type"],
        "tag": "-".join(
            given[name] for name in ("framework_version", "processor", "py_version") if name in given
        ),
    }
    return derived | given


def by_region(
    project: Project, options: Options, suite: str, env: str, *, regions: list[str], gpu: bool
) -> dict[str, Capabilities]:
    """`gpu` says whether this machine has one; on AWS, a suite that starts cloud jobs always does."""
    known = values(project, options, suite, env)
    here = project.gate.suites[suite].regions == "none"
    return {
        region: Capabilities(
            env=env,
            region=region,
            gpu=gpu or (options.backend == "aws" and not here),
            processor=known["processor"],
            python2=known.get("py_version", "").startswith("py2"),
            image_lacks=project.gate.envs[env].lacks if env else [],
            type_of_fixture={name: value for name, value in known.items() if name.endswith("instance_type")},
            types=project.gate.offers.get(region, Offer()).instance_types,
            features=project.gate.offers.get(region, Offer()).features,
        )
        for region in ([NO_REGION] if here else regions)
    }
