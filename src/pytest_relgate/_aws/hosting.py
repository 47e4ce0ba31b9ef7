"""Following the models and endpoint configurations that tests create, and taking turns at their names.

Unlike a job's name, these and an endpoint's are free again once they are deleted. So when the gate runs a
test with fixed names in two envs, the second waits for the first.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Callable

from pytest_relgate._aws import infra_errors, job_policy
from pytest_relgate._aws.limits import RunJobs
from pytest_relgate._aws.request import Reply, Request
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.unpatched import now, random_id, real
from pytest_relgate._protocol.events import Definition
from pytest_relgate._protocol.history import Worker
from pytest_relgate._protocol.resources import DEFINITION_NOUNS, Json, ResourceKind, model_containers

_OPERATIONS = {verb + noun: noun for verb in ("Create", "Delete") for noun in DEFINITION_NOUNS}
_NAME_IN_USE = "Cannot create already existing"
_WAITING = "another test to give up the name "
_POLL_SECONDS = 0.1


def is_about_definition(request: Request) -> bool:
    """Return whether the request creates or deletes a model or an endpoint configuration."""
    return request.service == "sagemaker" and request.operation in _OPERATIONS


def send_for_definition(context: WorkerContext, run_jobs: RunJobs, request: Request) -> Reply:
    """Send such a request. If gate.toml allows nothing that could run a model, it is not followed."""
    noun, parameters = _OPERATIONS[request.operation], request.parameters()
    definition = Definition(context.worker_name, noun, str(parameters.get(f"{noun}Name", "")), request.region)
    known = context.worker().definitions.get(definition.key)
    if request.operation.startswith("Delete"):
        reply = request.send()
        if known and not request.error_in(reply):
            context.journal.write(dataclasses.replace(known, is_gone=True))
        return reply
    started = context.attempt().started
    if noun == "Model":
        job_policy.apply_to_model(parameters, request.region, context.config, started)
    if not {ResourceKind.ENDPOINT, ResourceKind.TRANSFORM} & set(context.config.policy.allow):
        return request.with_parameters(parameters).send()
    definition = known or dataclasses.replace(definition, token=random_id(16))
    job_policy.tag(parameters, definition.token, context.config, started)
    tagged = request.with_parameters(parameters)
    if known:
        return tagged.send()
    return create_in_turn(
        context, run_jobs, tagged, definition.name, lambda: _create(context, definition, tagged)
    )


def _create(context: WorkerContext, definition: Definition, request: Request) -> Reply:
    context.journal.write(definition)
    reply = request.send()
    error = request.error_in(reply)
    if error and request.went_unanswered and _NAME_IN_USE in str(error):
        raise infra_errors.ReplyLost(f"The reply to {request.operation} was lost, and a retry got: {error}")
    if error and not request.went_unanswered:
        context.journal.write(dataclasses.replace(definition, is_gone=True))
    return reply


def create_in_turn(
    context: WorkerContext, run_jobs: RunJobs, request: Request, name: str, create: Callable[[], Reply]
) -> Reply:
    """Call `create`, and again whenever another worker that had the name has given it up."""
    noun, allowed = request.operation[len("Create") :], context.config.policy.slot_wait
    deadline = now() + allowed

    def holders() -> list[Worker]:
        others = run_jobs.other_workers(context.worker_name)
        return [worker for worker in others if _holds(worker, noun, request.region, name)]

    while True:
        was_held = bool(holders())  # The holder may be gone by the time that the refusal has arrived.
        reply = create()
        if _NAME_IN_USE not in str(request.error_in(reply)) or not (was_held or holders()):
            return reply
        with context.waiting(f"{_WAITING}{name}"):
            since = _waits_for_name_since(context.worker())
            while found := holders():
                # That holder may be waiting for one of this worker's names. The later of the two gives way.
                if any(_waits_for_name_since(holder) < since for holder in found):
                    raise infra_errors.NameHeld(f"Another test holds the name {name}, and is itself waiting.")
                if now() > deadline:
                    raise infra_errors.OverQuota(f"Other tests have held the name {name} for {allowed:g} s.")
                real.sleep(_POLL_SECONDS)


def _waits_for_name_since(worker: Worker) -> float:
    waits = worker.running.waits[-1:] if worker.running else []
    return next((wait.at for wait in waits if wait.reason.startswith(_WAITING)), math.inf)


def _holds(worker: Worker, noun: str, region: str, name: str) -> bool:
    if noun in DEFINITION_NOUNS:
        return (noun, region, name) in worker.definitions
    endpoint = worker.jobs.get((ResourceKind.ENDPOINT, region, name))
    return endpoint is not None and not endpoint.ended and not endpoint.stop_error


def describe_named(request: Request, noun: str) -> Json:
    """Describe what the request names. If there is no such thing, the service will refuse the request too."""
    name = {f"{noun}Name": request.parameters().get(f"{noun}Name", "")}
    describe = request.with_parameters(name, f"Describe{noun}")
    reply = describe.send()
    error = describe.error_in(reply)
    if error and infra_errors.of_error(error, []):
        raise error
    return reply[1]


def image_of_model(request: Request, name: str) -> str:
    """Return the image that the model runs, or "" if that cannot be learnt."""
    _, model = request.with_parameters({"ModelName": name}, "DescribeModel").send()
    return next((str(container.get("Image", "")) for container in model_containers(model)), "")
