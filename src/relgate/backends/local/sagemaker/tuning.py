"""The operations on tuning jobs."""

import threading
from collections.abc import Iterator

from pytest_relgate._aws import resources
from relgate.backends.local.errors import ApiError, LocalBackendError
from relgate.backends.local.sagemaker.call import Call, Handler
from relgate.backends.local.sagemaker.checks import check_unique
from relgate.backends.local.sagemaker.listing import list_jobs, page
from relgate.backends.local.sagemaker.registry import Registry
from relgate.backends.local.sagemaker.training import TrainingJobs
from relgate.backends.local.training.job import Parent, TrainingJob
from relgate.backends.local.tuning.job import OBJECTIVE, TuningJob
from relgate.backends.local.tuning.search import Definition, Search
from relgate.backends.local.tuning.tuner import Tuner
from relgate.backends.local.wire import Json

_KIND = "HyperParameterTuningJob"
_SUMMARY = (
    f"{_KIND}Name",
    f"{_KIND}Arn",
    f"{_KIND}Status",
    "CreationTime",
    "HyperParameterTuningEndTime",
    "LastModifiedTime",
    "TrainingJobStatusCounters",
    "ObjectiveStatusCounters",
)


class TuningJobs:
    def __init__(self, training: TrainingJobs) -> None:
        self._training = training
        self.registry: Registry[TuningJob] = Registry(_KIND, called="tuning job", fold=str.lower)

    def handlers(self) -> dict[str, Handler]:
        return self.registry.handlers() | {
            f"Create{_KIND}": self._create,
            f"List{_KIND}s": self._list,
            f"ListTrainingJobsFor{_KIND}": self._list_trials,
        }

    def _create(self, call: Call) -> Json:
        name = call.request[f"{_KIND}Name"]
        if lacking := next(_unsupported(call.request), None):
            raise LocalBackendError(
                f"{name}: the local backend does not support {lacking}. Leave it out, or use --backend aws."
            )
        search = Search(call.request)
        check_unique("tag keys", (tag["Key"] for tag in call.request.get("Tags", [])))
        for definition in search.definitions:
            _check_definition(definition)
            self._training.check(definition.request(name, {}), call.region)
        return {f"{_KIND}Arn": self.registry.add(call, lambda: self._start(call, search)).arn}

    def _start(self, call: Call, search: Search) -> TuningJob:
        def launch(request: Json, parent: Parent) -> TrainingJob:
            return self._training.create(Call(request=request, region=call.region, env=call.env), parent)

        self._training.admit(call, RESOURCES[ResourceKind.TUNING].instances(call.request))
        job = TuningJob(call.request, search, region=call.region, env=call.env)
        threading.Thread(target=Tuner(job, launch).run, daemon=True).start()
        return job

    def _list(self, call: Call) -> Json:
        jobs = [job.describe() for job in self.registry.in_region(call.region)]
        found, more = list_jobs(jobs, {"SortBy": "Name"} | call.request, kind=_KIND)
        summaries = [
            {key: job[key] for key in _SUMMARY if key in job}
            | {key: job[f"{_KIND}Config"][key] for key in ("Strategy", "ResourceLimits")}
            for job in found
        ]
        return {f"{_KIND}Summaries": summaries, **more}

    def _list_trials(self, call: Call) -> Json:
        request, trials = call.request, self.registry.find(call).summaries()
        status, order = request.get("StatusEquals"), request.get("SortBy", "Name")
        trials = [trial for trial in trials if status in (None, trial["TrainingJobStatus"])]
        if order == "FinalObjectiveMetricValue":  # the service then leaves out the trials that have none
            trials = sorted((t for t in trials if OBJECTIVE in t), key=lambda t: t[OBJECTIVE]["Value"])
        elif order == "Status":
            trials.sort(key=lambda trial: trial["TrainingJobStatus"])
        found, more = page(trials[::-1] if request.get("SortOrder") == "Descending" else trials, request)
        return {"TrainingJobSummaries": found, **more}


def _unsupported(request: Json) -> Iterator[str]:
    config = request[f"{_KIND}Config"]
    yield from sorted(request.keys() & {"WarmStartConfig", "Autotune"})
    yield from sorted(config.get("TuningJobCompletionCriteria", {}).keys() - {"TargetObjectiveMetricValue"})
    if config["Strategy"] == "Hyperband":
        yield "the Hyperband strategy"


def _check_definition(definition: Definition) -> None:
    check_unique("hyperparameters", [*(each.name for each in definition.ranges), *definition.static])
    metrics = definition.fields["AlgorithmSpecification"].get("MetricDefinitions", [])
    wanted = definition.objective["MetricName"]
    if all(metric["Name"] != wanted for metric in metrics):
        raise ApiError(
            f"A metric is required for the tuning job's objective, {wanted}. "
            "Provide it in the metric definitions."
        )
