"""Gives each training job a thread, and sees to it that the job ends with a status, come what may."""

import json
import logging
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from relgate.backends.local.errors import JobCancelled, JobFailure, LocalBackendError, failure_reason
from relgate.backends.local.hosts.cluster import HostPool
from relgate.backends.local.settings import ServerSettings, remove_scratch
from relgate.backends.local.training.job import TrainingJob
from relgate.backends.local.training.lifecycle import Lifecycle
from relgate.backends.local.training.logs import JobLog
from relgate.backends.local.training.storage import Storage

BACKEND_KEY = "LOCALSERVICE"  # signs the backend's own calls to S3 and Logs
_CLOSING_SECONDS = 8.0
_logger = logging.getLogger(__name__)


class Runner:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._pool = HostPool(settings)
        self._session = boto3.Session(BACKEND_KEY, settings.secret)
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()
        self._running: dict[Lifecycle, TrainingJob] = {}

    def storage(self, region: str) -> Storage:
        return Storage(self._client("s3", region))

    def start(self, job: TrainingJob) -> None:
        (job.folder / "request.json").write_text(json.dumps(job.request, indent=2) + "\n")
        log = JobLog(job, self._client("logs", job.region))
        lifecycle = Lifecycle(job, self._settings, self.storage(job.region), log)
        self._running[lifecycle] = job
        threading.Thread(target=self._run, args=(job, lifecycle), daemon=True).start()

    def close(self) -> None:
        """Kill every job, with no grace and no upload."""
        running, deadline = self._running.copy(), time.monotonic() + _CLOSING_SECONDS
        for lifecycle in running:
            lifecycle.killed = True
        for job in running.values():
            job.ended.wait(deadline - time.monotonic())

    def _run(self, job: TrainingJob, lifecycle: Lifecycle) -> None:
        with ExitStack() as held:
            failure = self._attempt(job, lifecycle, held)
            if lifecycle.killed:
                job.stop()
            _logger.info("%s in %s ended. %s", job.name, job.region, failure)
            job.end(failure)
        del self._running[lifecycle]

    def _attempt(self, job: TrainingJob, lifecycle: Lifecycle, held: ExitStack) -> str:
        """Run the job, and return its FailureReason if it has one."""
        try:
            image = job.request["AlgorithmSpecification"]["TrainingImage"]
            hosts = self._pool.choose(on_wait=lifecycle.on_wait, env=job.env, image=image)
            job.ran = hosts.evidence() | {"folder": str(job.folder)}
            scratch = Path(tempfile.mkdtemp(prefix="job-", dir=self._settings.scratch))
            held.callback(remove_scratch, scratch)
            held.enter_context(self._pool.reserve_cores(len(job.instances), lifecycle.on_wait))
            lifecycle.run(hosts, scratch)
        except JobCancelled:
            pass
        except (JobFailure, LocalBackendError) as error:
            return failure_reason(error)
        except Exception as error:
            _logger.exception("%s in %s broke the backend", job.name, job.region)
            log = self._settings.folder / "server.log"
            return failure_reason(LocalBackendError(f"The backend failed with {error!r}. See {log}."))
        return ""

    def _client(self, service: str, region: str) -> Any:
        config = Config(
            proxies={},
            s3={"addressing_style": "path"},
            max_pool_connections=50,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._lock:
            if (service, region) not in self._clients:
                self._clients[service, region] = self._session.client(
                    service, region, endpoint_url=self._settings.endpoint, config=config
                )
            return self._clients[service, region]
