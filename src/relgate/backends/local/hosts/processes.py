"""Hosts as plain processes, for machines that forbid namespaces. They share the files and the ports."""

import errno
import json
import re
import shlex
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pytest_relgate._protocol.runtime import Runtime
from relgate.backends.local.admission import POLL_SECONDS, Waiting
from relgate.backends.local.errors import LocalTrouble
from relgate.backends.local.hosts import toolkit
from relgate.backends.local.hosts.base import OPT_ML, ClusterSpec, Host, HostSpec
from relgate.backends.local.hosts.process import HostProcess, reported_trouble, trouble_file

_OPT_ML = re.compile(r"(?<![\w./-])/opt/ml(?![\w.-])")
_SAME_PORT_ON_EVERY_HOST = (
    "sagemaker_parameter_server_enabled",
    "sagemaker_multi_worker_mirrored_strategy_enabled",
    "sagemaker_mpi_enabled",
)
_LIMITS = {
    rf"(?im)^(?=.*{_OPT_ML.pattern}).*(no such file|nonexistent|not exist|permission denied).*": (
        "it uses a fixed path under /opt/ml"
    ),
    r"(?im)^(?=.*\b(7777|222[23])\b).*address already in use.*": "a fixed port of the toolkit is taken",
    r"(?m)^.*Read-only file system.*": "it writes to the shared runtime",
    r"(?m)^.*(Permission denied: '/|cannot (create|touch) .*/.*Permission denied).*": (
        "it writes outside its own folders"
    ),
}


class Processes:
    def __init__(self, runtime: Runtime, remedy: str) -> None:
        self._runtime = runtime
        self._remedy = remedy

    def evidence(self) -> dict[str, Any]:
        return {**self._runtime.evidence(), "hosts": "processes"}

    @contextmanager
    def start(self, cluster: ClusterSpec, waiting: Waiting) -> Iterator[Sequence[Host]]:
        self._check(cluster)
        # Only a lone host keeps its name: others must be found by programs that are not Python.
        several = len(cluster.hosts) > 1
        names = {
            host.name: f"127.0.0.{n}" if several else host.name for n, host in enumerate(cluster.hosts, 1)
        }
        with ExitStack() as stack:
            if several:
                stack.enter_context(_fixed_ports(waiting))
            yield [
                stack.enter_context(HostProcess(host, _prepare(self._runtime, cluster, host, names)))
                for host in cluster.hosts
            ]

    def trouble(self, host: HostSpec, failure: str) -> str | None:
        if reported := reported_trouble(host):
            return self._cannot(reported)
        # What goes wrong in the host's own folder is the job's doing.
        lines = [line[:500] for line in failure.splitlines()[-20:] if str(host.folder) not in line]
        for pattern, limit in _LIMITS.items():
            if found := re.search(pattern, "\n".join(lines)):
                return self._cannot(f"{limit} ({found[0].strip()})")
        return toolkit.offline_trouble(failure)

    def _check(self, cluster: ClusterSpec) -> None:
        if cluster.isolated:
            raise LocalTrouble(self._cannot("it asks for network isolation"))
        for setting in _SAME_PORT_ON_EVERY_HOST:
            if len(cluster.hosts) > 1 and cluster.hyperparameters.get(setting, "").lower() == "true":
                raise LocalTrouble(self._cannot(f"with {setting} every host listens on the same port"))
        for host in cluster.hosts:
            if shlex.quote(str(host.folder)) != str(host.folder):
                raise LocalTrouble(
                    f"The toolkit passes {host.folder} to a shell unquoted. Set TMPDIR to a plainer path."
                )
            if outside := [target for target in host.mounts if not Path(target).is_relative_to(OPT_ML)]:
                raise LocalTrouble(self._cannot(f"it needs a folder of its own at {outside[0]}"))

    def _cannot(self, why: str) -> str:
        return f"Plain processes cannot run this job: {why}. {self._remedy}"


@contextmanager
def _fixed_ports(waiting: Waiting) -> Iterator[None]:
    """Let one job of several hosts at a time, on the whole machine, have the toolkits' ports."""
    with socket.socket(socket.AF_UNIX) as lock:
        while True:
            try:
                lock.bind("\0relgate-fixed-ports")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            waiting("waiting for the toolkit's fixed ports")
            time.sleep(POLL_SECONDS)
        yield


def _prepare(runtime: Runtime, cluster: ClusterSpec, host: HostSpec, names: dict[str, str]) -> dict[str, Any]:
    home, tmp = host.folder / "home", host.folder / "tmp"
    tmp.mkdir()
    toolkit.make_home(runtime, host, seen_as=home)
    _install_guard(runtime, host)
    _link_mounts(host)
    _rewrite_config(host, names)
    endpoint, direct = cluster.aws["AWS_ENDPOINT_URL"], ",".join(["127.0.0.1", "localhost", *names.values()])
    environment = {
        name: _moved(value, host)
        for name, value in toolkit.environment(runtime, cluster, host, home=home).items()
    }
    return {
        "command": [_moved(word, host) for word in toolkit.command(runtime, cluster, home=home)],
        "directory": tmp,
        "writable": [host.folder, *host.mounts.values(), "/dev", "/proc", "/tmp", "/var/tmp"],
        "environment": {
            "SMDEBUG_CONFIG_FILE_PATH": host.ml / "input/config/debughookconfig.json",
            **environment,
            "SAGEMAKER_BASE_DIR": host.ml,
            "TMPDIR": tmp,
            "GLOO_SOCKET_IFNAME": "lo",
            # The backend refuses to be a proxy, which stops the programs that the guard cannot.
            **dict.fromkeys(["http_proxy", "https_proxy"], endpoint),
            "no_proxy": direct,
        },
    }


def _install_guard(runtime: Runtime, host: HostSpec) -> None:
    packages = toolkit.site_packages(runtime, host.folder / "home")
    shutil.copyfile(Path(__file__).parent / "inside" / "guard.py", packages / "_relgate_guard.py")
    arguments = {
        "trouble": str(trouble_file(host)),
        "runtime": str(toolkit.prefix(runtime)),
        "own": str(host.folder),
        "name": host.name,
    }
    (packages / "guard.pth").write_text(f"import _relgate_guard; _relgate_guard.install(**{arguments!a})\n")


def _link_mounts(host: HostSpec) -> None:
    for target, source in sorted(host.mounts.items()):
        link = host.ml / Path(target).relative_to(OPT_ML)
        if link.resolve() != source.resolve():
            if link.is_dir():
                link.rmdir()
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


def _rewrite_config(host: HostSpec, names: dict[str, str]) -> None:
    """Put this host's real folder and the hosts' addresses into the files that the job reads."""
    for path in (host.ml / "input/config").glob("*.json"):
        text = _moved(path.read_text(), host)
        if path.name == "resourceconfig.json":
            config = json.loads(text)
            config |= {"current_host": names[host.name], "network_interface_name": "lo"}
            for group in [config, *config.get("instance_groups", [])]:
                group["hosts"] = [names[name] for name in group["hosts"]]
            text = json.dumps(config)
        path.write_text(text)


def _moved(text: str, host: HostSpec) -> str:
    return _OPT_ML.sub(lambda _: str(host.ml), text)
