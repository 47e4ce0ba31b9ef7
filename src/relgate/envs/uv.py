"""Running uv such that only an env's own files decide what is locked and installed."""

import contextlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from uv import find_uv_bin

from pytest_relgate._protocol.redaction import redact

# Each of these names a file of further pins.
_PINNING_VARIABLES = ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE")
_PATH_VARIABLES = re.compile(r"UV_(?!NO_)\w*(_DIR|_FILE|FIND_LINKS|INDEX_URL)|SSL_CERT_(DIR|FILE)|NETRC")
# Some indexes take a token in the path or the query, so only the host and the name of a package's file stay.
_URL_PATH = re.compile(
    r"(https?://(?!docs\.astral\.sh/)[^/\s`]+)(?=/)[^\s`)]*?(/[^/\s`?]+\.(?:whl|zip|tar\.gz))?(?:[?#][^\s`)]*)?(?=[\s`)]|$)"
)

_logger = logging.getLogger(__name__)


class UvError(Exception):
    """uv failed. The message is the end of its output, without credentials."""

    @property
    def is_conflict(self) -> bool:
        """Whether the requirements cannot be met, as opposed to a fault of the network or the machine."""
        return "No solution found" in str(self) and "the network was disabled" not in str(self)

    def one_line(self) -> str:
        return " ".join(re.sub(r"\AUsing Python .*", "", str(self)).split())[-1200:]


def run(
    *arguments: str | Path,
    cwd: Path | None = None,
    requirements: Sequence[str] = (),
    on_line: Callable[[str], None] = lambda line: None,
) -> str:
    """Run uv and return its output. `requirements` are the lines of a file that is its last argument.

    The settings of the user and of the machine apply, such as a mirror. Those of the repository do not.
    """
    with tempfile.TemporaryDirectory(prefix="relgate-uv-") as project:
        # uv looks for settings from its project upwards, and stops at the root of a workspace.
        Path(project, "pyproject.toml").write_text("[tool.uv.workspace]\n")
        command = [find_uv_bin(), "--color=never", f"--project={project}", *map(str, arguments)]
        if requirements:  # In a file, an index's credentials stay out of the list of processes.
            Path(project, "requirements.txt").write_text("\n".join(requirements), encoding="utf-8")
            command.append(f"{project}/requirements.txt")
        _logger.info("Running %s.", command)
        lines = []
        with subprocess.Popen(
            command,
            cwd=cwd,
            env=_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as uv:
            try:
                for line in uv.stdout or ():
                    lines.append(_URL_PATH.sub(r"\1/...\2", redact(line.rstrip())))
                    on_line(lines[-1].strip())
            except BaseException:  # A Ctrl-C that was sent to this process alone must end uv too.
                uv.terminate()
                raise
    if uv.returncode:
        raise UvError("\n".join(lines[-20:]))
    return "\n".join(lines)


@contextlib.contextmanager
def copies_of(wheels: Iterable[str | Path]) -> Iterator[list[Path]]:
    """Yield a temporary copy of each wheel, because uv misreads a path that has a "#" in it."""
    with tempfile.TemporaryDirectory(prefix="relgate-wheels-") as folder:
        yield [Path(shutil.copy(wheel, folder)) for wheel in wheels]


def _environment() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _PINNING_VARIABLES}
    for name in filter(_PATH_VARIABLES.fullmatch, variables):  # uv may run in another folder than this.
        parts = variables[name].split(",") if name == "UV_FIND_LINKS" else [variables[name]]
        variables[name] = ",".join(
            str(Path(part).absolute()) if part and "://" not in part else part for part in parts
        )
    # Symbolic links would lead into uv's cache, which an isolated job cannot see.
    if variables.get("UV_LINK_MODE") not in ("copy", "clone"):
        variables["UV_LINK_MODE"] = "hardlink"
    return variables | {"UV_NO_WRAP": "1"}
