"""Hosts as plain processes, for machines that forbid namespaces. They share the machine's files and ports."""

import json
import re
import shlex
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pytest_relgate._protocol.runtime import Runtime
from relgate.backends.local.errors import LocalBackendError
from relgate.backends.local.hosts import limitations, toolkit
from relgate.backends.local.hosts.base import (
    OPT_ML,
    ChildProcessHost,
    ClusterSpec,
    Host,
    HostSpec,
    OnWait,
    Task,
    last_lines,
    try_to_lock,
    wait_for,
)
from relgate.backends.local.settings import HostKind

_OPT_ML = re.compile(r"(?<![\w./-])/opt/ml(?![\w.-])")
_SAME_PORT_ON_EVERY_HOST = (
    "sagemaker_parameter_server_enabled",
    "sagemaker_multi_worker_mirrored_strategy_enabled",
    "sagemaker_mpi_enabled",
)
# Each pattern matches a line of the log that shows a limitation of plain processes.
_LIMITATIONS = {
    rf"(?im)^(?=.*{_OPT_ML.pattern}).*(no such file|nonexistent|not exist|permission denied).*": (
        "it uses a fixed path under /opt/ml"
    ),
    r"(?im)^(?=.*\b(7777|222[23])\b).*address already in use.*": "a fixed port of the toolkit is taken",
    r"(?m)^.*Read-only file system.*": "it writes to the shared runtime",
    r"(?m)^.*(Permission denied: '/|cannot (create|touch) .*/.*Permission denied).*": (
        "it writes outside the job's folders"
    ),
}


class ProcessHosts:
    def __init__(self, runtime: Runtime, *, remedy: str) -> None:
        self._runtime = runtime
        self._remedy = remedy

    def evidence(self) -> dict[str, Any]:
        return {**self._runtime.evidence(), "hosts": HostKind.PROCESSES.value}

    @contextmanager
    def start(self, cluster: ClusterSpec, on_wait: OnWait) -> Iterator[Sequence[Host]]:
        for host in cluster.hosts:
            cluster.copy_files(host)
        self._check_supported(cluster)
        with ExitStack() as stack:
            names = {host.name: host.name for host in cluster.hosts}
            if len(cluster.hosts) > 1:
                # Programs that are not Python must find the other hosts too, so addresses replace names.
                names = {name: f"127.0.0.{number}" for number, name in enumerate(names, 1)}
                lock = stack.enter_context(socket.socket(socket.AF_UNIX))
                wait_for(
                    lambda: try_to_lock(lock, "fixed-ports"), "waiting for the toolkit's fixed ports", on_wait
                )
            yield [
                stack.enter_context(ChildProcessHost(host, _prepare(self._runtime, cluster, host, names)))
                for host in cluster.hosts
            ]

    def diagnose(self, host: HostSpec, log: list[str]) -> str | None:
        if error := host.reported_error():
            return self._cannot_run(error)
        # An error that names the host's folder is the job's fault.
        lines = [line[:500] for line in last_lines(log).splitlines() if str(host.folder) not in line]
        for pattern, limitation in _LIMITATIONS.items():
            if match := re.search(pattern, "\n".join(lines)):
                return self._cannot_run(f"{limitation} ({match[0].strip()})")
        return limitations.of_runtime(log)

    def _check_supported(self, cluster: ClusterSpec) -> None:
        """Raise LocalBackendError if the job asks for something that needs namespaces."""
        if cluster.task is Task.SERVE:
            raise LocalBackendError(self._cannot_run("a model's server needs port 8080 to itself"))
        if cluster.isolated:
            raise LocalBackendError(self._cannot_run("it asks for network isolation"))
        for setting in _SAME_PORT_ON_EVERY_HOST:
            if len(cluster.hosts) > 1 and cluster.hyperparameters.get(setting, "").lower() == "true":
                raise LocalBackendError(
                    self._cannot_run(f"with {setting} every host listens on the same port")
                )
        for host in cluster.hosts:
            if shlex.quote(str(host.folder)) != str(host.folder):
                raise LocalBackendError(
                    f"The toolkit passes {host.folder} to a shell unquoted. "
                    "Set TMPDIR to a path without spaces or special characters."
                )
            for target in host.mounts:
                if not Path(target).is_relative_to(OPT_ML):
                    raise LocalBackendError(self._cannot_run(f"it needs a private folder at {target}"))

    def _cannot_run(self, cause: str) -> str:
        return f"Plain processes cannot run this job: {cause}. {self._remedy}"


