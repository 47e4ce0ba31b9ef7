"""Runs a tuning job's trials, a few at a time, and decides how the job ends."""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from pytest_relgate._protocol.runtime import LOCAL_TROUBLE
from relgate.backends.local.errors import ApiError, JobFailure, LocalBackendError, failure_reason
from relgate.backends.local.training.job import Parent, TrainingJob
from relgate.backends.local.tuning.job import OBJECTIVE, Trial, TuningJob, best, score
from relgate.backends.local.tuning.search import Definition
from relgate.backends.local.tuning.space import Point
from relgate.backends.local.wire import Json

Launch = Callable[[Json, Parent], TrainingJob]

_POLL_SECONDS = 0.05
_ATTEMPTS = 5  # the service gives up when this many trials have failed and none has succeeded
_logger = logging.getLogger(__name__)


class Tuner:
    def __init__(self, job: TuningJob, launch: Launch) -> None:
        self._job = job
        self._launch = launch

    def run(self) -> None:
        """Returns when the job and all its trials have ended, come what may."""
        job = self._job
        if job.note:
            _logger.info("%s in %s: %s", job.name, job.region, job.note)
        try:
            self._search()
            failure = ""
        except ApiError as error:
            failure = failure_reason(
                error if isinstance(error, LocalBackendError) else JobFailure(str(error))
            )
        except Exception as error:
            _logger.exception("%s in %s broke the backend", job.name, job.region)
            failure = failure_reason(
                LocalBackendError(f"The backend failed with {error!r}. See its server.log.")
            )
        self._stop_trials()
        failure = failure or _failure(job.summaries())
        _logger.info("%s in %s ended. %s", job.name, job.region, failure)
        job.end(failure)

    def _search(self) -> None:
        job = self._job
        waiting = job.search.trials()
        upcoming = next(waiting, None)
        while True:
            running = len(self._running())
            if job.search.max_runtime and job.runtime > job.search.max_runtime:
                job.stop()
            if job.stopping.is_set() or not (upcoming or running) or self._is_settled():
                return
            if upcoming and running < job.search.parallel and self._start(*upcoming):
                upcoming = next(waiting, None)
            else:
                time.sleep(_POLL_SECONDS)

    def _start(self, definition: Definition, point: Point) -> bool:
        """Start a trial, unless the account's quota is in use."""
        job = self._job
        name = f"{job.name}-{len(job.trials) + 1:03}-{secrets.token_hex(4)}"
        tags = [{"Key": key, "Value": value} for key, value in job.tags.items()]
        try:
            trial = self._launch(definition.request(name, point) | {"Tags": tags}, job)
        except ApiError as error:
            if error.code != "ResourceLimitExceeded":
                raise
            return False
        job.trials.append(Trial(trial, definition, point))
        return True

    def _is_settled(self) -> bool:
        """Whether the target is reached, or further trials are pointless."""
        summaries, target = self._job.summaries(), self._job.search.target
        if _local_trouble(summaries):
            return True
        if winner := best(summaries):
            reached = winner[OBJECTIVE]
            return target is not None and score(reached, reached["Value"]) >= score(reached, target)
        statuses = [summary["TrainingJobStatus"] for summary in summaries]
        return statuses.count("Failed") >= _ATTEMPTS and "Completed" not in statuses

    def _running(self) -> list[TrainingJob]:
        return [trial.job for trial in self._job.trials if not trial.job.ended.is_set()]

    def _stop_trials(self) -> None:
        running = self._running()
        for trial in running:
            with suppress(ApiError):  # it has just ended
                trial.stop()
        for trial in running:
            trial.ended.wait()


def _local_trouble(summaries: list[Json]) -> str:
    reasons = (summary.get("FailureReason", "") for summary in summaries)
    return next((reason for reason in reasons if reason.startswith(f"{LOCAL_TROUBLE}:")), "")


def _failure(summaries: list[Json]) -> str:
    if (trouble := _local_trouble(summaries)) or best(summaries):
        return trouble
    if any(summary["TrainingJobStatus"] == "Completed" for summary in summaries):
        return (
            f"No objective metrics found after running {len(summaries)} training jobs. "
            "Please ensure that the algorithm emits the objective metric as its regular expression defines."
        )
    return (
        f"No training job succeeded after {len(summaries)} attempts. "
        "Please take a look at the training job failures to get more details."
    )
