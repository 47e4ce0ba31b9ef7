"""What a job waits for before it starts: its runtime, and a core for each host."""

import fcntl
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path

from pytest_relgate._process.locks import Slots, is_locked
from pytest_relgate._protocol.runtime import Runtime, RuntimeSource, RuntimeUnavailable
from relgate.backends.local.errors import LocalTrouble

# Called again and again during a wait, with its reason. It may raise, to give up.
Waiting = Callable[[str], None]

POLL_SECONDS = 0.05


class Runtimes:
    """Each env's runtime, installed once, when the first job asks. A failed install is tried again."""

    def __init__(self, sources: Mapping[str, RuntimeSource]) -> None:
        self._sources = sources
        self._installs: dict[str, Future[Runtime]] = {}
        self._lock = threading.Lock()

    def get(self, env: str, waiting: Waiting) -> Runtime:
        with self._lock:
            install = self._installs.get(env)
            if install is None or (install.done() and install.exception()):
                install = self._installs[env] = Future()
                threading.Thread(target=self._install, args=(env, install), daemon=True).start()
        while wait([install], POLL_SECONDS).not_done:
            waiting(f"installing the runtime of {env}")
        try:
            return install.result()
        except RuntimeUnavailable as error:
            raise LocalTrouble(f"The runtime of {env} is unavailable: {error}") from error
        except (OSError, ValueError) as error:
            raise LocalTrouble(
                f"The installer of the runtime of {env} did not work: {error}. Reinstall relgate."
            ) from error

    def _install(self, env: str, install: Future[Runtime]) -> None:
        try:
            install.set_result(self._sources[env].get())
        except Exception as error:
            install.set_exception(error)


class Cores:
    """This machine's cores, shared between processes, first come first served."""

    def __init__(self, folder: Path, count: int) -> None:
        self._slots = Slots(folder / "cores", count)
        self._queue = folder / "queue"

    @contextmanager
    def held(self, hosts: int, waiting: Waiting) -> Iterator[None]:
        """Hold a core for each host, or all of them if there are fewer."""
        wanted = min(hosts, self._slots.size)
        with self._ticket() as ticket:
            while not (held := self._is_first(ticket) and self._slots.take(wanted)):
                waiting(f"waiting for {wanted} of this machine's {self._slots.size} cores")
                time.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            held.release()

    @contextmanager
    def _ticket(self) -> Iterator[Path]:
        """A place in the queue. Only a locked ticket counts, so that a dead process holds up nobody."""
        self._queue.mkdir(exist_ok=True)
        ticket = self._queue / f"{time.monotonic_ns():020}-{uuid.uuid4().hex}"
        with ticket.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield ticket
            finally:
                ticket.unlink(missing_ok=True)

    def _is_first(self, ticket: Path) -> bool:
        return not any(other < ticket and is_locked(other) for other in self._queue.iterdir())
