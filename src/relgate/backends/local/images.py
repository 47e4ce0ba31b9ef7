"""Candidate images in the Docker engine: pinning them, finding them, and removing what their jobs left.

The docker package is slow to import, so only the functions that need it import it.
Run as a program, this module calls `remove_orphans`.
"""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytest_relgate._process.locks import is_locked
from relgate.backends import ecr
from relgate.backends.local.errors import LocalBackendError
from relgate.backends.local.hosts.base import SOURCE_ROOT, OnWait
from relgate.errors import Undecidable

# Every container and network has this label. It names a file that is locked while their job runs.
OWNER_LABEL = "relgate.owner"
_EXIT_SECONDS = 5

ImageRecord = dict[str, Any]


@contextmanager
def connect() -> Iterator[Any]:
    """Open a low-level client of the engine in DOCKER_HOST. Its errors become LocalBackendError."""
    import docker
    from requests import RequestException

    try:
        with docker.APIClient(timeout=300, **docker.utils.kwargs_from_env()) as engine:
            yield engine
    except docker.errors.APIError as error:
        raise LocalBackendError(
            f"The Docker engine refused: {error.explanation}. Check its log and its disk."
        ) from error
    except (docker.errors.DockerException, RequestException) as error:
        address = os.environ.get("DOCKER_HOST") or "its usual socket"
        raise LocalBackendError(
            f"An image runs only in Docker, and no engine answers at {address} ({_root_cause(error)}). "
            "Start one that this user may use, or point DOCKER_HOST to it, or use --backend aws."
        ) from error


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.__context__) if error.__context__ else error


def pin(named: dict[str, str]) -> tuple[str, dict[str, str]]:
    """Resolve each region's image name. Return the digest that they share, and each region's URI with it.

    An image is pulled only if the engine lacks it.
    """
    images = {}
    try:
        with connect() as engine:
            remove_orphans(engine)
            for name in dict.fromkeys(named.values()):
                images[name] = _inspect(engine, name) or pull(engine, name, lambda _: None)
    except LocalBackendError as error:
        raise Undecidable(str(error)) from error
    digests = {name: _digest(name, image) for name, image in images.items()}
    if len({image["Id"] for image in images.values()}) > 1:
        listed = ", ".join(f"{name} is {digest}" for name, digest in digests.items())
        raise Undecidable(
            f"The regions would run different images: {listed}. "
            "Pull them again, or make every name lead to the same image."
        )
    digest = next(iter(digests.values()))
    return digest, {region: f"{_repository_in(region, name)}@{digest}" for region, name in named.items()}


def find(engine: Any, uri: str, digest: str, on_wait: OnWait) -> ImageRecord:
    """Return the image with this digest, even if its tags have moved. Pull it if the engine lacks it."""
    name = f"{_repository(uri)}@{digest}"
    if image := _inspect(engine, name) or _inspect(engine, digest):
        return image
    for listed in engine.images():
        if digest in _registry_digests(listed).values() and (image := _inspect(engine, listed["Id"])):
            return image
    return pull(engine, name, on_wait)


def is_present(engine: Any, name: str) -> bool:
    return _inspect(engine, name) is not None


def _repository(name: str) -> str:
    """Return the name without its tag and digest. A colon before a slash belongs to a registry's port."""
    path, colon, tag = name.partition("@")[0].rpartition(":")
    return path if colon and "/" not in tag else path + colon + tag


def _repository_in(region: str, name: str) -> str:
    """Return the name's repository. One in ECR moves to the region, because SageMaker takes no other."""
    repository = _repository(name)
    if region and (image := ecr.IMAGE_URI.match(repository)):
        return repository[: image.start("region")] + region + repository[image.end("region") :]
    return repository


def _registry_digests(image: ImageRecord) -> dict[str, str]:
    """Return the image's digest in each repository that it was pushed to or pulled from."""
    references = sorted(image.get("RepoDigests") or [])
    return dict(reference.split("@") for reference in references if "@sha256:" in reference)


def _digest(name: str, image: ImageRecord) -> str:
    """Return the digest in the name, else that of its repository, else of another, else the image id."""
    known = _registry_digests(image)
    return name.partition("@")[2] or known.get(_repository(name)) or next(iter(known.values()), image["Id"])


def _inspect(engine: Any, name: str) -> ImageRecord | None:
    from docker.errors import APIError

    with suppress(APIError):  # This also hides an invalid name, which the pull will explain.
        return dict(engine.inspect_image(name))
    return None


def pull(engine: Any, name: str, on_wait: OnWait, login: dict[str, str] | None = None) -> ImageRecord:
    """Pull the image and return it, or raise LocalBackendError with the engine's last error."""
    from docker.errors import DockerException

    reason = "the pull ended early"
    try:
        for event in engine.pull(name, stream=True, decode=True, auth_config=login):
            on_wait(f"waiting for {name} to be pulled")
            reason = event.get("error", reason)
    except DockerException as error:
        reason = getattr(error, "explanation", None) or str(error)
    if image := _inspect(engine, name):
        return image
    raise LocalBackendError(
        f"The image {name} is not in the Docker engine, and cannot be pulled: {reason.rstrip('.')}. "
        "Build it, or correct its name, or run `docker login` for its registry."
    )


def remove_orphans(engine: Any) -> None:
    """Remove the containers and networks whose job is no longer run by any process."""
    filters = {"label": OWNER_LABEL}
    for container in filter(_is_orphan, engine.containers(all=True, filters=filters)):
        if container["State"] == "running":
            # It exits by itself, once it has given its files back to the driver's user.
            with suppress(OSError):
                engine.wait(container["Id"], timeout=_EXIT_SECONDS)
        remove_container(engine, container["Id"])
    for network in filter(_is_orphan, engine.networks(filters=filters)):
        with suppress(OSError):  # Another process is removing it, or the next call will.
            engine.remove_network(network["Id"])


def _is_orphan(resource: dict[str, Any]) -> bool:
    try:
        return not is_locked(Path(resource["Labels"][OWNER_LABEL]))
    except PermissionError:  # It belongs to another user.
        return False


def remove_container(engine: Any, container: str) -> None:
    """Remove a container. If the engine is already removing it, wait until it is gone."""
    from docker.errors import APIError

    try:
        engine.remove_container(container, v=True, force=True)
    except APIError as error:
        if error.status_code == 409:
            with suppress(OSError):
                engine.wait(container, timeout=_EXIT_SECONDS, condition="removed")
        elif error.status_code != 404:
            raise


@contextmanager
def cleanup_if_killed() -> Iterator[None]:
    """Keep a shell waiting that runs `remove_orphans` if this process dies inside the context."""
    command = shlex.join([sys.executable, "-Em", __name__])
    with subprocess.Popen(
        ["/bin/sh", "-c", f"read line || exec {command}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=SOURCE_ROOT,  # From there, it imports this copy of relgate.
        start_new_session=True,
    ) as shell:
        try:
            yield
        finally:
            shell.communicate(b"\n")


if __name__ == "__main__":
    with connect() as client:
        remove_orphans(client)
