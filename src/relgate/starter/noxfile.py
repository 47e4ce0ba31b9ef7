"""Register the release gate's nox sessions, which come from gate.toml."""

import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

RELGATE = "@SOURCE@"

# If this nox cannot import relgate, install relgate in its own venv and run that venv's nox instead.
if importlib.util.find_spec("relgate") is None:
    driver = Path(__file__).resolve().parent / ".nox" / "driver"
    stamp = driver / "installed-from"
    if not stamp.exists() or stamp.read_text() != RELGATE:
        venv.create(driver, clear=True, with_pip=True)
        (driver / ".gitignore").write_text("*\n")
        if subprocess.call([driver / "bin" / "python", "-m", "pip", "install", "--quiet", RELGATE]):
            sys.exit(f"relgate cannot be installed from {RELGATE}. Correct RELGATE in noxfile.py.")
        stamp.write_text(RELGATE)
    os.execv(driver / "bin" / "nox", sys.argv)

from relgate import sessions  # noqa: E402

sessions.register(__file__)
