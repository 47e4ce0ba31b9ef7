"""The versions of pytest and pytest-xdist that the plugin works with."""

import re
from pathlib import Path

from relgate import files, locks

# The oldest version that works, and the first major version that has not been tried.
SUPPORTED = {"pytest": ("7.0", "10"), "pytest-xdist": ("1.28", "4")}


def problem(lock: Path) -> str:
    """Return why the plugin cannot work in an env with this sdk lock, and the remedy, or ""."""
    from packaging.version import Version

    text = files.read_text(lock)
    pins = locks.read(lock).pins
    source = files.shown(lock.with_suffix(".in"))
    for name, (oldest, untried) in SUPPORTED.items():
        remedy = f'Put "{name}>={oldest},<{untried}" into {source}, then run: relgate lock'
        # A requirement with a URL or an environment marker has no single version to check.
        if name not in pins and not re.search(rf"(?mi)^{name}(\[.*\])?(==| @)", text):
            return f"{files.shown(lock)} has no {name}, which the gate needs to run tests. {remedy}"
        if name in pins and not Version(oldest).release <= (*Version(pins[name]).release, 0) < (
            int(untried),
        ):
            return f"{files.shown(lock)} has {name} {pins[name]}, which relgate does not support. {remedy}"
    xdist, pytest = (Version(pins.get(name, "0")) for name in ("pytest-xdist", "pytest"))
    if 0 < xdist.major < 3 and pytest >= Version("7.2") and "py" not in pins:
        return (
            f"{files.shown(lock)} has pytest-xdist {xdist}, which needs the package py "
            f'beside pytest {pytest}. Put "pytest-xdist>=3" or "py" into {source}, then run: relgate lock'
        )
    return ""
