"""A host as a child process, which is the same for namespaces and for plain processes."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self, cast

from relgate.backends.local.hosts.base import HostSpec

PACKAGES = Path(__file__).resolve().parents[4]


def helper_code(module: str, packages: str, call: str = "main()") -> str:
    return (
        f"import sys; sys.path.append({packages!a}); "
        f"from relgate.backends.local.hosts.inside.{module} import main; {call}"
    )


def helper_command(module: str, *arguments: str) -> list[str]:
    """The command for one of the programs in `inside`, with no site packages, for a quick start."""
    return [sys.executable, "-ISc", helper_code(module, str(PACKAGES)), *arguments]


def trouble_file(host: HostSpec) -> Path:
    """Where the programs inside a host say what they could not do."""
    return host.folder / "trouble"


def reported_trouble(host: HostSpec) -> str:
    return trouble_file(host).read_text(errors="replace").partition("\n")[0]


class HostProcess:
    """The host's first process. Its standard input is a lifeline, so it ends when this process does."""

    def __init__(self, host: HostSpec, orders: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        trouble_file(host).touch()
        path = host.folder / "orders.json"
        path.write_text(json.dumps({**orders, "trouble": trouble_file(host)}, default=str))
        self._process = subprocess.Popen(
            helper_command("init", str(path)),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=descriptors,
            start_new_session=True,
        )
        self._lifeline = cast(IO[bytes], self._process.stdin)
        self.output = cast(IO[bytes], self._process.stdout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.wait()

    def terminate(self) -> None:
        with suppress(BrokenPipeError, ValueError):
            self._lifeline.write(b"\n")

    def kill(self) -> None:
        self._lifeline.close()

    def wait(self) -> int:
        return self._process.wait()