def _prepare(runtime: Runtime, cluster: ClusterSpec, host: HostSpec, names: dict[str, str]) -> dict[str, Any]:
    """Create the host's folders and files, and return the configuration of its init process."""
    home, tmp = host.folder / "home", host.folder / "tmp"
    tmp.mkdir()
    toolkit.make_home(runtime, host, seen_as=home)
    _install_guard(runtime, host)
    _link_mounts(host)
    _rewrite_config(host, names)
    _rewrite_sdk_drivers(host, names)
    environment = toolkit.environment(runtime, cluster, host, home=home)
    return {
        "command": [_rewrite_paths(word, host) for word in toolkit.command(runtime, cluster, home=home)],
        "directory": tmp,
        "writable": [host.folder, *host.mounts.values(), "/dev", "/proc", "/tmp", "/var/tmp"],
        "environment": {
            "SMDEBUG_CONFIG_FILE_PATH": host.ml / "input/config/debughookconfig.json",
            **{name: _rewrite_paths(value, host) for name, value in environment.items()},
            "SAGEMAKER_BASE_DIR": host.ml,
            "TMPDIR": tmp,
            "GLOO_SOCKET_IFNAME": "lo",
            # The backend refuses to be a proxy, which stops the programs that the guard cannot.
            **dict.fromkeys(["http_proxy", "https_proxy"], cluster.aws["AWS_ENDPOINT_URL"]),
            "no_proxy": ",".join(["127.0.0.1", "localhost", *names.values()]),
        },
    }


def _install_guard(runtime: Runtime, host: HostSpec) -> None:
    """Make every Python process of the host load inside/guard.py when it starts."""
    packages = toolkit.site_packages(runtime, host.folder / "home")
    shutil.copyfile(Path(__file__).parent / "inside" / "guard.py", packages / "_relgate_guard.py")
    arguments = {
        "error_file": str(host.error_file),
        "runtime": str(toolkit.prefix(runtime)),
        "host_folder": str(host.folder),
        "host_name": host.name,
    }
    (packages / "guard.pth").write_text(f"import _relgate_guard; _relgate_guard.install(**{arguments!a})\n")


def _link_mounts(host: HostSpec) -> None:
    """Create a symbolic link for each mount, because a plain process cannot mount anything."""
    for target, source in sorted(host.mounts.items()):
        link = host.ml / Path(target).relative_to(OPT_ML)
        if link.resolve() != source.resolve():
            if link.is_dir():
                link.rmdir()
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


def _rewrite_config(host: HostSpec, names: dict[str, str]) -> None:
    """Put this host's real folder and the hosts' addresses into the files that the job reads."""
    for path in (*host.ml.glob("input/config/*.json"), *host.ml.glob("config/*.json")):
        text = _rewrite_paths(path.read_text(), host)
        if path.name == "resourceconfig.json":
            config = json.loads(text)
            config |= {"current_host": names[host.name], "network_interface_name": "lo"}
            for group in [config, *config.get("instance_groups", [])]:
                group["hosts"] = [names[name] for name in group["hosts"]]
            text = json.dumps(config)
        path.write_text(text)


def _rewrite_sdk_drivers(host: HostSpec, names: dict[str, str]) -> None:
    """The scripts with which SDK 3 starts a job have /opt/ml and the first host's name written into them."""
    drivers = host.ml / "input/data/sm_drivers"
    if drivers.is_symlink():  # In local mode the hosts share the SDK's own folder.
        shared = drivers.resolve()
        drivers.unlink()
        shutil.copytree(shared, drivers)
    for path in (*drivers.rglob("*.py"), *drivers.rglob("*.sh")):
        text = _rewrite_paths(path.read_text(errors="surrogateescape"), host)
        path.write_text(text.replace('"algo-1"', f'"{names["algo-1"]}"'), errors="surrogateescape")


def _rewrite_paths(text: str, host: HostSpec) -> str:
    return _OPT_ML.sub(lambda _: str(host.ml), text)
