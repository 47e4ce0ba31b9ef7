"""Intercepting botocore's requests, so that every job is recorded, tagged and capped, whoever starts it."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable
from urllib.parse import urlsplit

from pytest_relgate._aws import infra_errors, job_policy, job_source, limits, mocks
from pytest_relgate._aws.mocks import Reply
from pytest_relgate._aws.sdk.patches import ENDPOINT
from pytest_relgate._process import loopback
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.imports import when_imported
from pytest_relgate._process.unpatched import now, random_id, real
from pytest_relgate._protocol import redaction
from pytest_relgate._protocol.events import Job, JobStatus, StopCause
from pytest_relgate._protocol.resources import RESOURCES, UNSTOPPABLE, Json

Send = Callable[[Json], Reply]

_KIND_OF_OPERATION = {
    verb + resource.noun: kind
    for kind, resource in RESOURCES.items()
    for verb in ("Create", "Describe", resource.stop_verb)
}
_MAX_PAUSE_SECONDS = 60

_interceptors: list[BotocoreInterceptor] = []


class NotAllowed(Exception):
    """A test asked for a billed resource that the gate does not let it have."""


def install(get_context: Callable[[], WorkerContext]) -> None:
    """Intercept this process's requests from now on. The context is asked for only once a job needs it."""
    if not _interceptors:
        when_imported("botocore.endpoint", _patch_endpoint)
        when_imported("botocore.session", functools.partial(mocks.let_moto_see_s3_urls, ENDPOINT))
        when_imported("botocore.credentials", _remember_credentials)
    _interceptors.append(BotocoreInterceptor(get_context))


def _patch_endpoint(module: Any) -> None:
    """An endpoint gets a request after the client's validation, hooks and stubs have seen it unchanged."""
    make_request = module.Endpoint.make_request
    mocks.hold_back_probes(module)

    def intercepted(endpoint: Any, operation_model: Any, request_dict: Json) -> Reply:
        name = operation_model.name
        is_sagemaker = operation_model.service_model.service_name == "sagemaker"
        tracked = is_sagemaker and (name in _KIND_OF_OPERATION or name in UNSTOPPABLE)
        if tracked or mocks.moto_is_active():
            reply = mocks.reply_of_mock(make_request, endpoint, operation_model, request_dict, ENDPOINT)
            if reply:
                return reply
        send = functools.partial(make_request, endpoint, operation_model)
        return _interceptors[-1].intercept(name, request_dict, send) if tracked else send(request_dict)

    module.Endpoint.make_request = intercepted


