"""Starting and stopping the server of an endpoint or a transform in the SDK's local mode.

The SDK pings a port every 5 s for two minutes. It would not notice that its server has failed, and it would
give up on one that waits for its runtime. It would also take another test's server for its own.
"""

from __future__ import annotations

import sys
from typing import Any

from pytest_relgate._process.unpatched import now, real
from pytest_relgate._protocol import history
from pytest_relgate._protocol.events import Job

GAVE_UP = "Giving up, endpoint didn't launch correctly"  # These are the SDK's own words.
_POLL_SECONDS = 0.1
_DOCKER_START_SECONDS = 60


def patch(module: Any) -> None:
    container = getattr(module, "_SageMakerContainer", None)
    if container is None or not hasattr(module, "_wait_for_serving_container"):
        return
    serve, wait_as_sdk = container.serve, module._wait_for_serving_container
    started_at = [0.0]

    def serve_and_note_time(*args: Any, **kwargs: Any) -> Any:
        started_at[0] = now()
        return serve(*args, **kwargs)

    def wait(port: int) -> None:
        __tracebackhide__ = True
        if not _wait_by_journal(module, port, since=started_at[0]):
            wait_as_sdk(port)

    container.serve, module._wait_for_serving_container = serve_and_note_time, wait
    # The SDK first signals each process below `docker`, and fails if one has ended with its parent.
    hosting = getattr(sys.modules[container.__module__], "_HostingContainer", None)
    if hosting:
        hosting.down = lambda thread: thread.process.terminate()


def _wait_by_journal(module: Any, port: int, *, since: float) -> bool:
    """Wait until the server answers a ping. Return False if the stand-in docker was not asked for one."""
    follow = history.follow_parent_worker()
    asked_at, give_up_at = now(), None
    while follow and since:
        servers = (job for job in follow().jobs.values() if job.port == port and job.created >= since)
        server = next(servers, None)
        if server is None and now() - asked_at > _DOCKER_START_SECONDS:
            break
        if server and server.ended:
            raise RuntimeError(f"{GAVE_UP}. {server.reason}")
        if server and server.started:
            give_up_at = give_up_at or now() + module.HEALTH_CHECK_TIMEOUT_LIMIT
            if module._perform_request(f"http://localhost:{port}/ping")[1] == 200:
                return True
            if now() > give_up_at:
                raise RuntimeError(GAVE_UP)
        real.sleep(_POLL_SECONDS)
    return False


def failed_server(error: BaseException, jobs: list[Job]) -> Job | None:
    """Return the server whose failure the error reports, if it is such an error."""
    failed = (job for job in reversed(jobs) if job.port and job.failed)
    return next((job for job in failed if str(error) == f"{GAVE_UP}. {job.reason}"), None)
