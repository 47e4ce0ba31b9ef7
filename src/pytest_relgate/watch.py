"""Watches botocore, so that every job is recorded, tagged, capped and stopped, whoever starts it."""

from __future__ import annotations

import copy
import functools
import math
import re
from typing import Any, Callable, Dict

from pytest_relgate import sdk, trouble
from pytest_relgate.imports import when_imported
from pytest_relgate.ledger import KINDS, Ledger, own_call
from pytest_relgate.records import Job
from pytest_relgate.shard import Shard

Request = Dict[str, Any]
Send = Callable[[Request], Request]

_OPERATIONS = {
    verb + kind.noun: (verb, name) for name, kind in KINDS.items() for verb in ("Create", "Describe", "Stop")
}


def install(shard: Shard) -> None:
    sdk.install()
    when_imported("botocore.client", functools.partial(_patch, shard))


def refresh_jobs(shard: Shard) -> list[Job]:
    """The running attempt's jobs, as the service sees them now where it can be asked."""
    for job in list(shard.attempt().jobs.values()):
        if not job.ended and job.kind in KINDS:
            try:
                _ledger(shard).refresh(job)
            except Exception:  # the last record stands, and the janitor asks again
                continue
    return list(shard.attempt().jobs.values())


def stop_jobs(shard: Shard, *, by: str) -> None:
    """Stop what the running attempt left running, and keep the logs of the jobs that went wrong."""
    _ledger(shard).stop(list(shard.attempt().jobs.values()), by=by)
    attempt = shard.attempt()
    failed = attempt.judge().outcome == "failed"
    for job in list(attempt.jobs.values()):
        if failed and job.kind == "training" and job.status != "Refused" and not job.log_tail:
            _ledger(shard).add_log_tail(job)


@functools.lru_cache(maxsize=None)
def _ledger(shard: Shard) -> Ledger:
    return Ledger(shard.journal)


def _patch(shard: Shard, module: Any) -> None:
    original = module.BaseClient._make_api_call

    def make_api_call(client: Any, operation: str, request: Request) -> Any:
        send = functools.partial(original, client, operation)
        ours = client.meta.service_model.service_name == "sagemaker" and operation in _OPERATIONS
        if not ours or getattr(own_call, "active", False):
            return send(request)
        verb, kind = _OPERATIONS[operation]
        key = kind, client.meta.region_name, str(request.get(KINDS[kind].name_key, ""))
        if verb == "Create":
            return _create(shard, key, copy.deepcopy(request), send)
        job = shard.attempt().jobs.get(key)
        if job and verb == "Stop":
            _ledger(shard).update(job, stopped_by=job.stopped_by or "test")
        reply = send(request)
        if job and verb == "Describe":
            _ledger(shard).observe(shard.attempt().jobs[key], reply)
        return reply

    module.BaseClient._make_api_call = make_api_call


def _create(shard: Shard, key: tuple[str, str, str], request: Request, send: Send) -> Request:
    kind, region, name = key
    began = shard.attempt().began
    definition = request.get("TrainingJobDefinition", {}) if kind == "tuning" else request
    _tag(request, {"run": shard.settings.run_id, "shard": shard.settings.shard, "test": began.test})
    _cap(definition, began.time_limit or shard.settings.time_limit)
    if shard.settings.backend == "local":
        shard.runtime  # noqa: B018 - installed here, it is kept off the test's clock
    image = definition.get("AlgorithmSpecification", {}).get("TrainingImage", "")
    job = Job(shard.attempt_id, kind, name, region, image=image, instances=_instances(definition))
    shard.journal.write(job)
    try:
        reply = send(request)
    except Exception as error:
        if trouble.error_code(error):
            _ledger(shard).update(
                job, status="Refused", error_code=trouble.error_code(error), reason=str(error)
            )
        raise
    _ledger(shard).update(job, status="InProgress")
    return reply


def _tag(request: Request, tags: dict[str, str]) -> None:
    request["Tags"] = [
        *request.get("Tags", []),
        *(
            {"Key": f"relgate:{key}", "Value": re.sub(r"[^\w .:/=+@-]", "_", value)[-256:]}
            for key, value in tags.items()
        ),
    ]


def _cap(definition: Request, seconds: float) -> None:
    stopping = definition.setdefault("StoppingCondition", {})
    stopping["MaxRuntimeInSeconds"] = min(stopping.get("MaxRuntimeInSeconds", math.inf), math.ceil(seconds))


def _instances(definition: Request) -> dict[str, int]:
    resources = definition.get("ResourceConfig", {})
    counts: dict[str, int] = {}
    for group in resources.get("InstanceGroups") or [resources]:
        if "InstanceType" in group:
            counts[group["InstanceType"]] = counts.get(group["InstanceType"], 0) + group.get(
                "InstanceCount", 1
            )
    return counts
