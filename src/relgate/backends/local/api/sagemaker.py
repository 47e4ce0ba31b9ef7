"""The SageMaker operations.

To serve a new kind of job, subclass `_JobOperations` and add it to the list in `SageMakerApi`. It then
has Describe, Stop, Delete, tags and Search.
"""

import json
import logging
import re
import threading
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from pytest_relgate._aws.job_policy import SHARD_TAG
from pytest_relgate._protocol import quotas
from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from pytest_relgate._protocol.runtime import DEBUGGER_HEADER, QUEUED_HEADER, RAN_HEADER
from relgate.backends.local.api import listing, validation
from relgate.backends.local.api.fault_injection import FaultInjector, run_with_fault
from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.faults import Fault
from relgate.backends.local.jobs.base import SageMakerJob, pick, read_tags
from relgate.backends.local.jobs.runner import JobRunner
from relgate.backends.local.jobs.training import TrainingJob
from relgate.backends.local.jobs.tuning import OBJECTIVE, SearchPlan, TuningJob
from relgate.backends.local.settings import ANY_ENV, ServerSettings

_MAX_TAGS = 50
_CREATED_BY = {f"Create{resource.noun}": resource for resource in RESOURCES.values()}
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _ApiCall:
    request: Json  # It has been checked against botocore's model of the operation.
    region: str
    env: str
    reply_headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ApiReply:
    body: Json
    headers: dict[str, str]
    lost: bool  # A fault asks the server to drop the connection instead of replying.


_Handler = Callable[[_ApiCall], Json]
J = TypeVar("J", bound=SageMakerJob)


class SageMakerApi:
    """Dispatches calls, and answers those that apply to every kind of job: tags and Search."""

    def __init__(self, settings: ServerSettings, runner: JobRunner) -> None:
        self._settings = settings
        self._faults = FaultInjector(msgspec.convert(settings.faults, list[Fault]))
        training = _TrainingOperations(settings, runner, self._faults)
        job_types: list[_JobOperations[Any]] = [training, _TuningOperations(training)]
        self._job_types = {operations.noun: operations for operations in job_types}
        self._handlers: dict[str, _Handler] = {
            "AddTags": self._add_tags,
            "DeleteTags": self._delete_tags,
            "ListTags": self._list_tags,
            "Search": self._search,
        }
        for operations in job_types:
            self._handlers |= operations.handlers()

    def handle(self, operation: str, body: bytes, *, region: str, env: str) -> ApiReply:
        """Answer one SageMaker call. Raise ApiError to refuse it."""
        if operation not in self._handlers:
            raise LocalBackendError(f"The local backend does not support SageMaker's {operation}. {USE_AWS}")
        call = _ApiCall(request=_parse(body), region=region, env=env)
        try:
            validation.check_shape(operation, call.request)
            instances = _CREATED_BY[operation].instances(call.request) if operation in _CREATED_BY else {}
            self._faults.check_call(operation, region, instances)
            result = self._handlers[operation](call)
        except ApiError:
            raise
        except Exception as error:
            _logger.exception("The backend failed while it answered %s.", operation)
            log = self._settings.server_log
            raise LocalBackendError(f"{operation} failed with {error!r}. See {log}.") from error
        lost = operation in _CREATED_BY and self._faults.loses_reply(region, instances)
        return ApiReply(result, call.reply_headers, lost)

    def tags_of(self, region: str, arn: str) -> dict[str, str]:
        """Return the tags of the job with that ARN, or none if there is no such job."""
        with suppress(ApiError):
            return self._find_by_arn(_ApiCall(request={"ResourceArn": arn}, region=region, env="")).tags
        return {}

    def list_quotas(self, operation: str, body: bytes, region: str) -> Json:
        """Answer a call of Service Quotas, which can only list the quotas that faults have set."""
        request = _parse(body)
        if operation not in ("ListServiceQuotas", "ListAWSDefaultServiceQuotas"):
            raise LocalBackendError(
                f"The local backend does not support Service Quotas' {operation}. {USE_AWS}"
            )
        limits = self._faults.quotas(region) if request.get("ServiceCode") == "sagemaker" else {}
        listed = [
            {
                "ServiceCode": "sagemaker",
                "ServiceName": "Amazon SageMaker",
                "QuotaCode": f"L-{zlib.crc32(name.encode()):08X}",
                "QuotaName": quotas.aws_name(name),
                "Value": float(limit),
                "Unit": "None",
                "Adjustable": True,
                "GlobalQuota": False,
            }
            for name, limit in limits.items()
        ]
        page, next_token = listing.paginate(listed, request)
        return {"Quotas": page, **next_token}

    def _add_tags(self, call: _ApiCall) -> Json:
        job = self._find_by_arn(call)
        validation.check_tags(call.request)
        tags = job.tags | read_tags(call.request)
        if len(tags) > _MAX_TAGS:
            raise ApiError(f"A resource can have at most {_MAX_TAGS} tags.")
        job.tags = tags
        return pick(call.request, "Tags")

    def _delete_tags(self, call: _ApiCall) -> Json:
        job = self._find_by_arn(call)
        job.tags = {key: value for key, value in job.tags.items() if key not in call.request["TagKeys"]}
        return {}

    def _list_tags(self, call: _ApiCall) -> Json:
        page, next_token = listing.paginate(self._find_by_arn(call).tag_list(), call.request, size=_MAX_TAGS)
        return {"Tags": page, **next_token}

    def _search(self, call: _ApiCall) -> Json:
        noun = call.request["Resource"]
        if noun not in self._job_types:
            raise LocalBackendError(f"The local backend has no {noun} to search for. {USE_AWS}")
        if self._faults.accepts_debugger(call.region):
            call.reply_headers[DEBUGGER_HEADER] = "open"
        jobs = self._job_types[noun].in_region(call.region)
        page, next_token = listing.search(
            [job.describe() | {"Tags": job.tag_list()} for job in jobs], call.request
        )
        return {"Results": [{noun: description} for description in page], **next_token}

    def _find_by_arn(self, call: _ApiCall) -> SageMakerJob:
        """Return the job with the call's ARN. Case may differ, as SageMaker puts some ARNs in lower case."""
        arn = call.request["ResourceArn"]
        jobs: list[SageMakerJob] = []
        for operations in self._job_types.values():
            jobs += [job for job in operations.in_region(call.region) if job.arn.lower() == arn.lower()]
        if not jobs:
            raise ApiError(f"Requested resource not found: {arn}")
        return next((job for job in jobs if job.arn == arn), jobs[0])


