"""Watches botocore, so that every job is recorded, tagged, capped and stopped, whoever starts it."""

from __future__ import annotations

import dataclasses
import functools
import random
import time
import uuid
from typing import Any, Callable
from urllib.parse import urlsplit

from pytest_relgate._aws import infra_errors, job_policy, resources
from pytest_relgate._aws.client import AwsClient, own_call
from pytest_relgate._aws.cost import Budget
from pytest_relgate._aws.quotas import Quotas
from pytest_relgate._aws.resources import KINDS, Json
from pytest_relgate._aws.tracking import JobTracker
from pytest_relgate._process.context import ShardContext
from pytest_relgate._process.import_hooks import when_imported
from pytest_relgate._protocol import redaction
from pytest_relgate._protocol.events import Job

Send = Callable[[Json], Json]

_OPERATIONS = {
    verb + kind.noun: (action, name)
    for name, kind in KINDS.items()
    for verb, action in (("Create", "create"), ("Describe", "describe"), (kind.stop_verb, "stop"))
}
_LONGEST_PAUSE = 60


class NotAllowed(Exception):
    """A test asked for a billed resource that the gate does not let it have."""


class BotocoreInterceptor:
    def __init__(self, shard: ShardContext) -> None:
        self._shard = shard
        self._settings = shard.settings
        self._ledger = JobTracker(shard.journal.write, AwsClient())
        self._quotas = Quotas(shard)
        self._budget = Budget(shard.settings)
        self._refreshed = 0.0

    def install(self) -> None:
        when_imported("botocore.client", self._patch_clients)
        when_imported("botocore.credentials", _remember_credentials)

    def refresh_jobs(self) -> list[Job]:
        """The running attempt's jobs, as the service sees them now where it can be asked."""
        for job in self._jobs():
            if not job.ended and job.kind in KINDS and job.status != "Requested":
                try:
                    self._ledger.refresh(job)
                except Exception:  # the last record stands, and stopping the job asks again
                    continue
        return self._jobs()

    def pending_job(self) -> Job | None:
        """One of the attempt's running jobs, if none of them has got its instances yet."""
        running = [job for job in self._jobs() if not job.ended]
        try:
            return running[0] if running and all(map(self._ledger.is_pending, running)) else None
        except Exception:  # nothing shows that AWS is to blame
            return None

    def stop_jobs(self, *, by: str) -> None:
        """Stop what the running attempt left running, and keep its jobs' logs if it failed."""
        self._ledger.stop(self._jobs(), by=by)
        self._quotas.release_ended()
        for job in self._jobs() if self._shard.attempt().judge().outcome == "failed" else ():
            if job.kind == "training" and job.status != "Refused" and not job.log_tail:
                self._ledger.add_log_tail(job)

    def _jobs(self) -> list[Job]:
        return list(self._shard.attempt().jobs.values())

    def _patch_clients(self, module: Any) -> None:
        original = module.BaseClient._make_api_call

        def make_api_call(client: Any, operation: str, request: Json) -> Any:
            send = functools.partial(original, client, operation)
            if client.meta.service_model.service_name != "sagemaker" or getattr(own_call, "active", False):
                return send(request)
            if operation in resources.UNSTOPPABLE:
                raise NotAllowed(
                    f"{operation} starts something billed that relgate cannot stop. Leave it out of the gate."
                )
            if operation not in _OPERATIONS:
                return send(request)
            return self._intercept(*_OPERATIONS[operation], client.meta, request, send)

        module.BaseClient._make_api_call = make_api_call

    def _intercept(self, action: str, kind: str, client: Any, request: Json, send: Send) -> Json:
        key = kind, client.region_name, str(request.get(KINDS[kind].name_key, ""))
        job = self._shard.attempt().jobs.get(key)
        if action == "create":
            return self._create(key, request, send, job, urlsplit(client.endpoint_url).hostname or "")
        reply = send(request)
        if job and action == "stop" and job.status not in ("Stopping", "Stopped"):
            self._ledger.update(self._shard.attempt().jobs[key], stopped_by=job.stopped_by or "test")
        if job and action == "describe" and job.status not in ("Requested", "Refused"):
            self._ledger.observe(self._shard.attempt().jobs[key], reply)
            self._quotas.release_ended()
        return reply

    def _create(
        self, key: tuple[str, str, str], request: Json, send: Send, namesake: Job | None, endpoint: str
    ) -> Json:
        kind, region, name = key
        if KINDS[kind].opt_in and kind not in self._settings.policy.allow:
            raise NotAllowed(
                f"A test may not create this billed resource ({kind}). "
                f'Under [aws] in gate.toml, add: allow = ["{kind}"]'
            )
        began = self._shard.attempt().began
        token = namesake.token if namesake and not namesake.ended else uuid.uuid4().hex[:16]
        request = job_policy.amend(kind, request, self._settings, began, region=region, token=token)
        if namesake and not namesake.ended and namesake.status != "Requested":
            return send(request)  # the service will refuse it, and the ledger keeps the job that has the name
        job = Job(
            began.attempt,
            kind,
            name,
            region,
            image=resources.image(kind, request),
            instances=resources.instances(kind, request),
            endpoint=endpoint,
            token=token,
        )
        try:
            self._admit(job)
            job = dataclasses.replace(job, created=time.time())
            self._shard.journal.write(job)
            reply = self._send_patiently(job, request, send)
        except Exception as error:
            self._record_refusal(job, error, namesake)
            raise
        self._ledger.update(job, status="InProgress")
        return reply

    def _admit(self, job: Job) -> None:
        if self._settings.backend == "local" and not self._settings.image(
            self._shard.attempt().began.test, job.region
        ):
            self._shard.runtime  # noqa: B018 - installed here, it is kept off the test's clock
        self._budget.check(job)
        self._quotas.reserve(job, self._refresh_now_and_then)
        self._budget.check(job)

    def _refresh_now_and_then(self) -> None:
        if time.monotonic() - self._refreshed > self._settings.policy.backoff / 3:
            self._refreshed = time.monotonic()
            self.refresh_jobs()

    def _send_patiently(self, job: Job, request: Json, send: Send) -> Json:
        """Wait while others use the account's quota, unless the test has another region to go to."""
        policy = self._settings.policy
        deadline = time.monotonic() + (0 if self._shard.attempt().began.failover else policy.quota_wait)
        pause = policy.backoff
        while True:
            try:
                return send(request)
            except Exception as error:
                if (
                    infra_errors.error_code(error) == "ResourceInUse"
                    and self._ledger.refresh(job).status != "Refused"
                ):
                    # The reply to botocore's first request was lost, and its second met the job.
                    noun = KINDS[job.kind].noun
                    return {f"{noun}Arn": self._ledger.describe(job)[f"{noun}Arn"]}
                if not infra_errors.is_quota_in_use(error) or time.monotonic() > deadline:
                    raise
            with self._shard.waiting(f"the account's quota in {job.region}"):
                time.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _record_refusal(self, job: Job, error: Exception, namesake: Job | None) -> None:
        """After a fault of the network or the server the job may exist, so it stays Requested."""
        code = infra_errors.error_code(error) or type(error).__name__
        status = "Requested" if infra_errors.leaves_doubt(code) else "Refused"
        stopped_by = "budget" if isinstance(error, infra_errors.OverBudget) else ""
        refused = dataclasses.replace(
            job, status=status, error_code=code, reason=str(error), stopped_by=stopped_by
        )
        self._shard.journal.write(
            namesake if namesake and namesake.status != "Refused" and refused.ended else refused
        )
        self._quotas.release_ended()


def _remember_credentials(module: Any) -> None:
    load = module.CredentialResolver.load_credentials

    def load_credentials(resolver: Any) -> Any:
        credentials = load(resolver)
        redaction.remember(credentials)
        return credentials

    module.CredentialResolver.load_credentials = load_credentials
