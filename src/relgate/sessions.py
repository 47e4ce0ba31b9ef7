"""The gate's nox sessions. A noxfile calls `register(__file__)`."""

import logging
import os
import re
import sys
from pathlib import Path

import nox
import nox.registry

from pytest_relgate._protocol import variables
from relgate import cli, config
from relgate.errors import GateError, suggest


def register(noxfile: str) -> None:
    """Add `release`, `verdict`, `lock` and a session for each suite of the gate.toml beside the noxfile.

    None of them has a venv. Each runs a relgate command, which starts a nox session for each suite and env.
    """
    try:
        project = config.load(Path(noxfile).parent)
    except GateError as error:
        print(f"relgate: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    logging.getLogger("nox").addFilter(_suggest_session)
    _add("release", "Run every suite, then give the verdict.", "run", default=True)
    for name in project.gate.suites:
        envs = ", ".join(
            f"{env} (Python {project.gate.envs[env].python})" for env in project.default_envs(name)
        )
        _add(name, f"Run this suite{f' in {envs}' if envs else ''}.", "run", name)
    _add("verdict", "Judge a run again from its files.", "verdict")
    _add("lock", "Compile envs/*/*.in to hashed locks.", "lock")


def _add(name: str, description: str, *command: str, default: bool = False) -> None:
    def session(session: nox.Session) -> None:
        options = session._runner.global_config  # nox has no public way to read its own options.
        if options.install_only and command[0] != "run":
            session.log("Skipping this session, as --install-only is set.")
            return
        if Path(options.envdir).resolve() != Path(".nox").resolve():
            os.environ[variables.NOX_ENVS_DIR] = f"{options.envdir}/envs"
        words = ["install", *command[1:]] if options.install_only else command
        # nox shows every logger's debug messages, and those of botocore include signed request headers.
        root_logger = logging.getLogger()
        level = root_logger.level
        root_logger.setLevel(logging.WARNING)
        try:
            code = cli.call([*(["--verbose"] if options.verbose else []), *words, *session.posargs])
        finally:
            root_logger.setLevel(level)
        if code:
            session.error(f"exit code {code}")

    session.__doc__ = description
    nox.session(name=name, venv_backend="none", default=default)(session)


def _suggest_session(record: logging.LogRecord) -> bool:
    """nox names a session that it cannot find, but not the nearest one that it has."""
    if misspelt := re.match(r"Sessions not found: ([\w-]+)", record.getMessage()):
        record.msg, record.args = f"{record.getMessage()}. {suggest(misspelt[1], nox.registry.get())}", ()
    return True
