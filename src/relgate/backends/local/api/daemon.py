"""The server's process. It loads nothing until the first connection, and ends when the driver does.

Its arguments are the scratch folder and the descriptor of a listening socket. It exits when its standard
input, a pipe from the driver, gets a byte or is closed.
"""

import os
import select
import signal
import sys
import threading
import traceback
from contextlib import ExitStack
from pathlib import Path

from relgate.backends.local.settings import ServerSettings, remove_scratch

_STOP_PIPE = 0


def main() -> None:
    """Wait for the first connection, serve until the driver stops the server, and clean up."""
    settings, listener = ServerSettings.load(Path(sys.argv[1])), int(sys.argv[2])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ExitStack() as cleanup:
        cleanup.callback(_end_process_group)
        cleanup.callback(remove_scratch, settings.scratch)
        cleanup.callback(settings.server_lock.unlink, missing_ok=True)
        readable, _, _ = select.select([_STOP_PIPE, listener], [], [])
        if _STOP_PIPE not in readable:
            _redirect_output(settings.server_log)
            threading.Thread(target=_serve, args=(settings, listener, cleanup), daemon=True).start()
            os.read(_STOP_PIPE, 1)


def _redirect_output(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _serve(settings: ServerSettings, listener: int, cleanup: ExitStack) -> None:
    """Load and run the server. If it fails, exit, so that clients are refused instead of left waiting."""
    try:
        from relgate.backends.local.api.server import serve

        serve(settings, listener, cleanup)
    except BaseException:
        traceback.print_exc()
        os.kill(os.getpid(), signal.SIGTERM)


def _end_process_group() -> None:
    """End this process, and with it any installer of a runtime that is still running."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.killpg(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
