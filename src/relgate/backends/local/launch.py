"""Starts and stops the local backend. Importing this is cheap, because the server is another process."""

import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Self

import msgspec

from pytest_relgate._process.locks import is_locked
from pytest_relgate._protocol import variables
from pytest_relgate._protocol.runtime import RuntimeSource
from relgate import files, machine
from relgate.backends.local.faults import Fault
from relgate.backends.local.settings import ANY_ENV, LOOPBACK, HostKind, ServerSettings, remove_scratch
from relgate.errors import GateError, Undecidable, suggest
from relgate.iam.policies import Policies

_SERVER_MODULE = "relgate.backends.local.api.daemon"
_DOCKER_MODULE = "relgate.backends.local.sdk_local_mode.docker"


@dataclass(kw_only=True)
class LocalServer:
    """Runs SageMaker on this machine for as long as the context lasts. Leaving it kills every job.

    `images` maps URIs to digests. A job that asks for one of them runs in that image, not in a runtime.
    `traits` lists words for each env. A job of ANY_ENV gets the env whose words are in its image's name.
    `hidden` are folders that no isolated job sees, even if they lie in a system folder such as /usr/src.
    `s3_sources` maps S3 URIs to the files and folders that S3 starts with, in buckets of `home_region`.
    `files` maps paths on every host to the files and folders that are copied there.
    `serve_commands` holds what starts a model's server in each env's runtime.
    `grace` is how long a stopped job has between SIGTERM and SIGKILL.
    """

    folder: Path
    runtimes: Mapping[str, RuntimeSource]
    images: Mapping[str, str] = field(default_factory=dict)
    traits: Mapping[str, list[str]] = field(default_factory=dict)
    faults: Sequence[Fault] = ()
    hidden: Sequence[Path] = ()
    s3_sources: Mapping[str, Path] = field(default_factory=dict)
    files: Mapping[str, Path] = field(default_factory=dict)
    serve_commands: Mapping[str, list[str]] = field(default_factory=dict)
    home_region: str = "us-east-1"
    policies: Policies = field(default_factory=Policies)
    log_name: str = "server.log"
    port: int = 0
    cores: int | None = None
    grace: timedelta = timedelta(seconds=10)

    def __enter__(self) -> Self:
        with ExitStack() as stack, _listen(self.port) as listener:
            scratch = Path(tempfile.mkdtemp(prefix="relgate-")).resolve()
            stack.callback(remove_scratch, scratch)
            self._settings = self._make_settings(scratch, port=listener.getsockname()[1])
            self._settings.save()
            for env in self.runtimes:
                self._write_docker_script(env)
            server = _start_server(self._settings, listener)
            stack.callback(_stop_server, server)
            self._cleanup = stack.pop_all()
        self.endpoint, self.scratch = self._settings.endpoint, scratch
        self.server_pid = server.pid
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def is_alive(self) -> bool:
        return is_locked(self._settings.server_lock)

    def environment(self, env: str) -> dict[str, str]:
        """Return the variables that make boto3, the SDK and its local mode use this backend for one env."""
        if env not in self._settings.keys:
            raise GateError(f'The local backend has no env "{env}". {suggest(env, self.runtimes)}')
        bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        hosts = [LOOPBACK, "localhost", *filter(None, bypassed.split(","))]
        no_proxy = ",".join(dict.fromkeys(hosts))
        return self._settings.aws_variables(env) | {
            "NO_PROXY": no_proxy,
            "no_proxy": no_proxy,
            "PATH": os.pathsep.join([str(self._docker_script(env).parent), *os.get_exec_path()]),
        }

    def _make_settings(self, scratch: Path, *, port: int) -> ServerSettings:
        return ServerSettings(
            folder=self.folder.absolute(),
            scratch=scratch,
            port=port,
            cores=self.cores or machine.cores(),
            grace_seconds=self.grace.total_seconds(),
            host_kind=_requested_host_kind(),
            runtimes=dict(self.runtimes),
            images=dict(self.images),
            keys={env: "LOCAL" + secrets.token_hex(12).upper() for env in (*self.runtimes, ANY_ENV)},
            job_keys={env: "LOCALJOB" + secrets.token_hex(12).upper() for env in self.runtimes},
            caller_policy=self.policies.caller,
            role_policy=self.policies.role,
            log_name=self.log_name,
            secret=secrets.token_hex(20),
            traits={env: self.traits.get(env, []) for env in self.runtimes},
            faults=msgspec.to_builtins(list(self.faults)),
            hidden=[str(folder.resolve()) for folder in self.hidden],
            s3_sources={uri: str(path) for uri, path in self.s3_sources.items()},
            files={target: str(path) for target, path in self.files.items()},
            serve_commands=dict(self.serve_commands),
            home_region=self.home_region,
        )

    def _docker_script(self, env: str) -> Path:
        number = 0 if env == ANY_ENV else list(self.runtimes).index(env)
        return self._settings.scratch / "bin" / str(number) / "docker"

    def _write_docker_script(self, env: str) -> None:
        """Write the `docker` that the SDK's local mode finds on this env's PATH."""
        # Python needs -E, because the caller's PYTHONPATH is meant for another Python.
        command = [sys.executable, "-EPm", _DOCKER_MODULE, str(self._settings.scratch), env]
        script = self._docker_script(env)
        script.parent.mkdir(parents=True)
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$PPID" "$@"\n')
        script.chmod(0o755)


def why_no_namespaces() -> str:
    """Return why hosts cannot be isolated in namespaces on this machine, with the remedy, or ""."""
    if not machine.is_linux():
        return machine.NEEDS_LINUX
    from relgate.backends.local.hosts import namespaces

    with tempfile.TemporaryDirectory(prefix="relgate-") as scratch:
        return namespaces.why_unavailable(Path(scratch))


def _requested_host_kind() -> HostKind | None:
    name = os.environ.get(variables.HOSTS)
    if name and name not in list(HostKind):
        raise GateError(f'{variables.HOSTS}: there are no "{name}" hosts. {suggest(name, HostKind)}')
    return HostKind(name) if name else None


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port), backlog=socket.SOMAXCONN)
    except (OSError, OverflowError) as error:
        raise Undecidable(
            f"The local backend cannot listen on {LOOPBACK}:{port}: {error}. "
            "Choose another port, and check that the loopback interface is up."
        ) from error


def _start_server(settings: ServerSettings, listener: socket.socket) -> subprocess.Popen[bytes]:
    """Start the server. It exits when its standard input closes, so it cannot outlive this process."""
    # The server inherits this lock, so it counts as alive from the start.
    with files.locked(settings.server_lock) as lock:
        return subprocess.Popen(
            [sys.executable, "-Pm", _SERVER_MODULE, str(settings.scratch), str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno(), lock.fileno()],
            env={name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "MOTO_"))},
            start_new_session=True,
        )


def _stop_server(server: subprocess.Popen[bytes]) -> None:
    try:
        server.communicate(b"\n", timeout=10)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
