"""The one context of a command: its plan and options, its venvs, its backend and a scratch folder."""

import contextlib
import functools
import logging
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_relgate._process import bootstrap
from pytest_relgate._protocol import variables
from pytest_relgate._protocol.events import StopCause
from pytest_relgate._protocol.runtime import RuntimeSource
from relgate import ci, files
from relgate.backends.base import Backend, get_backend
from relgate.backends.client import AwsClient
from relgate.backends.local.launch import LocalServer
from relgate.candidate import git, wheel_paths
from relgate.config import Project, VenvRole
from relgate.envs import installer, lockfiles, venvs
from relgate.envs.venvs import Venv
from relgate.errors import Undecidable
from relgate.plan.builder import RunOptions
from relgate.plan.model import Plan

_NOT_INHERITED = (
    "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_",
    "PYTHONDONTWRITEBYTECODE",  # Each worker would compile the plugin and the tests again.
    "PYTHONHOME",
    "PYTHONOPTIMIZE",  # It would turn assertions off.
    *variables.OF_A_WORKER,
    "NOX",
)
# The word that the names of AWS's images have for each package.
_FRAMEWORKS = {
    "torch": "pytorch",
    "tensorflow": "tensorflow",
    "transformers": "huggingface",
    "xgboost": "xgboost",
}

_logger = logging.getLogger(__name__)


@dataclass
class CancelToken:
    """Tells every shard to end now. The first reason that is given stands."""

    reason: str = ""
    cause: StopCause = StopCause.NONE
    skip_teardown: bool = False  # A second signal has said not to wait for the fixtures' teardown.

    @property
    def is_in_a_hurry(self) -> bool:
        """Whether there is no time to wait for a slow endpoint, as when GitHub is about to end the job."""
        return self.skip_teardown or (self.cause is StopCause.DEADLINE and ci.is_on_github())

    def cancel(self, reason: str, cause: StopCause = StopCause.INTERRUPT) -> None:
        if not self.reason:
            self.reason, self.cause = reason, cause


@dataclass(kw_only=True)
class RunContext:
    """What all the shards of one command share. `open_context` makes it."""

    project: Project
    plan: Plan
    options: RunOptions
    backend: Backend
    run_dir: Path
    scratch: Path
    cancel_token: CancelToken
    command_id: str = field(default_factory=lambda: secrets.token_hex(6))
    workers: int = 1  # How many tests may run at once, over all shards.
    venvs: dict[tuple[str, VenvRole], Venv] = field(default_factory=dict)
    runtimes: dict[str, RuntimeSource] = field(default_factory=dict)
    install_errors: dict[str, str] = field(default_factory=dict)  # Why an env cannot be installed.
    server: LocalServer = field(init=False)
    client: AwsClient = field(init=False)

    @property
    def progress_file(self) -> Path:
        """The file to which installs, in whichever process, append what the user should see."""
        return self.scratch / "progress"

    @property
    def driver_lock(self) -> Path:
        """The file that this process keeps locked, so that its shards can tell when it has died."""
        return self.scratch / "driver.lock"

    @property
    def plugin_folder(self) -> Path:
        """The folder with the driver's own copy of the plugin, so that the two always agree."""
        return self.scratch / "plugin"

    def wheels(self, env: str, role: VenvRole) -> dict[str, str]:
        """Return the planned hash of each candidate wheel of a venv, by the wheel's path on this machine."""
        planned = self.plan.candidate.wheels_in(env, role)
        return {str(self._wheel_paths[env, wheel.file]): wheel.sha256 for wheel in planned}

    @functools.cached_property
    def _wheel_paths(self) -> dict[tuple[str, str], Path]:
        given = self.plan.options.overridden_by(self.options.planned, backend=False)
        envs = list(self.plan.envs)
        found = wheel_paths.find(self.project, envs, sdk=given.sdk_wheels, runtime=given.wheels)
        return {(env, wheel.path.name): wheel.path for wheel, envs in found.items() for env in envs}

    def why_unusable(self, suite: str, env: str) -> str:
        """Return why the suite cannot run in the env, or ""."""
        if why := self.project.why_absent(suite):
            return why
        if env in self.install_errors or self.plan.suites[suite].command:
            return self.install_errors.get(env, "")
        return lockfiles.why_pytest_unsupported(self.project.lock_path(env, VenvRole.SDK))

    def environment(self, env: str, region: str) -> dict[str, str]:
        """Return the environment variables of a process that runs tests in that env and region."""
        environment = {"OPENBLAS_NUM_THREADS": "1"}  # Idle BLAS threads spin, on cores that the jobs need.
        for name, value in self.backend.environment(self.server, env).items():
            if not name.startswith(_NOT_INHERITED):
                environment[name] = value
        return environment | dict.fromkeys(
            ("AWS_DEFAULT_REGION", "AWS_REGION"), region or self.project.home_region
        )


