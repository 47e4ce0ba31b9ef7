"""The Docker engine: reaching it, and removing what jobs left in it."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytest_relgate._process.locks import is_locked
from relgate.backends.local.errors import LocalTrouble

# On each container and network: the path of a file that is locked for as long as its job is looked after.
OWNER_LABEL = "relgate.owner"
_PARTING_SECONDS = 5


@contextmanager
def connected() -> Iterator[Any]:
    """The low-level client of the engine that DOCKER_HOST names. Its errors become LocalTrouble."""
    import docker
    from requests import RequestException

    try:
        with docker.APIClient(timeout=300, **docker.utils.kwargs_from_env()) as engine:
            yield engine
    except docker.errors.APIError as error:
        raise LocalTrouble(
            f"The Docker engine refused: {error.explanation}. Check its log and its disk."
        ) from error
    except (docker.errors.DockerException, RequestException) as error:
        where = os.environ.get("DOCKER_HOST") or "its usual socket"
        raise LocalTrouble(
            f"An image runs only in Docker, and no engine answers at {where} ({_first_cause(error)}). "
            "Start one that this user may use, or point DOCKER_HOST to it, or use --backend aws."
        ) from error


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__context__) if error.__context__ else error


def sweep(engine: Any) -> None:
    """Remove the containers and networks of jobs that nobody looks after any more."""
    ours = {"label": OWNER_LABEL}
    for container in filter(_is_orphan, engine.containers(all=True, filters=ours)):
        if container["State"] == "running":
            with suppress(OSError):  # it ends by itself, once it has handed its files over
                engine.wait(container["Id"], timeout=_PARTING_SECONDS)
        remove_container(engine, container["Id"])
    for network in filter(_is_orphan, engine.networks(filters=ours)):
        with suppress(OSError):  # another sweep has it, or the next one will
            engine.remove_network(network["Id"])


def _is_orphan(thing: dict[str, Any]) -> bool:
    try:
        return not is_locked(Path(thing["Labels"][OWNER_LABEL]))
    except PermissionError:  # another user's
        return False


def remove_container(engine: Any, container: str) -> None:
    """Return when it is gone, also if the engine was removing it already."""
    from docker.errors import APIError

    try:
        engine.remove_container(container, v=True, force=True)
    except APIError as error:
        if error.status_code == 409:
            with suppress(OSError):
                engine.wait(container, timeout=_PARTING_SECONDS, condition="removed")
        elif error.status_code != 404:
            raise


@contextmanager
def swept_if_killed() -> Iterator[None]:
    """Keep a process waiting that sweeps if this one dies before the context has ended."""
    command = shlex.join([sys.executable, "-Em", __name__])
    with subprocess.Popen(
        ["/bin/sh", "-c", f"read line || exec {command}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=Path(__file__).parents[3],  # so that it imports this very relgate
        start_new_session=True,
    ) as sweeper:
        try:
            yield
        finally:
            sweeper.communicate(b"\n")


if __name__ == "__main__":
    with connected() as reached:
        sweep(reached)
