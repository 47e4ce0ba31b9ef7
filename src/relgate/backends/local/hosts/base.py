"""What every kind of host shares: how a host is described, started and stopped."""

import errno
import json
import shutil
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import IO, Any, Protocol, Self, TypeVar, cast

from relgate.backends.local.errors import LocalBackendError
from relgate.backends.local.hosts.inside import relay
from relgate.backends.local.hosts.inside.container_init import ControlFile
from relgate.backends.local.settings import LOOPBACK

OPT_ML = "/opt/ml"
SOURCE_ROOT = Path(__file__).resolve().parents[4]  # This folder holds the relgate package.
POLL_SECONDS = 0.05
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")

T = TypeVar("T")
# This is called repeatedly while a job waits, with the reason. It may raise to give up the wait.
OnWait = Callable[[str], None]


def wait_for(attempt: Callable[[], T | None], reason: str, on_wait: OnWait) -> T:
    """Call `attempt` until its result is true, and return that result."""
    while not (result := attempt()):
        on_wait(reason)
        time.sleep(POLL_SECONDS)
    return result


def try_to_lock(lock: socket.socket, name: str) -> bool:
    """Try to take a lock among all who share this machine's ports, until the Unix socket is closed."""
    try:
        lock.bind(f"\0relgate-{name}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True


class Task(StrEnum):
    """What a cluster's hosts do. To train or serve, SageMaker gives this word to the image's entrypoint."""

    TRAIN = "train"
    PROCESS = "process"
    SERVE = "serve"


def has_gpu(instance_type: str) -> bool:
    return instance_type.startswith(("ml.p", "ml.g"))


@dataclass(frozen=True, kw_only=True)
class HostSpec:
    """One host, described as a container would be."""

    name: str
    folder: Path  # This scratch folder belongs to the host alone.
    environment: dict[str, str]  # These are the variables that the job asked for.
    gpu: bool
    mounts: dict[str, Path] = field(default_factory=dict)  # They are mounted after /opt/ml, so they win.
    synced: list[str] = field(default_factory=list)  # The backend reads these folders while the host runs.

    @property
    def ml(self) -> Path:
        """Return the folder that the host sees as /opt/ml."""
        return self.folder / "ml"

    @property
    def error_file(self) -> Path:
        """Return the file where the scripts inside the host report what they could not do."""
        return self.folder / "errors"

    @property
    def control(self) -> Path:
        """Return the folder through which the backend and the host's init process talk."""
        return self.folder / "control"

    @property
    def usage_file(self) -> Path:
        """Return the file where the init process says how much time and memory the host has used."""
        return self.control / ControlFile.USAGE

    def connect_to_server(self) -> socket.socket:
        """Connect to port 8080 of a host that serves. If nothing listens there, the connection is closed."""
        return relay.connect_in(self.control, relay.SERVER_SOCKET)

    def reported_error(self) -> str:
        return self.error_file.read_text(errors="replace").partition("\n")[0]

    def read_start(self, path: str, length: int) -> str:
        """Return the first characters of a file that the host has written, or "" if there is none."""
        real = self.real_path(path)
        if real.is_symlink() or not real.is_file():
            return ""
        with real.open(errors="replace") as file:
            return file.read(length)

    def real_path(self, path: str) -> Path:
        """Return where a path under the host's /opt/ml or mounts is on this machine."""
        mounts = {OPT_ML: self.ml, **self.mounts}
        innermost = max(filter(Path(path).is_relative_to, mounts), key=len)
        return mounts[innermost] / Path(path).relative_to(innermost)


@dataclass(frozen=True, kw_only=True)
class ClusterSpec:
    """The hosts of one job, and what they run."""

    hosts: list[HostSpec]
    image: str
    task: Task = Task.TRAIN
    hyperparameters: dict[str, str] = field(default_factory=dict)
    entrypoint: list[str] = field(default_factory=list)  # If this is empty, the image's entrypoint runs.
    arguments: list[str] = field(default_factory=list)
    serve_command: list[str] = field(default_factory=list)  # A runtime runs this in place of the image's.
    files: dict[str, str] = field(default_factory=dict)  # The source for each path of [local.files].
    aws: dict[str, str]  # These variables point AWS clients to the backend.
    port: int  # The backend listens here.
    isolated: bool = False  # Isolated hosts cannot reach even the backend.

    def connect_to_backend(self) -> socket.socket:
        return socket.create_connection((LOOPBACK, self.port))

    def copy_files(self, host: HostSpec, *, home: str = "") -> None:
        """Give the host its own copy of each of `files`. `home` is needed if it is not the folder `home`."""
        for number, (target, source) in enumerate(self.files.items()):
            in_home = target.startswith("~/")
            copy = host.folder / (f"home/{target[2:]}" if in_home else f"files/{number}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            try:
                if Path(source).is_dir():
                    shutil.copytree(source, copy, dirs_exist_ok=True)
                else:
                    shutil.copy(source, copy)
            except OSError as error:
                raise LocalBackendError(
                    f"{target} cannot be filled: {error}. "
                    "Put the data there, or correct [local.files] in gate.toml."
                ) from error
            if home or not in_home:
                host.mounts[str(Path(home, target.removeprefix("~/")))] = copy

    def variables(self, host: HostSpec, defaults: dict[str, str]) -> dict[str, str]:
        """Return all of a host's variables. The job's win, except over those that point to the backend."""
        endpoint = self.aws["AWS_ENDPOINT_URL"]
        local = {
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_INDEX_URL": f"{endpoint}/there-is-no-package-index/",
            "PIP_RETRIES": "0",
            "S3_ENDPOINT": endpoint,  # TensorFlow uses this for s3:// paths.
            **dict.fromkeys(_THREAD_VARIABLES, "1"),
        }
        allowed = {
            name: value
            for name, value in (defaults | local | host.environment).items()
            if not name.startswith(("AWS_ENDPOINT_URL", "AWS_SESSION_TOKEN"))
        }
        if "S3_ENDPOINT_URL" in allowed:  # The toolkit reads this, and an older SDK's local mode sets it.
            allowed["S3_ENDPOINT_URL"] = endpoint
        return allowed | self.aws | ({} if host.gpu else {"CUDA_VISIBLE_DEVICES": ""})


class Host(ABC):
    """A running host. Its init process reads the stop pipe, so it dies with the process that started it."""

    output: IO[bytes]  # This carries standard output and error, and ends when the host does.
    _stop_pipe: IO[bytes]

    def terminate(self) -> None:
        """Send SIGTERM to the host's processes."""
        with suppress(BrokenPipeError, ValueError):
            self._stop_pipe.write(b"\n")

    def kill(self) -> None:
        """Kill the host's processes, if any are left."""
        self._stop_pipe.close()

    @abstractmethod
    def wait(self) -> int:
        """Return the host's exit code. Call this after its output has ended."""


class Hosts(Protocol):
    """A way of starting hosts."""

    def evidence(self) -> dict[str, Any]:
        """Return what really runs the job: this kind of host, and its runtime or image."""

    def start(self, cluster: ClusterSpec, on_wait: OnWait) -> AbstractContextManager[Sequence[Host]]:
        """Run the hosts until the context ends. Raise LocalBackendError if this kind cannot run them."""

    def diagnose(self, host: HostSpec, log: list[str]) -> str | None:
        """Return the limitation of this kind that an ended host ran into, with the remedy, or None.

        `log` holds the host's last lines of output if it failed, and is empty otherwise.
        """


class ChildProcessHost(Host):
    """A host whose init process is a child of this one, with namespaces or without."""

    def __init__(self, host: HostSpec, config: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        host.error_file.touch()
        host.control.mkdir()
        path, reports = (
            host.folder / "init.json",
            {"error_file": host.error_file, "usage_file": host.usage_file},
        )
        path.write_text(json.dumps(config | reports, default=str))
        self._process = subprocess.Popen(
            script_command("init", str(path)),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=descriptors,
            start_new_session=True,
        )
        self._stop_pipe = cast(IO[bytes], self._process.stdin)
        self.output = cast(IO[bytes], self._process.stdout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.wait()

    def wait(self) -> int:
        return self._process.wait()


def script_code(module: str, source_root: str, statement: str = "main()") -> str:
    """Return Python code that imports a script from `inside` and runs the statement."""
    return (
        f"import sys; sys.path.append({source_root!a}); "
        f"from relgate.backends.local.hosts.inside.{module} import main; {statement}"
    )


def script_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs a script from `inside`. It skips site-packages, to start quickly."""
    return [sys.executable, "-ISc", script_code(module, str(SOURCE_ROOT)), *arguments]


def last_lines(log: list[str]) -> str:
    """Return the end of a failed host's log, where the error that ended it is."""
    return "\n".join("\n".join(log).splitlines()[-20:])
