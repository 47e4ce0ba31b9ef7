"""The noxfile of one shard: a single session that runs its suite on its env's Python."""

import json
import os

import nox

from pytest_relgate._protocol import variables

SHARD = json.loads(os.environ.pop(variables.SESSION))


@nox.session(name=SHARD["name"], python=SHARD["python"], venv_backend="uv", reuse_venv=True)
def shard(session: nox.Session) -> None:
    session.chdir(SHARD["root"])
    # The driver decides how long an interrupted pytest has for its teardown.
    session.run(*SHARD["command"], env=SHARD["env"], external=True, interrupt_timeout=None)
