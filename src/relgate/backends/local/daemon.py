"""The server's process. It loads nothing until the first connection, and ends when the driver does."""

import os
import select
import signal
import sys
import threading
import traceback
from contextlib import ExitStack
from pathlib import Path

from relgate.backends.local.settings import ServerSettings, remove_scratch

LIFELINE = 0


def main() -> None:
    settings, listener = ServerSettings.load(Path(sys.argv[1])), int(sys.argv[2])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ExitStack() as cleanup:
        cleanup.callback(_end_process_group)
        cleanup.callback(remove_scratch, settings.scratch)
        cleanup.callback(settings.server_lock.unlink, missing_ok=True)
        if LIFELINE not in select.select([LIFELINE, listener], [], [])[0]:
            _log_to(settings.folder / "server.log")
            threading.Thread(target=_serve, args=(settings, listener, cleanup), daemon=True).start()
            os.read(LIFELINE, 1)


def _log_to(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _serve(settings: ServerSettings, listener: int, cleanup: ExitStack) -> None:
    try:
        from relgate.backends.local.server import serve

        serve(settings, listener, cleanup)
    except BaseException:
        traceback.print_exc()
        os.kill(os.getpid(), signal.SIGTERM)  # so that clients are refused, not left waiting


def _end_process_group() -> None:
    """End this process, and with it the installer of a runtime that nothing waits for any more."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.killpg(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
