"""The local backend alone, for scripts and gates that are started elsewhere."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from relgate.backends.local.settings import ANY_ENV
from relgate.config import Project
from relgate.errors import GateError, Undecidable, suggest
from relgate.run import workshop

_POLL_SECONDS = 0.2
_MISLEADING = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_")


def serve(
    project: Project, *, env: str, port: int, faults: tuple[str, ...], faults_file: Path | None
) -> None:
    """Print the variables, and serve until a signal comes. Then every job is killed."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    outside = dict(os.environ)
    order = workshop.Order(envs=_envs(project, env), port=port, faults=faults, faults_file=faults_file)
    with workshop.opened(project, order) as shop:
        if shop.unusable.keys() >= set(order.envs):
            raise Undecidable(shop.unusable[order.envs[0]])
        for name, why in shop.unusable.items():
            _say(f"Jobs of the env {name} will fail. {why}")
        _publish(list(_lines(shop, outside)))
        _say(f"Serving {', '.join(order.envs)} at {shop.local.endpoint}. Stop it with Ctrl-C.")
        _say(f"Until then, the jobs' logs are in {shop.scratch / 'local'}")
        with shop.progress.open("a+") as progress:
            progress.seek(0)
            while not signals:
                if not shop.local.is_alive():
                    raise Undecidable("The local backend's process has ended. Start relgate serve again.")
                sys.stderr.write(progress.read())
                time.sleep(_POLL_SECONDS)


def _envs(project: Project, env: str) -> list[str]:
    known = project.gate.envs
    if env and env not in known:
        raise GateError(f'--env: gate.toml has no env "{env}". {suggest(env, known)}')
    if envs := [env] if env else [name for name, each in known.items() if not each.optional]:
        return envs
    raise GateError("gate.toml has no env that is not optional. Add one, or name one with --env.")


def _lines(shop: workshop.Workshop, outside: dict[str, str]) -> Iterator[str]:
    if misleading := sorted(name for name in outside if name.startswith(_MISLEADING)):
        yield f"unset {shlex.join(misleading)}"
    region = outside.get("AWS_DEFAULT_REGION") or outside.get("AWS_REGION") or shop.project.home_region
    variables = shop.variables(ANY_ENV) | {
        "AWS_DEFAULT_REGION": region,
        "AWS_REGION": region,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(shop.scratch / "plugin"), outside.get("PYTHONPATH")])
        ),
    }
    yield from (f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def _publish(lines: list[str]) -> None:
    """Print the lines and end the output, so that `eval "$(relgate serve &)"` returns."""
    print("\n".join(lines), flush=True)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
