"""The stand-in's command line, which answers the `docker` commands that the SDK's local mode runs.

Its arguments are the backend's scratch folder, the env, the caller's process id, and then docker's.
"""

import sys
from pathlib import Path

from pytest_relgate._protocol import history
from pytest_relgate._protocol.events import InfraError
from relgate.backends.local.errors import LocalBackendError


def main(arguments: list[str]) -> int:
    """Run one docker command and return its exit code."""
    scratch, env, caller_pid, *command = arguments
    try:
        match command:
            case ["compose", "version", *_]:
                print("Docker Compose version v2 (relgate's stand-in)")
            case ["compose", "down", *_] | ["compose", "-f", _, "down", *_]:
                pass  # A job leaves nothing behind once `up` has returned.
            case ["info"]:
                print("relgate's stand-in")
            case ["context", "inspect"]:  # From this, the SDK concludes that its endpoint is on localhost.
                print('[{"Endpoints": {"docker": {"Host": "unix://"}}}]')
            case ["images", "-q", _]:
                print("relgate")  # The SDK pulls nothing if the image seems to be there.
            case ["compose", "-f", file, "up", *options]:
                # The import is here so that the other commands answer quickly.
                from relgate.backends.local.sdk_local_mode import compose

                return compose.up(
                    Path(file),
                    scratch=Path(scratch),
                    env=env,
                    caller_pid=int(caller_pid),
                    detach="--detach" in options,
                )
            case _:
                raise LocalBackendError(
                    f"`docker {' '.join(command)}` reached relgate's stand-in, which only runs the jobs of "
                    "the SDK's local mode. Call a real docker by its full path."
                )
    except Exception as raised:
        error = raised if isinstance(raised, LocalBackendError) else LocalBackendError.of_crash(raised)
        if parent := history.parent_worker():
            journal, worker = parent
            journal.write(InfraError(worker.attempt_id, str(error)))
        print(f"{error.code}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