def _parse(body: bytes) -> Json:
    try:
        request: Json = json.loads(body or b"{}")
    except ValueError as error:
        raise ApiError(f"The request is not JSON: {error}", code="SerializationException") from error
    return request


class _JobOperations(ABC, Generic[J]):
    """Holds the jobs of one kind, by region and name, and answers the operations that every kind has."""

    def __init__(self, job_type: type[J], *, names_ignore_case: bool = False) -> None:
        self.noun, self._label = job_type.noun, job_type.label
        self._names_ignore_case = names_ignore_case
        self._jobs: dict[tuple[str, str], J] = {}
        self._lock = threading.RLock()

    def handlers(self) -> dict[str, _Handler]:
        return {
            f"Create{self.noun}": lambda call: {f"{self.noun}Arn": self._create(call).arn},
            f"Describe{self.noun}": self._describe,
            f"Stop{self.noun}": self._stop,
            f"Delete{self.noun}": self._delete,
            f"List{self.noun}s": self._list,
        }

    def in_region(self, region: str) -> list[J]:
        with self._lock:
            return [job for job in self._jobs.values() if job.region == region]

    @abstractmethod
    def _create(self, call: _ApiCall) -> J:
        """Validate the request, and start the job through `_add`."""

    @abstractmethod
    def _list(self, call: _ApiCall) -> Json:
        """Return the reply of the List operation."""

    def _add(self, call: _ApiCall, start: Callable[[], J]) -> J:
        """Start the job if its name is free. No other job of this kind is created meanwhile."""
        with self._lock:
            if existing := self._jobs.get(self._key(call)):
                raise ApiError(
                    f"{self._label.capitalize()} names must be unique within an AWS account and region, "
                    f"and a {self._label} with this name already exists ({existing.arn})",
                    code="ResourceInUse",
                )
            job = self._jobs[self._key(call)] = start()
        return job

    def _describe(self, call: _ApiCall) -> Json:
        job = self._find(call)
        description = job.describe()
        call.reply_headers[QUEUED_HEADER] = f"{job.queued.seconds:.3f}"
        if evidence := job.evidence():
            call.reply_headers[RAN_HEADER] = json.dumps(evidence | ({"note": job.note} if job.note else {}))
        return description

    def _stop(self, call: _ApiCall) -> Json:
        self._find(call).stop()
        return {}

    def _delete(self, call: _ApiCall) -> Json:
        with self._lock:
            job = self._find(call)
            if not job.ended.is_set():
                raise ApiError(f"The {self._label} {job.name} has not ended.", code="ResourceInUse")
            del self._jobs[self._key(call)]
        return {}

    def _find(self, call: _ApiCall) -> J:
        with self._lock:
            if job := self._jobs.get(self._key(call)):
                return job
        raise ApiError("Requested resource not found.")

    def _key(self, call: _ApiCall) -> tuple[str, str]:
        name = call.request[f"{self.noun}Name"]
        return call.region, name.lower() if self._names_ignore_case else name


