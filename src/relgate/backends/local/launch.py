"""Starting and stopping the local backend. Importing this is cheap: the server is another process."""

import fcntl
import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Self

import msgspec

from pytest_relgate._process.locks import is_locked
from pytest_relgate._protocol.runtime import RuntimeSource
from relgate.backends.local.faults import Fault
from relgate.backends.local.settings import ANY_ENV, LOOPBACK, Settings, remove_scratch
from relgate.errors import GateError, Undecidable, suggest

HOST_KINDS = ("namespaces", "processes")


class LocalServer:
    """SageMaker on this machine, for as long as the context lasts. Leaving it kills every job.

    A job that asks for one of `images` runs in that image, given by its digest, and not in a runtime.
    An env's `traits` are the words of an image's name that draw a job of ANY_ENV to it.
    `grace` is how long a stopped job has between SIGTERM and SIGKILL.
    """

    endpoint: str

    def __init__(
        self,
        *,
        folder: Path,
        runtimes: Mapping[str, RuntimeSource],
        images: Mapping[str, str] | None = None,
        traits: Mapping[str, Sequence[str]] | None = None,
        faults: Sequence[Fault] = (),
        port: int = 0,
        cores: int | None = None,
        grace: timedelta = timedelta(seconds=10),
    ) -> None:
        self._folder = folder.absolute()
        self._runtimes = dict(runtimes)
        self._images = dict(images or {})
        self._traits = {env: list((traits or {}).get(env, [])) for env in runtimes}
        self._faults = list(faults)
        self._port = port
        self._cores = cores or len(os.sched_getaffinity(0))
        self._grace = grace

    def __enter__(self) -> Self:
        with ExitStack() as stack, _listen(self._port) as listener:
            scratch = Path(tempfile.mkdtemp(prefix="relgate-")).resolve()
            stack.callback(remove_scratch, scratch)
            self._settings = self._settle(scratch, port=listener.getsockname()[1])
            self._settings.save()
            for env in self._runtimes:
                self._write_docker(env)
            server = _start_server(self._settings, listener)
            stack.callback(_stop_server, server)
            self._cleanup = stack.pop_all()
        self.endpoint = self._settings.endpoint
        self.pulse = self._settings.pulse
        self.server_pid = server.pid
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def is_alive(self) -> bool:
        return is_locked(self._settings.pulse)

    def environment(self, env: str) -> dict[str, str]:
        """The variables that make boto3, the SDK and its local mode use this backend for one env."""
        if env not in self._settings.keys:
            raise GateError(f'The local backend has no env "{env}". {suggest(env, self._runtimes)}')
        bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        no_proxy = ",".join(dict.fromkeys(filter(None, [LOOPBACK, "localhost", *bypassed.split(",")])))
        return self._settings.aws_variables(env) | {
            "NO_PROXY": no_proxy,
            "no_proxy": no_proxy,
            "PATH": os.pathsep.join([str(self._docker(env).parent), *os.get_exec_path()]),
        }

    def _settle(self, scratch: Path, *, port: int) -> Settings:
        hosts = os.environ.get("RELGATE_HOSTS", "")
        if hosts and hosts not in HOST_KINDS:
            raise GateError(f'RELGATE_HOSTS: there are no "{hosts}" hosts. {suggest(hosts, HOST_KINDS)}')
        return Settings(
            folder=self._folder,
            scratch=scratch,
            port=port,
            cores=self._cores,
            grace_seconds=self._grace.total_seconds(),
            hosts=hosts,
            runtimes=self._runtimes,
            images=self._images,
            keys={env: "LOCAL" + secrets.token_hex(12).upper() for env in (*self._runtimes, ANY_ENV)},
            secret=secrets.token_hex(20),
            traits=self._traits,
            faults=msgspec.to_builtins(self._faults),
        )

    def _docker(self, env: str) -> Path:
        number = 0 if env == ANY_ENV else list(self._runtimes).index(env)
        return self._settings.scratch / "bin" / str(number) / "docker"

    def _write_docker(self, env: str) -> None:
        # -E, because it is called from an env whose PYTHONPATH is for another Python.
        command = [sys.executable, "-EPm", "relgate.backends.local.docker", str(self._settings.scratch), env]
        script = self._docker(env)
        script.parent.mkdir(parents=True)
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$PPID" "$@"\n')
        script.chmod(0o755)


def why_no_namespaces() -> str:
    """Return why hosts cannot be isolated in namespaces on this machine, or ""."""
    from relgate.backends.local.hosts import choice

    return choice.why_no_namespaces()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port), backlog=socket.SOMAXCONN)
    except (OSError, OverflowError) as error:
        raise Undecidable(
            f"The local backend cannot listen on {LOOPBACK}:{port}: {error}. "
            "Choose another port, and check that the loopback interface is up."
        ) from error


def _start_server(settings: Settings, listener: socket.socket) -> subprocess.Popen[bytes]:
    """Its standard input is a lifeline: the pipe closes when this process ends, in whatever way."""
    with settings.pulse.open("w") as pulse:
        fcntl.flock(pulse, fcntl.LOCK_EX)
        return subprocess.Popen(
            [
                sys.executable,
                "-Pm",
                "relgate.backends.local.daemon",
                str(settings.scratch),
                str(listener.fileno()),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno(), pulse.fileno()],
            env={name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "MOTO_"))},
            start_new_session=True,
        )


def _stop_server(server: subprocess.Popen[bytes]) -> None:
    try:
        server.communicate(b"\n", timeout=10)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
