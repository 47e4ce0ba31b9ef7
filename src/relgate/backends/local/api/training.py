"""The operations on training and tuning jobs."""

import threading
from collections import Counter

from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from relgate.backends.local.api import listing, training_checks, validation
from relgate.backends.local.api.operations import ApiCall, Handler, JobOperations, JobStarter
from relgate.backends.local.errors import USE_AWS, LocalBackendError
from relgate.backends.local.jobs.base import SageMakerJob, pick
from relgate.backends.local.jobs.training import TrainingJob
from relgate.backends.local.jobs.training_run import TrainingRun
from relgate.backends.local.jobs.tuning import OBJECTIVE, SearchPlan, TuningJob


class TrainingOperations(JobOperations[TrainingJob]):
    def __init__(self, starter: JobStarter) -> None:
        super().__init__(TrainingJob, starter)
        self.faults = starter.faults

    def validate(self, request: Json, region: str) -> None:
        training_checks.check_training_request(request, region, self.starter.runner.storage(region))

    def check_quotas(self, region: str, kind: ResourceKind, request: Json) -> None:
        """Raise ApiError unless the quotas hold the request's instances besides those of running jobs."""
        used: Counter[str] = Counter()
        for job in self.in_region(region):
            if not job.ended.is_set():
                used.update(_quota_usage(ResourceKind.TRAINING, job.request))
        self.faults.check_quotas(region, _quota_usage(kind, request), used)

    def start_trial(self, request: Json, parent: SageMakerJob) -> TrainingJob:
        """Start a trial, whose request was validated together with its tuning job's."""
        call = ApiCall(request=request, region=parent.region, env=parent.env)
        return self._add(call, lambda: self._start(call, parent))

    def _create(self, call: ApiCall) -> TrainingJob:
        self.validate(call.request, call.region)
        return self._add(call, lambda: self._start(call, parent=None))

    def _start(self, call: ApiCall, parent: SageMakerJob | None) -> TrainingJob:
        """Start the job, unless a fault or a quota refuses it."""
        instances = RESOURCES[ResourceKind.TRAINING].instances(call.request)
        if not parent:
            self.faults.check_creation(call.request, call.region, instances)
        self.check_quotas(call.region, ResourceKind.TRAINING, call.request)
        place = self.starter.place(call, self.noun, RESOURCES[ResourceKind.TRAINING].image(call.request))
        job = TrainingJob(call.request, **place, parent=parent)
        interruptions = self.faults.interruptions(call.region, instances) if job.is_spot else iter(())
        self.starter.start(TrainingRun(job, self.starter.runner, interruptions), instances)
        return job

    def _list(self, call: ApiCall) -> Json:
        if unsupported := call.request.keys() & {"WarmPoolStatusEquals", "TrainingPlanArnEquals"}:
            raise LocalBackendError(f"The local backend cannot list jobs by {min(unsupported)}. {USE_AWS}")
        descriptions = [job.describe() for job in self.in_region(call.region)]
        page, next_token = listing.list_jobs(descriptions, call.request, noun=self.noun)
        summaries = [listing.summarize(job, self.noun, "TrainingEndTime", "SecondaryStatus") for job in page]
        return {"TrainingJobSummaries": summaries, **next_token}


def _quota_usage(kind: ResourceKind, request: Json) -> dict[str, int]:
    return RESOURCES[kind].quota_usage(request, RESOURCES[kind].instances(request))


class TuningOperations(JobOperations[TuningJob]):
    def __init__(self, training: TrainingOperations) -> None:
        super().__init__(TuningJob, training.starter, names_ignore_case=True)
        self._training = training

    def handlers(self) -> dict[str, Handler]:
        return super().handlers() | {"ListTrainingJobsForHyperParameterTuningJob": self._list_trials}

    def _create(self, call: ApiCall) -> TuningJob:
        training_checks.check_tuning_is_supported(call.request)
        plan = SearchPlan(call.request)
        validation.check_tags(call.request)
        for definition in plan.definitions:
            training_checks.check_trial_definition(definition)
            trial_request = definition.training_request(call.request["HyperParameterTuningJobName"], {})
            self._training.validate(trial_request, call.region)
        return self._add(call, lambda: self._start(call, plan))

    def _start(self, call: ApiCall, plan: SearchPlan) -> TuningJob:
        instances = RESOURCES[ResourceKind.TUNING].instances(call.request)
        self._training.faults.check_creation(call.request, call.region, instances)
        self._training.check_quotas(call.region, ResourceKind.TUNING, call.request)
        job = TuningJob(call.request, plan, region=call.region, env=call.env)
        threading.Thread(target=job.run, args=(self._training.start_trial,), daemon=True).start()
        return job

    def _list(self, call: ApiCall) -> Json:
        descriptions = [job.describe() for job in self.in_region(call.region)]
        page, next_token = listing.list_jobs(descriptions, {"SortBy": "Name"} | call.request, noun=self.noun)
        fields = ("HyperParameterTuningEndTime", "TrainingJobStatusCounters", "ObjectiveStatusCounters")
        summaries = []
        for job in page:
            config = pick(job["HyperParameterTuningJobConfig"], "Strategy", "ResourceLimits")
            summaries.append(listing.summarize(job, self.noun, *fields) | config)
        return {"HyperParameterTuningJobSummaries": summaries, **next_token}

    def _list_trials(self, call: ApiCall) -> Json:
        """Return a page of a tuning job's trials. The order of creation is also that of their names."""
        request, trials = call.request, self.find(call).trial_summaries()
        if "StatusEquals" in request:
            trials = [trial for trial in trials if trial["TrainingJobStatus"] == request["StatusEquals"]]
        if request.get("SortBy") == "FinalObjectiveMetricValue":
            trials = [trial for trial in trials if OBJECTIVE in trial]  # SageMaker leaves the others out too.
            trials.sort(key=lambda trial: trial[OBJECTIVE]["Value"])
        elif request.get("SortBy") == "Status":
            trials.sort(key=lambda trial: trial["TrainingJobStatus"])
        if request.get("SortOrder") == "Descending":
            trials.reverse()
        page, next_token = listing.paginate(trials, request)
        return {"TrainingJobSummaries": page, **next_token}
