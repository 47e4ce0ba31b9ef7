"""The sessions for developing relgate itself. `sessions.register` adds those of the suites in gate.toml."""

import importlib.util
import os
import sys
from pathlib import Path

import nox

if importlib.util.find_spec("relgate") is None:  # This nox has no relgate, so run ./noxw instead.
    os.execv(sys.executable, [sys.executable, str(Path(__file__).with_name("noxw")), *sys.argv[1:]])

from relgate import sessions

sessions.register(__file__)

# The Python version of each env under tests/envs.
TEST_ENVS = {
    "newest": "3.12",
    "oldest": "3.8",
    "plugins": "3.9",
    "py38": "3.8",
    "torchserve": "3.9",
}


@nox.session(venv_backend="uv", reuse_venv=True, default=False)
def tests(session: nox.Session) -> None:
    """Run relgate's own tests."""
    _install(session)
    # The tests start hundreds of processes. Without cached bytecode, every one would compile its imports.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.run("pytest", "--numprocesses=auto", "--dist=loadgroup", *session.posargs)


@nox.session(venv_backend="uv", reuse_venv=True, default=False)
def lint(session: nox.Session) -> None:
    """Check style, types and the direction of imports."""
    _install(session)
    session.run("ruff", "check", ".", "noxw")
    session.run("ruff", "format", "--check", ".", "noxw")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(venv_backend="none", default=False)
def drill(session: nox.Session) -> None:
    """Break the candidate in known ways, and require the gate to block each."""
    session.run(sys.executable, "-m", "drill", *session.posargs, interrupt_timeout=None)


@nox.session(venv_backend="none", default=False)
def differential(session: nox.Session) -> None:
    """Compare the gate with plain pytest on generated suites: -- --suites N --first-seed S."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.chdir("tests")
    session.run(sys.executable, "-m", "differential.many_suites", *session.posargs)


@nox.session(name="lock-tools", venv_backend="none", default=False)
def lock_tools(session: nox.Session) -> None:
    """Rewrite the locks of the driver, of the development tools and of the light envs."""
    from uv import find_uv_bin

    from relgate.config import VenvRole
    from relgate.envs import lockfiles

    command = [
        find_uv_bin(),
        *lockfiles.COMPILE_ARGUMENTS,
        "--universal",
        "--python-version",
        "3.11",
        "pyproject.toml",
    ]
    session.run(*command, "--output-file", "envs/driver.txt")
    session.run(
        *command, "--group", "dev", "--constraints", "envs/driver.txt", "--output-file", "envs/dev.txt"
    )
    pythons = {Path("src/relgate/starter/envs/py39"): "3.9", Path("src/relgate/starter/envs/py312"): "3.12"}
    for folder in sorted(Path("tests/envs").glob("*/")):
        if folder.name not in TEST_ENVS:
            session.error(f"{folder} has no Python version. Add it to TEST_ENVS in noxfile.py.")
        pythons[folder] = TEST_ENVS[folder.name]
    for folder, python in pythons.items():
        for role in VenvRole:
            lockfiles.compile_lock((folder / f"{role}.txt").resolve(), python, upgrade=False)


def _install(session: nox.Session) -> None:
    session.install("--quiet", "--require-hashes", "-r", "envs/dev.txt")
    session.install("--quiet", "--no-deps", "-e", ".")
