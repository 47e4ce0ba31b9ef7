"""The operations on training jobs."""

import threading
from collections import Counter

from pytest_relgate._aws import resources
from relgate.backends.local.errors import USE_AWS, LocalBackendError
from relgate.backends.local.sagemaker.call import Call, Handler
from relgate.backends.local.sagemaker.checks import check_training_request
from relgate.backends.local.sagemaker.fates import suffer
from relgate.backends.local.sagemaker.listing import list_jobs
from relgate.backends.local.sagemaker.mishaps import Mishaps
from relgate.backends.local.sagemaker.placement import choose_env
from relgate.backends.local.sagemaker.registry import Registry
from relgate.backends.local.settings import ANY_ENV, ServerSettings
from relgate.backends.local.training.job import Parent, TrainingJob
from relgate.backends.local.training.runner import Runner
from relgate.backends.local.wire import Json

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
    def __init__(self, settings: ServerSettings, runner: Runner, mishaps: Mishaps) -> None:
        self._settings = settings
        self._runner = runner
        self._mishaps = mishaps
        self.registry: Registry[TrainingJob] = Registry("TrainingJob", called="training job")

    def handlers(self) -> dict[str, Handler]:
        return self.registry.handlers() | {
            "CreateTrainingJob": lambda call: {"TrainingJobArn": self.create(call).arn},
            "ListTrainingJobs": self._list,
        }

    def check(self, request: Json, region: str) -> None:
        check_training_request(request, region, self._runner.storage(region))

    def create(self, call: Call, parent: Parent | None = None) -> TrainingJob:
        if not parent:  # a trial's request was checked with its tuning job's
            self.check(call.request, call.region)
        return self.registry.add(call, lambda: self._start(call, parent))

    def admit(self, call: Call, wanted: dict[str, int], *, trial: bool = False) -> None:
        """Raises ApiError unless the account may have these instances as well."""
        if not trial:
            self._mishaps.check_creation(call.request, call.region, wanted)
        running = [job for job in self.registry.in_region(call.region) if not job.ended.is_set()]
        used = Counter(instance.type for job in running for instance in job.instances)
        self._mishaps.check_quotas(call.region, wanted, used)

    def _start(self, call: Call, parent: Parent | None) -> TrainingJob:
        wanted = RESOURCES[ResourceKind.TRAINING].instances(call.request)
        self.admit(call, wanted, trial=parent is not None)
        folder = self._settings.new_job_folder(call.region, call.request["TrainingJobName"])
        env = choose_env(call.request, self._settings.traits) if call.env == ANY_ENV else call.env
        job = TrainingJob(call.request, region=call.region, env=env, folder=folder, parent=parent)
        if fault := self._mishaps.fate(call.region, wanted):
            threading.Thread(target=suffer, args=(job, fault, self._runner.start), daemon=True).start()
        else:
            self._runner.start(job)
        return job

    def _list(self, call: Call) -> Json:
        if lacking := call.request.keys() & {"WarmPoolStatusEquals", "TrainingPlanArnEquals"}:
            raise LocalBackendError(f"The local backend cannot list jobs by {min(lacking)}. {USE_AWS}")
        jobs = [job.describe() for job in self.registry.in_region(call.region)]
        found, more = list_jobs(jobs, call.request, kind="TrainingJob")
        return {
            "TrainingJobSummaries": [{key: job[key] for key in _SUMMARY if key in job} for job in found],
            **more,
        }
