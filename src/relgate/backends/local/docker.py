"""A stand-in for the `docker` commands of the SDK's local mode, which runs the job on local hosts.

Its arguments are the backend's scratch folder, the env, the caller's process id, and then docker's.
"""

import sys
from pathlib import Path

from pytest_relgate._protocol import history
from pytest_relgate._protocol.events import InfraError
from pytest_relgate._protocol.runtime import LOCAL_TROUBLE
from relgate.backends.local.errors import LocalTrouble


def main(arguments: list[str]) -> int:
    scratch, env, parent, *command = arguments
    try:
        match command:
            case ["compose", "version", *_]:
                print("Docker Compose version v2 (relgate's stand-in)")
            case ["images", "-q", _]:
                print("relgate")  # so that the SDK pulls nothing
            case ["compose", "-f", file, "up", *options] if "--detach" not in options:
                from relgate.backends.local.local_mode import compose_up

                return compose_up(Path(file), scratch=Path(scratch), env=env, parent=int(parent))
            case _:
                raise LocalTrouble(
                    f"`docker {' '.join(command)}` reached relgate's stand-in, which only trains for "
                    "the SDK's local mode. Call a real docker by its full path."
                )
    except LocalTrouble as trouble:
        if found := history.parent_worker():
            journal, worker = found
            journal.write(InfraError(worker.attempt_id, str(trouble)))
        print(f"{LOCAL_TROUBLE}: {trouble}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
