"""What the operations on every kind of resource share: finding, describing, listing and starting one.

To serve a new kind, subclass `ResourceOperations` or `JobOperations`, and list it in `SageMakerApi`.
"""

import json
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypedDict, TypeVar

from pytest_relgate._aws.job_policy import SHARD_TAG
from pytest_relgate._protocol.resources import Json
from pytest_relgate._protocol.runtime import QUEUED_HEADER, RAN_HEADER
from relgate.backends.local.api import listing
from relgate.backends.local.api.fault_injection import FaultInjector, run_with_fault
from relgate.backends.local.errors import ApiError
from relgate.backends.local.jobs.base import SageMakerJob, SageMakerResource, read_tags
from relgate.backends.local.jobs.runner import JobRun, JobRunner
from relgate.backends.local.settings import ANY_ENV


@dataclass(frozen=True, kw_only=True)
class ApiCall:
    request: Json  # It has been checked against botocore's model of the operation.
    region: str
    env: str
    is_cleanup: bool = False  # Whether it comes from the gate's driver.
    reply_headers: dict[str, str] = field(default_factory=dict)


Handler = Callable[[ApiCall], Json]
R = TypeVar("R", bound=SageMakerResource)
J = TypeVar("J", bound=SageMakerJob)


class Place(TypedDict):
    region: str
    env: str
    folder: Path


@dataclass(frozen=True)
class JobStarter:
    runner: JobRunner
    faults: FaultInjector

    def place(self, call: ApiCall, noun: str, image: str) -> Place:
        """Return where a new job runs, and create the folder for its logs."""
        settings = self.runner.settings
        env = choose_env(call.request, image, settings.traits) if call.env == ANY_ENV else call.env
        folder = settings.new_job_folder(call.region, call.request[f"{noun}Name"])
        return Place(region=call.region, env=env, folder=folder)

    def start(self, run: JobRun[Any], instances: Mapping[str, int]) -> None:
        """Start the job, with the fault that is due for it."""
        if fault := self.faults.job_fault(run.job, instances):
            threading.Thread(target=run_with_fault, args=(run.job, fault, run.start), daemon=True).start()
        else:
            run.start()


def choose_env(request: Json, image: str, traits: Mapping[str, Sequence[str]]) -> str:
    """Return the env for a job whose caller named none.

    That is the env in the job's shard tag, else the one whose traits its image names, else the first.
    """
    shard = read_tags(request).get(SHARD_TAG, "")  # It has the form SUITE.ENV.REGION.
    if (env := shard.partition(".")[2].partition(".")[0]) in traits:
        return env
    image_words = set(re.split(r"[\W_]", image.lower()))

    def rank(env: str) -> tuple[int, int]:
        shared = image_words.intersection(traits[env])
        frameworks = [word for word in shared if not word.startswith("py3")]
        return len(frameworks), len(shared)  # A framework counts for more than a Python version.

    return max(traits, key=rank)


class ResourceOperations(ABC, Generic[R]):
    """Holds the resources of one kind, by region and name, and answers the operations that every kind has."""

    list_key: ClassVar[str] = ""  # The default is the plural of the noun.
    summary_fields: ClassVar[tuple[str, ...]] = ()
    sort_order: ClassVar[str] = "Descending"

    def __init__(self, kind: type[R], starter: JobStarter, *, names_ignore_case: bool = False) -> None:
        self.noun, self._label = kind.noun, kind.label
        self.starter = starter
        self._names_ignore_case = names_ignore_case
        self._resources: dict[tuple[str, str], R] = {}
        self._lock = threading.RLock()

    def handlers(self) -> dict[str, Handler]:
        return {
            f"Create{self.noun}": lambda call: {f"{self.noun}Arn": self._create(call).arn},
            f"Describe{self.noun}": self._describe,
            f"Delete{self.noun}": self._delete,
            f"List{self.noun}s": self._list,
        }

    def in_region(self, region: str) -> list[R]:
        with self._lock:
            return [
                found for found in self._resources.values() if found.region == region and not found.is_gone
            ]

    def get(self, region: str, name: str) -> R | None:
        with self._lock:
            found = self._resources.get(self._key(region, name))
        return None if found is None or found.is_gone else found

    def find(self, call: ApiCall, name: str = "") -> R:
        """Return the resource of that name, or the one that the call names, or else raise ApiError."""
        name = name or call.request[f"{self.noun}Name"]
        if found := self.get(call.region, name):
            return found
        raise self._not_found(name)

    @abstractmethod
    def _create(self, call: ApiCall) -> R:
        """Validate the request, and create the resource through `_add`."""

    def _add(self, call: ApiCall, create: Callable[[], R]) -> R:
        """Create the resource if its name is free. No other of this kind is created meanwhile."""
        name = call.request[f"{self.noun}Name"]
        with self._lock:
            if existing := self.get(call.region, name):
                raise self._name_in_use(existing)
            created = self._resources[self._key(call.region, name)] = create()
        return created

    def _describe(self, call: ApiCall) -> Json:
        found = self.find(call)
        description = found.describe()
        call.reply_headers[QUEUED_HEADER] = f"{found.queued.seconds:.3f}"
        if evidence := found.evidence():
            call.reply_headers[RAN_HEADER] = json.dumps(
                evidence | ({"note": found.note} if found.note else {})
            )
        return description

    def _delete(self, call: ApiCall) -> Json:
        with self._lock:
            del self._resources[self._key(call.region, self.find(call).name)]
        return {}

    def _list(self, call: ApiCall) -> Json:
        descriptions = [found.describe() for found in self.in_region(call.region)]
        request = {"SortOrder": self.sort_order} | call.request
        page, next_token = listing.list_jobs(descriptions, request, noun=self.noun)
        summaries = [listing.summarize(found, self.noun, *self.summary_fields) for found in page]
        return {self.list_key or f"{self.noun}s": summaries, **next_token}

    def _not_found(self, name: str) -> ApiError:
        return ApiError(f'Could not find {self._label} "{name}".')

    def _name_in_use(self, existing: R) -> ApiError:
        return ApiError(f'Cannot create already existing {self._label} "{existing.arn}".')

    def _key(self, region: str, name: str) -> tuple[str, str]:
        return region, name.lower() if self._names_ignore_case else name


class JobOperations(ResourceOperations[J]):
    """A job can also be stopped, and can be deleted only once it has ended."""

    def handlers(self) -> dict[str, Handler]:
        return super().handlers() | {f"Stop{self.noun}": self._stop}

    def _stop(self, call: ApiCall) -> Json:
        self.find(call).stop()
        return {}

    def _delete(self, call: ApiCall) -> Json:
        job = self.find(call)
        if not job.ended.is_set():
            raise ApiError(f"The {self._label} {job.name} has not ended.", code="ResourceInUse")
        return super()._delete(call)

    def _not_found(self, name: str) -> ApiError:
        return ApiError("Requested resource not found.")

    def _name_in_use(self, existing: J) -> ApiError:
        return ApiError(
            f"{self._label.capitalize()} names must be unique within an AWS account and region, "
            f"and a {self._label} with this name already exists ({existing.arn})",
            code="ResourceInUse",
        )
