"""Finding the names of the packages that the project's repository builds."""

import contextlib
import re
import tomllib
from pathlib import Path

from packaging.utils import canonicalize_name

from relgate import files
from relgate.candidate import git
from relgate.errors import GateError

_NAME_IN_SETUP = {
    "setup.cfg": r"(?m)^name\s*=\s*([\w.-]+)",
    "setup.py": r"""\bname\s*=\s*["']([\w.-]+)["']""",
}


def find(root: Path) -> set[str]:
    """Look in the project's folder, and at the top of its repository."""
    return {name for folder in {root, git.top_folder(root)} for name in _built_in(folder)}


def _built_in(folder: Path) -> set[str]:
    names = []
    with contextlib.suppress(GateError, tomllib.TOMLDecodeError):
        match tomllib.loads(files.read_text(folder / "pyproject.toml")):
            case {"project": {"name": str(name)}} | {"tool": {"poetry": {"name": str(name)}}}:
                names.append(name)
    for file, pattern in _NAME_IN_SETUP.items():
        with contextlib.suppress(GateError):
            names += re.findall(pattern, files.read_text(folder / file))[:1]
    return set(map(canonicalize_name, names))
