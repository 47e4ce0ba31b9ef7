"""The operations on training jobs."""

import json
import threading

from pytest_relgate.runtime import RAN_HEADER
from relgate.local.errors import USE_AWS, LocalTrouble, ServiceError
from relgate.local.sagemaker.call import Call, Handler
from relgate.local.sagemaker.checks import check_training_request
from relgate.local.sagemaker.listing import list_jobs
from relgate.local.settings import Settings
from relgate.local.training.job import TrainingJob
from relgate.local.training.runner import Runner
from relgate.local.wire import Json

_SUMMARY = (
    "TrainingJobName",
    "TrainingJobArn",
    "CreationTime",
    "TrainingEndTime",
    "LastModifiedTime",
    "TrainingJobStatus",
    "SecondaryStatus",
)


class TrainingJobs:
    def __init__(self, settings: Settings, runner: Runner) -> None:
        self._settings = settings
        self._runner = runner
        self._jobs: dict[tuple[str, str], TrainingJob] = {}
        self._lock = threading.Lock()

    def handlers(self) -> dict[str, Handler]:
        return {
            "CreateTrainingJob": lambda call: {"TrainingJobArn": self.create(call).arn},
            "DescribeTrainingJob": self._describe,
            "StopTrainingJob": self._stop,
            "DeleteTrainingJob": self._delete,
            "ListTrainingJobs": self._list,
        }

    def in_region(self, region: str) -> list[TrainingJob]:
        with self._lock:
            return [job for job in self._jobs.values() if job.region == region]

    def create(self, call: Call) -> TrainingJob:
        check_training_request(call.request, call.region, self._runner.storage(call.region))
        name = call.request["TrainingJobName"]
        with self._lock:
            if existing := self._jobs.get((call.region, name)):
                raise ServiceError(
                    "Training job names must be unique within an AWS account and region, "
                    f"and a training job with this name already exists ({existing.arn})",
                    code="ResourceInUse",
                )
            folder = self._settings.new_job_folder(call.region, name)
            job = TrainingJob(call.request, region=call.region, env=call.env, folder=folder)
            self._runner.start(job)
            self._jobs[call.region, name] = job
        return job

    def _find(self, call: Call) -> TrainingJob:
        if job := self._jobs.get((call.region, call.request["TrainingJobName"])):
            return job
        raise ServiceError("Requested resource not found.")

    def _describe(self, call: Call) -> Json:
        job = self._find(call)
        description = job.describe()
        if job.ran:
            call.reply_headers[RAN_HEADER] = json.dumps(job.ran)
        return description

    def _stop(self, call: Call) -> Json:
        self._find(call).stop()
        return {}

    def _delete(self, call: Call) -> Json:
        with self._lock:
            job = self._find(call)
            if not job.ended.is_set():
                raise ServiceError(f"The training job {job.name} has not ended.", code="ResourceInUse")
            del self._jobs[job.region, job.name]
        return {}

    def _list(self, call: Call) -> Json:
        if lacking := call.request.keys() & {"WarmPoolStatusEquals", "TrainingPlanArnEquals"}:
            raise LocalTrouble(f"The local backend cannot list jobs by {min(lacking)}. {USE_AWS}")
        jobs = [job.describe() for job in self.in_region(call.region)]
        found, more = list_jobs(jobs, call.request, kind="TrainingJob")
        return {
            "TrainingJobSummaries": [{key: job[key] for key in _SUMMARY if key in job} for job in found],
            **more,
        }
