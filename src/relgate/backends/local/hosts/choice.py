"""Which kind of host a job gets."""

import tempfile
from pathlib import Path

from relgate.backends.local.admission import Runtimes, Waiting
from relgate.backends.local.errors import LocalTrouble
from relgate.backends.local.hosts.base import Hosts
from relgate.backends.local.hosts.namespaces import Namespaces, probe
from relgate.backends.local.hosts.processes import Processes
from relgate.backends.local.settings import Settings

_ALLOW_NAMESPACES = (
    "Install iproute2 and allow user namespaces (on Ubuntu: sudo sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0; in Docker: --privileged), or use --backend aws."
)


def choose_hosts(settings: Settings, runtimes: Runtimes, waiting: Waiting, *, env: str, image: str) -> Hosts:
    """Containers for a candidate image. For a runtime the kind asked for, or namespaces if they work."""
    if digest := settings.images.get(image):
        from relgate.backends.local.hosts.containers import Containers

        return Containers(image, digest, waiting, env=env)
    runtime = runtimes.get(env, waiting)
    if settings.hosts == "processes":
        return Processes(runtime, "Unset RELGATE_HOSTS, so that hosts get namespaces.")
    if not (obstacle := _obstacle(settings.scratch)):
        return Namespaces(runtime)
    if settings.hosts == "namespaces":
        raise LocalTrouble(_remedy(obstacle))
    return Processes(runtime, _remedy(obstacle))


def why_no_namespaces() -> str:
    """With the remedy; "" where they work."""
    with tempfile.TemporaryDirectory(prefix="relgate-") as scratch:
        obstacle = _obstacle(Path(scratch))
    return _remedy(obstacle) if obstacle else ""


def _remedy(obstacle: str) -> str:
    return f"Namespaces do not work on this machine ({obstacle}). {_ALLOW_NAMESPACES}"


def _obstacle(scratch: Path) -> str:
    """The probe's answer, which is kept for the backend's other jobs and processes."""
    answer = scratch / "probe"
    if not answer.exists():
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            draft = Path(folder, "answer")
            draft.write_text(" ".join((probe(Path(folder)) or "").split())[-300:])
            draft.replace(answer)
    return answer.read_text()