@contextlib.contextmanager
def open_context(
    project: Project,
    plan: Plan,
    options: RunOptions,
    envs: list[str],
    *,
    run_dir: Path | None = None,
    cancel_token: CancelToken | None = None,
) -> Iterator[RunContext]:
    """Locate the venvs of these envs and start the local server. With no `run_dir`, nothing is kept."""
    with contextlib.ExitStack() as stack:
        temporary = tempfile.TemporaryDirectory(prefix="relgate-", ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(temporary))
        context = RunContext(
            project=Project(project.root, plan.gate or project.gate),
            plan=plan,
            options=options,
            backend=get_backend(plan.backend),
            run_dir=run_dir or scratch,
            scratch=scratch,
            cancel_token=cancel_token or CancelToken(),
        )
        stack.enter_context(files.locked(context.driver_lock))
        bootstrap.deploy(context.plugin_folder)
        for env in dict.fromkeys(envs):
            context.runtimes[env] = _locate_env(context, env, stack)
        context.server = stack.enter_context(_local_server(context))
        context.client = context.backend.client(context.server)
        _logger.info(
            "The local server is at %s, and the scratch folder is %s.", context.server.endpoint, scratch
        )
        yield context


def _locate_env(context: RunContext, env: str, stack: contextlib.ExitStack) -> RuntimeSource:
    """Add the env's venvs to the context, keep other runs from removing them, and return its runtime."""
    if not env:
        return _no_runtime("This suite has no env.")
    try:
        for role in VenvRole:
            pins = context.plan.envs[env].beyond_lock(role) if env in context.plan.envs else {}
            venv = venvs.locate(context.project, env, role, context.wheels(env, role), pins)
            _logger.info("The venv %s is %s.", venv, venv.folder)
            venv.restore_rewritten_data()
            stack.enter_context(venvs.in_use(venv))
            context.venvs[env, role] = venv
            if why := venv.why_changed():
                raise Undecidable(why)
            if context.run_dir == context.scratch:  # In a run, each round does this.
                stack.callback(venv.accept_rewritten_data)
    except Undecidable as error:
        context.install_errors[env] = str(error)
        return _no_runtime(str(error))
    return installer.runtime_source(context.venvs[env, VenvRole.RUNTIME], context.progress_file)


def _no_runtime(why: str) -> RuntimeSource:
    return RuntimeSource(["sh", "-c", 'printf %s "$0" >&2; exit 1', why])


def _local_server(context: RunContext) -> LocalServer:
    return LocalServer(
        folder=context.run_dir / "local",
        runtimes=context.runtimes,
        images={uri: image.digest for image in context.plan.candidate.images for uri in image.uris.values()},
        traits={env: _image_words(context.project, env) for env in context.runtimes if env},
        faults=context.options.faults,
        hidden=[git.top_folder(context.project.root)],
        s3_sources=context.project.s3_sources,
        files=context.project.host_files,
        serve_commands={name: env.serve for name, env in context.project.gate.envs.items()},
        home_region=context.project.home_region,
        port=context.options.port,
        policies=context.options.policies,
        # The files of all CI jobs are merged into one folder.
        log_name=f"server.{context.command_id}.log" if context.options.plan_file else "server.log",
    )


def _image_words(project: Project, env: str) -> list[str]:
    """Return the words by which the name of an image would ask for this env's Python and frameworks."""
    lock = project.lock_path(env, VenvRole.RUNTIME)
    packages = lockfiles.read(lock).packages if lock.exists() else set()
    names = {package.removesuffix("-cpu").removesuffix("-gpu") for package in packages}
    return [project.gate.envs[env].py_version, *(word for name, word in _FRAMEWORKS.items() if name in names)]
