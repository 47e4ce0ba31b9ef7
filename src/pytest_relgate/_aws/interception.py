"""Intercepting botocore's requests, so that whatever costs money is checked and recorded, whoever asks."""

from __future__ import annotations

import functools
from typing import Any, Callable

from pytest_relgate._aws import allow_list, hosting, infra_errors, job_names, limits, mocks
from pytest_relgate._aws.job_creation import JobCreator
from pytest_relgate._aws.request import Reply, Request, observe_tries
from pytest_relgate._aws.sdk.patches import ENDPOINT
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.imports import when_imported
from pytest_relgate._protocol import redaction
from pytest_relgate._protocol.events import Job, JobStatus, StopCause, WarningRecorded
from pytest_relgate._protocol.resources import RESOURCES, Json
from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR, PLACEHOLDER_HEADER

_interceptors: list[BotocoreInterceptor] = []


def install(get_context: Callable[[], WorkerContext]) -> None:
    """Intercept this process's requests from now on. The context is asked for at the first request."""
    if not _interceptors:
        when_imported("botocore.endpoint", _patch_endpoint)
        when_imported("botocore.session", functools.partial(mocks.let_moto_see_s3_urls, ENDPOINT))
        when_imported("botocore.credentials", _remember_credentials)
    _interceptors.append(BotocoreInterceptor(get_context))


def _patch_endpoint(module: Any) -> None:
    """An endpoint gets a request after the client's validation, hooks and stubs have seen it unchanged."""
    make_request = module.Endpoint.make_request
    mocks.hold_back_probes(module)
    observe_tries(module)

    def intercepted(endpoint: Any, operation_model: Any, request_dict: Json) -> Reply:
        request = Request(functools.partial(make_request, endpoint), operation_model, request_dict)
        if _interceptors[-1].must_see(request) or mocks.moto_is_active():
            reply = mocks.reply_of_mock(make_request, endpoint, operation_model, request_dict, ENDPOINT)
            if reply:
                infra_errors.mark_as_of_test(reply[1])
                return reply
        return _interceptors[-1].intercept(request)

    module.Endpoint.make_request = intercepted


class BotocoreInterceptor:
    def __init__(self, get_context: Callable[[], WorkerContext]) -> None:
        self._get_context = get_context

    @functools.cached_property
    def _context(self) -> WorkerContext:
        return self._get_context()

    @functools.cached_property
    def _run_jobs(self) -> limits.RunJobs:
        return limits.RunJobs(self._context.config)

    @functools.cached_property
    def _creator(self) -> JobCreator:
        return JobCreator(self._context, self._run_jobs)

    def must_see(self, request: Request) -> bool:
        """Return whether the gate may refuse, change or record the request."""
        if hosting.is_about_definition(request):
            return not request.is_for_server_of_test
        if not allow_list.needs_check(request.service, request.operation):
            return False
        if self._context.config.loopback_only:  # There, no other service can cost anything.
            return request.service == "sagemaker" and not request.is_for_server_of_test
        # A port of this machine may be a tunnel to SageMaker, so its jobs are followed all the same.
        is_tracked = request.service == "sagemaker" and request.operation in allow_list.TRACKED
        return is_tracked or not request.is_for_server_of_test

    def intercept(self, request: Request) -> Reply:
        """Send the request, with the real names of the jobs that were renamed."""
        jobs = list(self._context.worker().jobs.values()) if request.service in job_names.SERVICES else []
        renamed = list(
            {job.requested_name: job for job in jobs if job.requested_name and not job.refused}.values()
        )
        as_asked = request.fields
        if renamed:
            fields = job_names.translate_request(request.service, request.fields, renamed)
            request = Request(request.make_request, request.operation_model, fields)
        reply = self._check_and_send(request) if self.must_see(request) else request.send()
        if PLACEHOLDER_HEADER in reply[0].headers:
            self._accept_placeholder(request.operation)
        if renamed:
            job_names.translate_reply(request.service, as_asked, reply[1], renamed)
        return reply

    def _accept_placeholder(self, operation: str) -> None:
        """Only code that runs on import may have one, and the verdict then says so."""
        if self._context.worker().running:
            raise infra_errors.OnlyPlaceholder(
                f"{LOCAL_BACKEND_ERROR}: The local backend answers {operation} only with a placeholder, "
                "for code that runs on import. Run this test on SageMaker, with --backend aws."
            )
        text = f"On import, {operation} got a placeholder from the local backend. No test should rely on it."
        self._context.journal.write(WarningRecorded("", text))

    def _check_and_send(self, request: Request) -> Reply:
        policy, operation = self._context.config.policy, request.operation
        parameters = request.parameters() if request.service == "sagemaker" else {}
        allow_list.check(request.service, operation, parameters, policy.allow)
        if hosting.is_about_definition(request):
            return hosting.send_for_definition(self._context, self._run_jobs, request)
        if request.service != "sagemaker" or operation not in allow_list.TRACKED:
            return request.send()
        kind = allow_list.TRACKED[operation]
        job = Job("", kind, str(parameters.get(RESOURCES[kind].name_key, "")), request.region)
        if operation.startswith("Create"):
            return self._creator.create(job, request)
        if operation.startswith("Update"):
            return self._creator.update_endpoint(job, request)
        return self._describe_or_stop(job, request)

    def _describe_or_stop(self, job: Job, request: Request) -> Reply:
        before = self._context.worker().jobs.get(job.key)
        if before and not before.ended and request.operation.startswith("Delete"):
            self._context.check_jobs()  # What the endpoint has imported can be learnt only while it exists.
        reply = request.send()
        if before and not request.error_in(reply):
            job = self._context.worker().jobs[job.key]
            if request.operation.startswith("Describe"):
                if before.status not in (JobStatus.REQUESTED, JobStatus.REFUSED):
                    self._observe(job, reply[1])
            elif before.status not in (JobStatus.STOPPING, JobStatus.STOPPED):
                self._context.update_job(job, stopped_by=job.stopped_by or StopCause.TEST)
        return reply

    def _observe(self, job: Job, description: Json) -> None:
        changes = job.changes_in(description)
        if not (job.resource.has_trials or job.records_imports) or not job.updated(**changes).ended:
            self._context.update_job(job, **changes)
        elif not job.ended:
            self._context.check_jobs()  # The driver records its trials and imports along with its end.


def _remember_credentials(module: Any) -> None:
    load = module.CredentialResolver.load_credentials

    def load_credentials(resolver: Any) -> Any:
        credentials = load(resolver)
        redaction.remember(credentials)
        return credentials

    module.CredentialResolver.load_credentials = load_credentials
