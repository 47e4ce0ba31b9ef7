"""The services that moto provides, and the few calls of theirs that the backend answers itself."""

import functools
import json
import threading
import time
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug import Request

from pytest_relgate._protocol.runtime import LACKS_HEADER
from relgate.backends.local.api import identity, s3_seed
from relgate.backends.local.api.authorization import Authorizer, Principal
from relgate.backends.local.api.responses import json_response
from relgate.backends.local.api.signatures import CredentialScope, rereadable
from relgate.backends.local.disk import log_streams, objects
from relgate.backends.local.errors import no_such_bucket
from relgate.backends.local.jobs.runner import JobRunner
from relgate.backends.local.settings import ACCOUNT, ROLE

# This maps each service's name in a signature to its name in moto.
NAMES = {"s3": "s3", "sts": "sts", "iam": "iam", "ecr": "ecr", "logs": "logs", "monitoring": "cloudwatch"}


class MotoServices:
    """Each service is loaded when it is first called."""

    def __init__(self, runner: JobRunner, authorizer: Authorizer) -> None:
        self._runner = runner
        self._authorizer = authorizer
        self._applications: dict[str, WSGIApplication] = {}
        self._lock = threading.Lock()
        objects.install()

    def answer(self, request: Request, scope: CredentialScope, principal: Principal) -> WSGIApplication:
        """Return the response, or the application that will give it."""
        with self._lock:
            is_identity = scope.service in ("sts", "iam")
            if is_identity and (
                response := identity.answer(rereadable(request), principal, self._authorizer)
            ):
                return response
            application = self._application(scope.service)
        if request.headers.get("X-Amz-Target", "").endswith(".FilterLogEvents"):
            reply = log_streams.filter_events(scope.region, json.loads(rereadable(request).get_data()))
            return json_response(reply) if reply else application
        if scope.service != "s3":
            return application
        objects.prepare(request)
        bucket = request.path.split("/")[1]
        if not bucket or bucket in s3_backends[ACCOUNT]["aws"].buckets:
            return application
        if scope.key in self._runner.settings.job_keys.values():
            self._runner.missing_buckets[bucket] = time.monotonic()
        return functools.partial(_with_remedy, application, no_such_bucket(quote(bucket)))

    def _application(self, service: str) -> WSGIApplication:
        """IAM starts with the jobs' role, and S3 with the project's data."""
        if service not in self._applications:
            if service == "iam":
                for role in (ROLE, self._authorizer.caller.role):
                    identity.ensure_role(role)
            elif service == "s3":
                s3_seed.load(self._runner.settings.s3_sources, self._runner.settings.home_region)
            self._applications[service] = create_backend_app(NAMES[service])  # type: ignore[arg-type]
        return self._applications[service]


def _with_remedy(
    application: WSGIApplication, remedy: str, environ: WSGIEnvironment, start_response: StartResponse
) -> Iterable[bytes]:
    """Leave the error as S3 gives it, since a test may expect it. The header is for one that does not."""

    def start(status: str, headers: list[tuple[str, str]], *rest: Any) -> Any:
        lacks = [(LACKS_HEADER, remedy)] if status.startswith("404") else []
        return start_response(status, [*headers, *lacks], *rest)

    return application(environ, start)
