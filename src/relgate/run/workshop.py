"""What all shards of one invocation share: the envs, the backend and a scratch folder."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_relgate._process import bootstrap
from pytest_relgate._protocol import variables
from pytest_relgate._protocol.runtime import RuntimeSource
from relgate.backends.local import faults
from relgate.backends.local.launch import LocalServer
from relgate.candidate import Image, Wheel
from relgate.config import Project, VenvRole
from relgate.envs import lockfiles, venvs
from relgate.errors import Undecidable
from relgate.run import backends, folders

_NOT_INHERITED = (
    "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_",
    "PYTHONDONTWRITEBYTECODE",  # each worker would compile the plugin and the tests anew
    "PYTHONHOME",
    "PYTHONOPTIMIZE",  # it would turn assertions off
    *variables.OF_A_WORKER,
    "NOX",
)
_FRAMEWORKS = {"torch": "pytorch", "tensorflow": "tensorflow", "transformers": "huggingface"}  # by package


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a workshop must provide. The local backend keeps its jobs' logs in `folder`."""

    envs: list[str]
    backend: str = "local"
    folder: Path | None = None
    wheels: dict[tuple[Path, str], Wheel] = field(default_factory=dict)
    moved: dict[str, dict[str, str]] = field(default_factory=dict)  # the pins that the SDK moves, by env
    images: list[Image] = field(default_factory=list)
    faults: tuple[str, ...] = ()
    faults_file: Path | None = None
    port: int = 0

    def wheels_of(self, env: str, kind: str) -> dict[str, str]:
        return {
            str(path): each.sha256
            for (path, half), each in self.wheels.items()
            if half == kind and env in each.envs
        }


@dataclass(frozen=True)
class Workshop:
    project: Project
    scratch: Path
    halves: dict[tuple[str, str], venvs.Venv]  # by env and kind
    unusable: dict[str, str]  # why, for each env that cannot be installed
    runtimes: dict[str, RuntimeSource]
    variables: backends.Variables
    local: LocalServer

    @property
    def progress(self) -> Path:
        """The file to which installs, in whichever process, append what the user should see."""
        return self.scratch / "progress"

    @property
    def lifeline(self) -> Path:
        return self.scratch / "lifeline"

    def why_unusable(self, suite: str, env: str) -> str:
        """Return why the suite cannot run in the env, or ""."""
        if env in self.unusable or self.project.gate.suites[suite].command:
            return self.unusable.get(env, "")
        return lockfiles.why_pytest_unsupported(self.project.lock_path(env, VenvRole.SDK))

    def environment(self, env: str, region: str) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        region = region or self.project.home_region
        # Idle BLAS threads spin, on cores that the jobs need.
        return (
            {"OPENBLAS_NUM_THREADS": "1"}
            | inherited
            | self.variables(env)
            | {"AWS_DEFAULT_REGION": region, "AWS_REGION": region}
        )


@contextlib.contextmanager
def opened(project: Project, order: Order) -> Iterator[Workshop]:
    with contextlib.ExitStack() as stack:
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="relgate-", ignore_cleanup_errors=True))
        )
        stack.enter_context(folders.lifeline(scratch / "lifeline"))
        bootstrap.deploy(scratch / "plugin")  # the driver's own copy, so that the two always agree
        halves: dict[tuple[str, str], venvs.Venv] = {}
        unusable, runtimes = {}, dict.fromkeys(order.envs, _no_runtime("This suite has no env."))
        for env in filter(None, runtimes):
            try:
                for kind in VenvRole:
                    halves[env, kind] = venvs.locate(
                        project,
                        env,
                        kind,
                        order.wheels_of(env, kind),
                        order.moved.get(env) if kind == "sdk" else None,
                    )
                    stack.enter_context(venvs.in_use(halves[env, kind]))
                runtimes[env] = venvs.runtime_source(halves[env, "runtime"], scratch / "progress")
            except Undecidable as error:
                unusable[env] = str(error)
                runtimes[env] = _no_runtime(str(error))
        local = _local_backend(project, order, order.folder or scratch / "local", runtimes)
        serving = stack.enter_context(backends.serving(order.backend, local, order.envs[0]))
        yield Workshop(project, scratch, halves, unusable, runtimes, serving, local)


def _local_backend(
    project: Project, order: Order, folder: Path, runtimes: dict[str, RuntimeSource]
) -> LocalServer:
    images = {uri: image.digest for image in order.images for uri in image.uris.values()}
    rehearsed = faults.read(order.faults, order.faults_file)
    return LocalServer(
        folder=folder,
        runtimes=runtimes,
        images=images,
        traits={env: _traits(project, env) for env in runtimes if env},
        faults=rehearsed,
        port=order.port,
    )


def _no_runtime(why: str) -> RuntimeSource:
    return RuntimeSource(["sh", "-c", 'printf %s "$0" >&2; exit 1', why])


def _traits(project: Project, env: str) -> list[str]:
    """The words by which the name of an image would ask for this env's Python and frameworks."""
    lock = project.lock_path(env, VenvRole.RUNTIME)
    pinned = re.findall(
        r"(?m)^(\w+)(?:-cpu|-gpu)?==", lock.read_text(errors="replace") if lock.exists() else ""
    )
    python = "py" + "".join(project.gate.envs[env].python.split(".")[:2])
    return [python, *(word for package, word in _FRAMEWORKS.items() if package in pinned)]
