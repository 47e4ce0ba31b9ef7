"""Creating a billed resource: fitting it to the policy, waiting for quota, and following up a lost reply."""

from __future__ import annotations

import dataclasses

from pytest_relgate._aws import hosting, infra_errors, job_names, job_policy, job_source, limits
from pytest_relgate._aws.request import Reply, Request
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.unpatched import now, random_id, real
from pytest_relgate._protocol.events import Job, JobStatus, Note, StopCause
from pytest_relgate._protocol.resources import Json, ResourceKind, endpoint_instances

_MAX_PAUSE_SECONDS = 60
_MIN_LOOKUP_SECONDS, _MAX_LOOKUP_SECONDS = 15, 300  # The SDK too allows five minutes for a job's tags.
_NAME_IN_USE = "ResourceInUse"


class JobCreator:
    def __init__(self, context: WorkerContext, run_jobs: limits.RunJobs) -> None:
        self._context = context
        self._run_jobs = run_jobs

    def create(self, job: Job, request: Request) -> Reply:
        """Send a Create request. `job` has only the kind, the name and the region."""
        context = self._context
        if job.kind == ResourceKind.ENDPOINT and job.key in context.worker().jobs:
            context.check_jobs()  # The test may have deleted the endpoint that had this name.
        started, worker = context.attempt().started, context.worker()
        same_name, parameters = worker.jobs.get(job.key), request.parameters()
        job = dataclasses.replace(
            job,
            attempt=started.attempt,
            fixture=worker.fixture,
            token=same_name.token if same_name and not same_name.ended else random_id(16),
            unanswered=same_name is not None and same_name.status == JobStatus.REQUESTED,
            endpoint=request.host,
            requested=now(),
        )
        job_policy.apply(parameters, job, context.config, started)
        has_image = context.config.spec_of(started.test, job.region).image
        runs_image = has_image or not context.config.loopback_only
        if context.config.record_job_imports and job.resource.trains and runs_image:
            job = job_source.add_recorder(parameters, job, context)
        request = request.with_parameters(parameters)
        job = dataclasses.replace(job, image=job.resource.image(parameters))
        if same_name and not same_name.ended and same_name.status != JobStatus.REQUESTED:
            # The service will refuse it, and the job that has the name stays on record.
            return request.send()
        if job.kind != ResourceKind.ENDPOINT:
            return self._create(job, request, same_name)
        return hosting.create_in_turn(
            context, self._run_jobs, request, job.name, lambda: self._create(job, request, same_name)
        )

    def update_endpoint(self, endpoint: Job, request: Request) -> Reply:
        """Send UpdateEndpoint, and count the instances of the new configuration from now on."""
        known = self._context.worker().jobs.get(endpoint.key)
        if known is None or known.ended:
            raise infra_errors.UnlistedOperation(
                f"The endpoint {endpoint.name} was not created by this test or its fixtures, so relgate "
                "could not delete what an update of it starts. Create the endpoint in the test."
            )
        wanted = endpoint_instances(hosting.describe_named(request, "EndpointConfig"))
        limits.check_budget(dataclasses.replace(known, instances=wanted), self._run_jobs)
        reply = request.send()
        if not request.error_in(reply):
            types = {**known.instances, **wanted}
            peak = {name: max(known.instances.get(name, 0), wanted.get(name, 0)) for name in types}
            self._context.update_job(self._context.worker().jobs[endpoint.key], instances=peak)
        return reply

    def _create(self, job: Job, request: Request, same_name: Job | None) -> Reply:
        context = self._context
        try:
            job = self._admit(job, request)
            reply = self._send_within_quota(job, request)
        except BaseException as error:
            self._record_failure(job, error, same_name)
            raise
        refusal = request.error_in(reply)
        if not refusal:
            known = context.worker().jobs[job.key]
            if not known.arn:
                # If the driver looked before the request arrived, it gave the job up. A new time revives it.
                created = now() if known.ended else known.created
                context.update_job(job, status=JobStatus.IN_PROGRESS, created=created)
            return reply
        must_rename = infra_errors.error_code(refusal) == _NAME_IN_USE and self._run_has_used_the_name(
            job, same_name
        )
        self._record_failure(job, refusal, same_name, renamed=must_rename)
        return self._create_under_new_name(job, request) if must_rename else reply

    def _admit(self, job: Job, request: Request) -> Job:
        """Wait until the budget and the quotas allow the job, then record it before its request goes out."""
        wanted: dict[str, int] = {}
        if job.kind == ResourceKind.ENDPOINT:
            config = hosting.describe_named(request, "EndpointConfig")
            instances, users = endpoint_instances(config), config.get("ProductionVariants", [])
        else:
            users = [request.parameters()]
            instances, wanted = limits.choose_instances(
                self._context.config.policy, job, request.parameters()
            )
        if images := [
            hosting.image_of_model(request, user["ModelName"]) for user in users if "ModelName" in user
        ]:
            candidate = self._context.spec.image
            job = dataclasses.replace(
                job, image=candidate.pinned if candidate and candidate.pinned in images else images[0]
            )
        # An earlier call whose reply was lost has already taken this very job's room.
        job = dataclasses.replace(job, instances=instances, quota_usage={} if job.unanswered else wanted)
        limits.check_budget(job, self._run_jobs)
        with limits.room_in_quotas(self._context, self._run_jobs, job):
            limits.check_budget(job, self._run_jobs)
            job = dataclasses.replace(job, quota_usage=wanted, created=now())
            self._context.journal.write(job)
        return job

    def _send_within_quota(self, job: Job, request: Request) -> Reply:
        """Wait while others use the account's quota, unless the test has another region to go to."""
        policy = self._context.config.policy
        deadline = now() + (0 if self._context.attempt().started.failover else policy.quota_wait)
        pause = policy.backoff
        while True:
            reply = self._send(job, request)
            error = request.error_in(reply)
            is_busy = error and infra_errors.is_quota_in_use(infra_errors.error_code(error), str(error))
            if not is_busy or now() > deadline:
                return reply
            with self._context.waiting(f"the account's quota in {job.region}"):
                real.sleep(pause * real.uniform(0.5, 1))
            pause = min(pause * 2, _MAX_PAUSE_SECONDS)
            if self._context.worker().jobs[job.key].ended:  # A lookup has found that it did not start.
                self._admit(job, request)

    def _send(self, job: Job, request: Request) -> Reply:
        """Send the request. If a try went unanswered, find out whether it has started the job."""
        try:
            reply = request.send()
        except Exception as error:
            if request.went_unanswered and (found := self._reply_if_started(job, request, error)):
                return found
            raise
        refusal = request.error_in(reply)
        if refusal and (request.went_unanswered or self._was_requested_before(job, refusal)):
            return self._reply_if_started(job, request, refusal) or reply
        return reply

    def _was_requested_before(self, job: Job, refusal: Exception) -> bool:
        """Return whether the name is held by a job that an earlier call of the test may have started."""
        is_in_use = infra_errors.error_code(refusal) == _NAME_IN_USE
        return is_in_use and self._context.worker().jobs[job.key].unanswered

    def _reply_if_started(self, job: Job, request: Request, error: Exception) -> Reply | None:
        """Have the driver look for the job. Return a reply of success if it exists, and None if not."""
        from botocore.awsrequest import AWSResponse

        context, policy = self._context, self._context.config.policy
        self._record_error(context.worker().jobs[job.key], error, unanswered=True)
        deadline = now() + min(max(policy.quota_wait, _MIN_LOOKUP_SECONDS), _MAX_LOOKUP_SECONDS)
        with context.waiting(f"word on whether {job.name} has started"):
            context.check_jobs()
            while (found := context.worker().jobs[job.key]).status == JobStatus.REQUESTED:
                if now() > deadline:
                    message = (
                        f"It is not known whether {job.name} has started. Its request ended with: {error}"
                    )
                    raise infra_errors.ReplyLost(message) from error
                real.sleep(min(max(policy.backoff, 0.5), 5))
                context.check_jobs()
        if not found.arn:
            return None
        body = {f"{job.resource.noun}Arn": found.arn, "ResponseMetadata": {"HTTPStatusCode": 200}}
        return AWSResponse(request.fields["url"], 200, {}, None), body

    def _run_has_used_the_name(self, job: Job, same_name: Job | None) -> bool:
        """Return whether the name is in use only because of the gate's parallelism or retries."""
        context = self._context
        if job.requested_name or job.kind == ResourceKind.ENDPOINT:
            return False
        is_from_minute = job_names.is_made_from_the_minute(job)
        attempts = list(context.history().attempts.values())
        of_worker = (attempt for attempt in attempts if attempt.started.worker == context.worker_name)
        # In its attempt, the record of `same_name` has just been replaced by that of this request.
        earlier = [other for attempt in of_worker for other in list(attempt.jobs.values())]
        for other in [*earlier, *filter(None, [same_name])]:
            is_holder = job.key == (other.kind, other.region, other.requested_name or other.name)
            # Tests follow each other within a minute only because local jobs are quick.
            is_in_use = not is_from_minute or other.fixture or other.attempt == job.attempt
            if is_holder and is_in_use and not other.refused and other.token != job.token:
                return False
        holders = (other for other in self._run_jobs if other.key == job.key and other.token != job.token)
        if is_from_minute or not all(other.refused for other in holders):
            return True
        if not context.worker().jobs[job.key].ended:  # The holder may be from a CI job on another machine.
            context.update_job(context.worker().jobs[job.key], error_code=_NAME_IN_USE)
            context.check_jobs()
        return context.worker().jobs[job.key].name_held_by == context.config.run_id

    def _create_under_new_name(self, job: Job, request: Request) -> Reply:
        name = job_names.new_name(job)
        text = f"The name {job.name} was in use, so the job runs as {name}."
        self._context.journal.write(Note(job.attempt, text))
        parameters: Json = {**request.parameters(), job.resource.name_key: name}
        renamed = dataclasses.replace(job, name=name, requested_name=job.name)
        return self._create(renamed, request.with_parameters(parameters), None)

    def _record_failure(
        self, job: Job, error: BaseException, same_name: Job | None, *, renamed: bool = False
    ) -> None:
        """Record that the request failed. While the job may exist all the same, it stays Requested."""
        known = self._context.worker().jobs.get(job.key)
        was_recorded = known is not None and known.token == job.token
        job = known if known and was_recorded else job
        is_interrupt = not isinstance(error, Exception)
        may_exist = was_recorded and not job.ended and (is_interrupt or job.unanswered)
        if not job.arn:
            status = JobStatus.REQUESTED if may_exist else JobStatus.REFUSED
            over_budget = isinstance(error, infra_errors.OverBudget)
            stopped_by = StopCause.BUDGET if over_budget else job.stopped_by
            self._record_error(job, error, status=status, stopped_by=stopped_by, unanswered=may_exist)
        if same_name and same_name.ended and not same_name.refused and not may_exist and not renamed:
            self._context.journal.write(same_name)

    def _record_error(self, job: Job, error: BaseException, **changes: object) -> None:
        code = infra_errors.error_code(error) or type(error).__name__
        status = infra_errors.http_status(error)
        self._context.update_job(job, error_code=code, http_status=status, reason=str(error), **changes)
