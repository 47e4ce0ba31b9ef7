"""Runs one job of the SDK's local mode, in the stand-in docker's process, and keeps its journal."""

import dataclasses
import json
import os
import re
import signal
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_relgate._process.locks import is_locked
from pytest_relgate._protocol import history, variables
from pytest_relgate._protocol.events import Event, Job, Waiting
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.resources import ResourceKind
from relgate.backends.local.admission import Cores, Runtimes
from relgate.backends.local.cluster import evidence, run_cluster
from relgate.backends.local.compose import ComposedJob
from relgate.backends.local.errors import Abandoned, JobFailure, LocalTrouble, failure_reason
from relgate.backends.local.hosts.base import ClusterSpec
from relgate.backends.local.hosts.choice import choose_hosts
from relgate.backends.local.settings import Settings, remove_scratch

# Not 130, even after SIGINT: the SDK takes that for success.
_EXIT_CODES = {"Completed": 0, "Failed": 1, "Stopped": 143}


def compose_up(file: Path, *, scratch: Path, env: str, parent: int) -> int:
    """Run the job and return docker's exit code. Raises LocalTrouble if it cannot be served."""
    settings = Settings.load(scratch)
    folder = Path(tempfile.mkdtemp(prefix="job-", dir=scratch))
    try:
        composed = ComposedJob.read(file, folder)
        composed = dataclasses.replace(composed, image=os.environ.get(variables.IMAGE) or composed.image)
        return _EXIT_CODES[_LocalJob(composed, settings, env, parent).run()]
    finally:
        remove_scratch(folder)


class _LocalJob:
    def __init__(self, composed: ComposedJob, settings: Settings, env: str, parent: int) -> None:
        self._composed = composed
        self._settings = settings
        self._env = env
        self._parent = parent
        self._journal: Journal | None
        self._journal, worker = history.parent_worker() or (None, history.Worker(""))
        self._attempt = worker.attempt_id
        self._job = Job(
            self._attempt,
            ResourceKind.LOCAL_MODE,
            composed.name,
            "",
            image=composed.image,
            instances=composed.instances,
            fixture=worker.fixture,
        )
        self._tails = {host.name: deque[str](maxlen=40) for host in composed.hosts}
        self._printing = threading.Lock()
        self._waits_for = ""
        self._signalled = False

    def run(self) -> str:
        """Return the job's last status."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        self._update(status="InProgress")
        try:
            self._end("Completed" if self._train() else "Stopped")
        except Abandoned:
            self._end("Stopped")
        except (JobFailure, LocalTrouble) as error:
            self._fail(error)
        except OSError as error:
            self._fail(LocalTrouble(f"{error}. Check the disk that holds {self._settings.scratch}."))
        return self._job.status

    def _fail(self, error: JobFailure | LocalTrouble) -> None:
        if not is_locked(self._settings.pulse):  # the backend has ended, and taken the job's files along
            self._end("Stopped")
            return
        if isinstance(error, JobFailure):
            self._tails[error.host] = self._tails.pop(error.host)  # last, where a reader looks
        self._end("Failed", failure_reason(error))
        if isinstance(error, LocalTrouble):
            raise error
        self._print(f"{failure_reason(error)}\n")

    def _train(self) -> bool:
        composed, settings = self._composed, self._settings
        folder = settings.new_job_folder("local", re.sub(r"[^\w-]", "_", composed.name)[:100] or "job")
        request = {"image": composed.image, "instances": composed.instances, **composed.hyperparameters}
        (folder / "request.json").write_text(json.dumps(request, indent=2) + "\n")
        if os.environ.get(variables.IMAGE) and composed.image not in settings.images:
            raise LocalTrouble(
                f"{variables.IMAGE} names {composed.image}, which is not an image of this run. "
                "Leave that variable to relgate, and give the image with --image ENV=IMAGE."
            )
        runtimes = Runtimes(settings.runtimes)
        hosts = choose_hosts(settings, runtimes, self.waiting, env=self._env, image=composed.image)
        self._update(ran=evidence(hosts, folder))
        spec = ClusterSpec(
            hosts=composed.hosts,
            image=composed.image,
            hyperparameters=composed.hyperparameters,
            entrypoint=composed.entrypoint,
            arguments=[],
            aws=settings.aws_variables(self._env),
            port=settings.port,
        )
        with Cores(settings.scratch, settings.cores).held(len(spec.hosts), self.waiting):
            return run_cluster(hosts, spec, self, logs=folder, grace=settings.grace_seconds)

    def waiting(self, reason: str) -> None:
        if self.wants_stop():
            raise Abandoned
        self._wait_for(reason)

    def started(self) -> None:
        self._wait_for("")

    def heard(self, host: str, lines: list[str]) -> None:
        labelled = [f"{host}  | {line}\n" for line in lines]
        self._tails[host].extend(labelled)
        self._print("".join(labelled))

    def wants_stop(self) -> bool:
        if os.getppid() != self._parent or not is_locked(self._settings.pulse):
            raise Abandoned
        return self._signalled

    def _on_signal(self, *_: object) -> None:
        self._signalled = True

    def _print(self, text: str) -> None:
        data = text.encode()
        with self._printing, suppress(BrokenPipeError):
            while data:
                data = data[os.write(1, data) :]

    def _wait_for(self, reason: str) -> None:
        if reason != self._waits_for:
            self._waits_for = reason
            self._write(Waiting(self._attempt, reason))
            self._print(reason and f"relgate: {reason}\n")

    def _end(self, status: str, reason: str = "") -> None:
        self._wait_for("")
        tail = (
            "" if status == "Completed" else "".join("".join(lines)[-8000:] for lines in self._tails.values())
        )
        stopper = "interrupt" if os.getppid() == self._parent else "crash"
        self._update(
            status=status, reason=reason, log_tail=tail, stopped_by=stopper if status == "Stopped" else ""
        )

    def _update(self, **changes: Any) -> None:
        self._job = dataclasses.replace(self._job, at=time.time(), **changes)
        self._write(self._job)

    def _write(self, record: Event) -> None:
        if self._journal:
            self._journal.write(record)
