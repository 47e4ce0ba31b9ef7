"""Pinning a candidate image to a digest, and finding that digest in the Docker engine."""

import re
from contextlib import suppress
from typing import Any

from relgate.backends.local.admission import Waiting
from relgate.backends.local.engine import connected, sweep
from relgate.backends.local.errors import LocalTrouble
from relgate.errors import Undecidable

Json = dict[str, Any]
_ECR_REGION = re.compile(r"^(\d{12}\.dkr\.ecr(?:-fips)?\.)([a-z0-9-]+)")


def pin(named: dict[str, str]) -> tuple[str, dict[str, str]]:
    """The digest that each region's name leads to, and each region's URI with that digest.

    A name is pulled only if the engine lacks it.
    """
    try:
        with connected() as engine:
            sweep(engine)
            found = {
                name: _inspect(engine, name) or _pull(engine, name, lambda _: None)
                for name in dict.fromkeys(named.values())
            }
    except LocalTrouble as trouble:
        raise Undecidable(str(trouble)) from trouble
    digests = {name: _digest(name, image) for name, image in found.items()}
    if len({image["Id"] for image in found.values()}) > 1:
        listed = ", ".join(f"{name} is {digest}" for name, digest in digests.items())
        raise Undecidable(
            f"The regions would run different images: {listed}. "
            "Pull them again, or make every name lead to the same image."
        )
    digest = next(iter(digests.values()))
    return digest, {region: f"{_regional(name, region)}@{digest}" for region, name in named.items()}


def _regional(name: str, region: str) -> str:
    """The name's repository. One in ECR moves to the job's region, as SageMaker takes no other."""
    return _ECR_REGION.sub(lambda found: found[1] + (region or found[2]), _repository(name))


def find(engine: Any, uri: str, digest: str, waiting: Waiting) -> Json:
    """The engine's record of the image with that digest, whatever has become of its tags."""
    name = f"{_repository(uri)}@{digest}"
    if image := _inspect(engine, name) or _inspect(engine, digest):
        return image
    for listed in engine.images():
        if digest in _registry_digests(listed).values() and (image := _inspect(engine, listed["Id"])):
            return image
    return _pull(engine, name, waiting)


def _repository(name: str) -> str:
    path, colon, tag = name.partition("@")[0].rpartition(":")
    return path if colon and "/" not in tag else path + colon + tag


def _registry_digests(image: Json) -> dict[str, str]:
    return dict(each.split("@") for each in sorted(image.get("RepoDigests") or []) if "@sha256:" in each)


def _digest(name: str, image: Json) -> str:
    """The one in the name, else its own repository's, else another's, else the image id."""
    known = _registry_digests(image)
    return name.partition("@")[2] or known.get(_repository(name)) or next(iter(known.values()), image["Id"])


def _inspect(engine: Any, name: str) -> Json | None:
    from docker.errors import APIError

    with suppress(APIError):  # also for a name that is not valid, which the pull will explain
        return dict(engine.inspect_image(name))
    return None


def _pull(engine: Any, name: str, waiting: Waiting) -> Json:
    from docker.errors import DockerException

    complaint = "the pull ended early"
    try:
        for event in engine.pull(name, stream=True, decode=True):
            waiting(f"pulling {name}")
            complaint = event.get("error", complaint)
    except DockerException as error:
        complaint = getattr(error, "explanation", None) or str(error)
    if image := _inspect(engine, name):
        return image
    raise LocalTrouble(
        f"The image {name} is not in the Docker engine, and cannot be pulled: {complaint.rstrip('.')}. "
        "Build it, or correct its name, or run `docker login` for its registry."
    )
