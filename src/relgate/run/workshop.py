"""What all shards of one invocation share: the envs, the backend and a scratch folder."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest_relgate
from pytest_relgate.runtime import RuntimeSource
from relgate.config import Project
from relgate.errors import Undecidable
from relgate.run import backends, envs, folders

_NOT_INHERITED = (
    "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_",
    "PYTHONHOME",
    "RELGATE_ATTEMPT",
    "RELGATE_JOURNAL",
    "RELGATE_SETTINGS",
    "NOX",
)


@dataclass(frozen=True)
class Workshop:
    project: Project
    scratch: Path
    sdks: dict[str, envs.Half]
    unusable: dict[str, str]  # why, for each env whose interpreter is missing
    runtimes: dict[str, RuntimeSource]
    variables: backends.Variables

    @property
    def progress(self) -> Path:
        """The file to which installs, in whichever process, append what the user should see."""
        return self.scratch / "progress"

    @property
    def lifeline(self) -> Path:
        return self.scratch / "lifeline"

    def environment(self, env: str, region: str) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        region = region or next(iter(self.project.gate.regions), "us-east-1")
        return inherited | self.variables(env) | {"AWS_DEFAULT_REGION": region, "AWS_REGION": region}


@contextlib.contextmanager
def opened(
    project: Project, names: Iterable[str], *, backend: str, backend_folder: Path | None = None
) -> Iterator[Workshop]:
    with contextlib.ExitStack() as stack:
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="relgate-", ignore_cleanup_errors=True))
        )
        stack.enter_context(folders.lifeline(scratch / "lifeline"))
        # The envs get the driver's own plugin, so that the two always agree.
        shutil.copytree(Path(pytest_relgate.__file__).parent, scratch / "plugin" / "pytest_relgate")
        sdks, unusable, runtimes = {}, {}, {}
        for env in dict.fromkeys(names):
            runtimes[env] = RuntimeSource(
                ["sh", "-c", "echo This suite has no env, so it has no runtime. >&2; exit 1"]
            )
            try:
                if env:
                    sdks[env], runtime = (envs.locate(project, env, kind) for kind in ("sdk", "runtime"))
                    stack.enter_context(envs.in_use(sdks[env]))
                    stack.enter_context(envs.in_use(runtime))
                    runtimes[env] = envs.runtime_source(runtime, scratch / "progress")
            except Undecidable as error:
                unusable[env] = str(error)
        variables = stack.enter_context(
            backends.serving(backend, backend_folder or scratch / "local", runtimes)
        )
        yield Workshop(project, scratch, sdks, unusable, runtimes, variables)