class BotocoreInterceptor:
    def __init__(self, get_context: Callable[[], WorkerContext]) -> None:
        self._get_context = get_context

    @functools.cached_property
    def _context(self) -> WorkerContext:
        return self._get_context()

    @functools.cached_property
    def _budget(self) -> limits.BudgetCheck:
        return limits.BudgetCheck(self._context.config)

    def intercept(self, operation: str, request: Json, send: Send) -> Reply:
        """Send one of SageMaker's requests, which botocore has already serialized."""
        address = urlsplit(request["url"])
        elsewhere = address.port != urlsplit(ENDPOINT).port and loopback.is_local(address.hostname or "")
        if self._context.config.loopback_only and elsewhere:  # The test has its own fake server.
            return send(request)
        if operation in UNSTOPPABLE:
            raise NotAllowed(
                f"{operation} starts something billed that relgate cannot stop. Leave it out of the gate."
            )
        kind = _KIND_OF_OPERATION[operation]
        parameters = real.from_json(request["body"].decode())
        name = str(parameters.get(RESOURCES[kind].name_key, ""))
        job = Job("", kind, name, request["context"]["client_region"])
        if operation.startswith("Create"):
            return self._create(operation, job, parameters, request, send)
        before = self._context.worker().jobs.get(job.key)
        reply = send(request)
        if before and not _error_of(reply, operation):
            job = self._context.worker().jobs[job.key]
            if operation.startswith("Describe"):
                if before.status not in (JobStatus.REQUESTED, JobStatus.REFUSED):
                    self._observe(job, reply[1])
            elif before.status not in (JobStatus.STOPPING, JobStatus.STOPPED):
                self._write(job, stopped_by=job.stopped_by or StopCause.TEST)
        return reply

    def _observe(self, job: Job, description: Json) -> None:
        changes = job.changes_in(description)
        if not (job.resource.has_trials or job.records_imports) or not job.updated(**changes).ended:
            self._write(job, **changes)
        elif not job.ended:
            self._context.check_jobs()  # The driver records its trials and imports along with its end.
        self._context.release_quota()

    def _create(self, operation: str, job: Job, parameters: Json, request: Json, send: Send) -> Reply:
        context, kind, resource = self._context, job.kind, job.resource
        if resource.opt_in and kind not in context.config.policy.allow:
            raise NotAllowed(
                f"A test may not create this billed resource ({kind}). "
                f'Under [aws] in gate.toml, add: allow = ["{kind}"]'
            )
        started, worker = context.attempt().started, context.worker()
        same_name = worker.jobs.get(job.key)
        job = dataclasses.replace(
            job,
            attempt=started.attempt,
            fixture=worker.fixture,
            token=same_name.token if same_name and not same_name.ended else random_id(16),
            endpoint=urlsplit(request["url"]).hostname or "",
        )
        job_policy.apply(parameters, job, context.config, started)
        runs_image = (
            not context.config.loopback_only or context.config.spec_of(started.test, job.region).image
        )
        if context.config.record_job_imports and resource.trains and runs_image:
            job = job_source.add_recorder(parameters, job, context)
        request = {**request, "body": real.to_json(parameters).encode()}
        if same_name and not same_name.ended and same_name.status != JobStatus.REQUESTED:
            return send(request)  # The service will refuse it, and the job that has the name stays on record.
        job = dataclasses.replace(
            job, image=resource.image(parameters), instances=resource.instances(parameters)
        )
        try:
            job = self._admit(job)
            reply = self._send_within_quota(operation, job, request, send)
        except BaseException as error:
            self._record_refusal(job, error, same_name)
            raise
        refusal = _error_of(reply, operation)
        if refusal:
            self._record_refusal(job, refusal, same_name)
        elif not context.worker().jobs[job.key].arn:
            # If the driver looked before the request arrived, it gave the job up. A new time revives it.
            given_up = context.worker().jobs[job.key].ended
            self._write(job, status=JobStatus.IN_PROGRESS, created=now() if given_up else job.created)
        return reply

    def _admit(self, job: Job) -> Job:
        """Wait until the budget and the quotas allow the job, then record it before its request goes out."""
        self._budget.check(job)
        slots = limits.reserve_quota(self._context, job)
        try:
            self._budget.check(job)
            job = dataclasses.replace(job, created=now())
            self._context.journal.write(job)
        finally:
            if slots:
                self._context.quota_slots.setdefault(job.key, []).extend(slots)
        return job

    def _send_within_quota(self, operation: str, job: Job, request: Json, send: Send) -> Reply:
        """Wait while others use the account's quota, unless the test has another region to go to."""
        policy = self._context.config.policy
        deadline = now() + (0 if self._context.attempt().started.failover else policy.quota_wait)
        pause = policy.backoff
        while True:
            reply = send(request)
            error = _error_of(reply, operation)
            if error and infra_errors.error_code(error) == "ResourceInUse":
                return self._reply_if_ours(job, request) or reply
            if not error or not infra_errors.is_quota_in_use(error) or now() > deadline:
                return reply
            with self._context.waiting(f"the account's quota in {job.region}"):
                real.sleep(pause * real.uniform(0.5, 1))
            pause = min(pause * 2, _MAX_PAUSE_SECONDS)

    def _reply_if_ours(self, job: Job, request: Json) -> Reply | None:
        """If the reply to botocore's first request was lost, it is this very job that has the name."""
        from botocore.awsrequest import AWSResponse

        self._write(job, error_code="ResourceInUse")
        self._context.check_jobs()
        found = self._context.worker().jobs[job.key]
        if not found.arn:
            return None
        body = {f"{job.resource.noun}Arn": found.arn, "ResponseMetadata": {"HTTPStatusCode": 200}}
        return AWSResponse(request["url"], 200, {}, None), body

    def _record_refusal(self, job: Job, error: BaseException, same_name: Job | None) -> None:
        """After an interrupt, or a network or server error, the job may exist, so it stays Requested."""
        code = infra_errors.error_code(error) or type(error).__name__
        known = self._context.worker().jobs.get(job.key)
        unchecked = code == "ResourceInUse" and known and not known.ended
        interrupted = not isinstance(error, Exception)
        may_exist = unchecked or interrupted or infra_errors.may_have_succeeded(code)
        status = JobStatus.REQUESTED if may_exist else JobStatus.REFUSED
        stopped_by = StopCause.BUDGET if isinstance(error, infra_errors.OverBudget) else StopCause.NONE
        self._write(job, status=status, error_code=code, reason=str(error), stopped_by=stopped_by)
        if same_name and not same_name.refused and not may_exist:
            self._context.journal.write(same_name)
        self._context.release_quota()

    def _write(self, job: Job, **changes: Any) -> None:
        changed = job.updated(**changes)
        if changed is not job:
            self._context.journal.write(changed)


def _error_of(reply: Reply, operation: str) -> Exception | None:
    """Return the error that the client will raise for this reply, if any."""
    from botocore.exceptions import ClientError

    response, body = reply
    error: Exception | None = ClientError(body, operation) if response.status_code >= 300 else None
    return error


def _remember_credentials(module: Any) -> None:
    load = module.CredentialResolver.load_credentials

    def load_credentials(resolver: Any) -> Any:
        credentials = load(resolver)
        redaction.remember(credentials)
        return credentials

    module.CredentialResolver.load_credentials = load_credentials