class _TrainingOperations(_JobOperations[TrainingJob]):
    def __init__(self, settings: ServerSettings, runner: JobRunner, faults: FaultInjector) -> None:
        super().__init__(TrainingJob)
        self._settings = settings
        self._runner = runner
        self.faults = faults

    def validate(self, request: Json, region: str) -> None:
        validation.check_training_request(request, region, self._runner.storage(region))

    def check_quotas(self, region: str, kind: ResourceKind, request: Json) -> None:
        """Raise ApiError unless the quotas hold the request's instances besides those of running jobs."""
        used: Counter[str] = Counter()
        for job in self.in_region(region):
            if not job.ended.is_set():
                used.update(_quota_usage(ResourceKind.TRAINING, job.request))
        self.faults.check_quotas(region, _quota_usage(kind, request), used)

    def start_trial(self, request: Json, parent: SageMakerJob) -> TrainingJob:
        """Start a trial, whose request was validated together with its tuning job's."""
        call = _ApiCall(request=request, region=parent.region, env=parent.env)
        return self._add(call, lambda: self._start(call, parent))

    def _create(self, call: _ApiCall) -> TrainingJob:
        self.validate(call.request, call.region)
        return self._add(call, lambda: self._start(call, parent=None))

    def _start(self, call: _ApiCall, parent: SageMakerJob | None) -> TrainingJob:
        """Start the job, unless a fault or a quota refuses it."""
        instances = RESOURCES[ResourceKind.TRAINING].instances(call.request)
        if not parent:
            self.faults.check_creation(call.request, call.region, instances)
        self.check_quotas(call.region, ResourceKind.TRAINING, call.request)
        folder = self._settings.new_job_folder(call.region, call.request["TrainingJobName"])
        env = choose_env(call.request, self._settings.traits) if call.env == ANY_ENV else call.env
        job = TrainingJob(call.request, region=call.region, env=env, folder=folder, parent=parent)
        start = self._runner.start_training
        if fault := self.faults.job_fault(call.region, instances):
            threading.Thread(target=run_with_fault, args=(job, fault, start), daemon=True).start()
        else:
            start(job)
        return job

    def _list(self, call: _ApiCall) -> Json:
        if unsupported := call.request.keys() & {"WarmPoolStatusEquals", "TrainingPlanArnEquals"}:
            raise LocalBackendError(f"The local backend cannot list jobs by {min(unsupported)}. {USE_AWS}")
        descriptions = [job.describe() for job in self.in_region(call.region)]
        page, next_token = listing.list_jobs(descriptions, call.request, noun=self.noun)
        summaries = [listing.summarize(job, self.noun, "TrainingEndTime", "SecondaryStatus") for job in page]
        return {"TrainingJobSummaries": summaries, **next_token}


def _quota_usage(kind: ResourceKind, request: Json) -> dict[str, int]:
    return RESOURCES[kind].quota_usage(request, RESOURCES[kind].instances(request))


def choose_env(request: Json, traits: Mapping[str, Sequence[str]]) -> str:
    """Return the env for a job whose caller named none.

    That is the env in the job's shard tag, else the one whose traits its image names, else the first.
    """
    shard = read_tags(request).get(SHARD_TAG, "")  # It has the form SUITE.ENV.REGION.
    if (env := shard.partition(".")[2].partition(".")[0]) in traits:
        return env
    image_words = set(re.split(r"[\W_]", request["AlgorithmSpecification"]["TrainingImage"].lower()))

    def rank(env: str) -> tuple[int, int]:
        shared = image_words.intersection(traits[env])
        frameworks = [word for word in shared if not word.startswith("py3")]
        return len(frameworks), len(shared)  # A framework counts for more than a Python version.

    return max(traits, key=rank)


class _TuningOperations(_JobOperations[TuningJob]):
    def __init__(self, training: _TrainingOperations) -> None:
        super().__init__(TuningJob, names_ignore_case=True)
        self._training = training

    def handlers(self) -> dict[str, _Handler]:
        return super().handlers() | {"ListTrainingJobsForHyperParameterTuningJob": self._list_trials}

    def _create(self, call: _ApiCall) -> TuningJob:
        validation.check_tuning_is_supported(call.request)
        plan = SearchPlan(call.request)
        validation.check_tags(call.request)
        for definition in plan.definitions:
            validation.check_trial_definition(definition)
            trial_request = definition.training_request(call.request["HyperParameterTuningJobName"], {})
            self._training.validate(trial_request, call.region)
        return self._add(call, lambda: self._start(call, plan))

    def _start(self, call: _ApiCall, plan: SearchPlan) -> TuningJob:
        instances = RESOURCES[ResourceKind.TUNING].instances(call.request)
        self._training.faults.check_creation(call.request, call.region, instances)
        self._training.check_quotas(call.region, ResourceKind.TUNING, call.request)
        job = TuningJob(call.request, plan, region=call.region, env=call.env)
        threading.Thread(target=job.run, args=(self._training.start_trial,), daemon=True).start()
        return job

    def _list(self, call: _ApiCall) -> Json:
        descriptions = [job.describe() for job in self.in_region(call.region)]
        page, next_token = listing.list_jobs(descriptions, {"SortBy": "Name"} | call.request, noun=self.noun)
        fields = ("HyperParameterTuningEndTime", "TrainingJobStatusCounters", "ObjectiveStatusCounters")
        summaries = []
        for job in page:
            config = pick(job["HyperParameterTuningJobConfig"], "Strategy", "ResourceLimits")
            summaries.append(listing.summarize(job, self.noun, *fields) | config)
        return {"HyperParameterTuningJobSummaries": summaries, **next_token}

    def _list_trials(self, call: _ApiCall) -> Json:
        """Return a page of a tuning job's trials. The order of creation is also that of their names."""
        request, trials = call.request, self._find(call).trial_summaries()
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
