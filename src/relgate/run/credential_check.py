"""Ending a run whose credentials have stopped working, so that it does not fail test after test."""

import threading
import time

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.redaction import redact
from relgate import files
from relgate.run.context import RunContext

_CHECKS = 3  # They are spread over the wait for a tool to renew the credentials.


class CredentialCheck:
    """Call `start` whenever a call has failed for its credentials. It checks them in the background."""

    def __init__(self, context: RunContext, wait_seconds: float) -> None:
        self._context = context
        self._wait_seconds = wait_seconds
        self._running = threading.Lock()

    def start(self) -> None:
        if self._running.acquire(blocking=False):
            threading.Thread(target=self._check, daemon=True).start()

    def wait(self) -> None:
        """Return once no check is going on."""
        with self._running:
            pass

    def _check(self) -> None:
        try:
            error = self._error()
            if error and self._wait_seconds >= 1:
                line = f"The AWS credentials do not work. Waiting {self._wait_seconds:g} s for new ones."
                files.append_line(self._context.progress_file, line)
            for _ in range(_CHECKS):
                if error and not self._context.cancel_token.reason:
                    time.sleep(self._wait_seconds / _CHECKS)
                    error = self._error()
            if error:
                remedy = "Log in again, stop any job that is left with relgate sweep, and then use --resume"
                self._context.cancel_token.cancel(f"the AWS credentials stopped working ({error}). {remedy}")
        finally:
            self._running.release()

    def _error(self) -> str:
        """Return why every region refuses the credentials, or "". A single one may just be disabled."""
        context, refusal = self._context, ""
        for region in context.plan.regions or [context.project.home_region]:
            try:
                context.client.call("sagemaker", region, "ListTrainingJobs", MaxResults=1)
            except Exception as error:
                if infra_errors.is_about_credentials(infra_errors.root_code(error)):
                    refusal = redact(str(error))
                    continue
            return ""
        return refusal
