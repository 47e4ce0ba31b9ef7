"""One request that botocore has serialized, and what is known about its tries."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, replace
from typing import Any, Tuple
from urllib.parse import urlsplit

from pytest_relgate._aws import infra_errors
from pytest_relgate._process import loopback
from pytest_relgate._process.unpatched import real
from pytest_relgate._protocol.resources import Json

Reply = Tuple[Any, Json]  # The HTTP response, and the body as botocore has parsed it.

# The ports of what stands in for AWS. They are read before a test can change the environment.
_STAND_IN_PORTS = {
    urlsplit(url).port for name, url in os.environ.items() if name.startswith("AWS_ENDPOINT_URL")
}

_sending = threading.local()  # Its `request` is the one that this thread is sending.


@dataclass
class Request:
    make_request: Any  # botocore's own method of the endpoint that the request is for.
    operation_model: Any
    fields: Json
    # Whether a try may have been carried out, with no reply to say so. The last try's error does not show
    # that: botocore's retry may be throttled, or be told that the name is in use.
    went_unanswered: bool = False

    @property
    def service(self) -> str:
        return str(self.operation_model.service_model.service_name)

    @property
    def operation(self) -> str:
        return str(self.operation_model.name)

    @property
    def region(self) -> str:
        return str(self.fields["context"]["client_region"])

    @property
    def host(self) -> str:
        return urlsplit(self.fields["url"]).hostname or ""

    @property
    def is_for_server_of_test(self) -> bool:
        """Whether it goes to a server on this machine that is not the backend, such as a fake."""
        return loopback.is_local(self.host) and urlsplit(self.fields["url"]).port not in _STAND_IN_PORTS

    def parameters(self) -> Json:
        """Return a new copy of the parameters of a request to SageMaker."""
        return dict(real.from_json(self.fields["body"].decode()))

    def with_parameters(self, parameters: Json, operation: str = "") -> Request:
        """Return this request to SageMaker with other parameters, and perhaps for another operation."""
        model = self.operation_model.service_model.operation_model(operation or self.operation)
        headers = {**self.fields["headers"], "X-Amz-Target": f"SageMaker.{model.name}"}
        fields = {**self.fields, "headers": headers, "body": real.to_json(parameters).encode()}
        return replace(self, operation_model=model, fields=fields)

    def send(self) -> Reply:
        """Send the request, with botocore's retries."""
        outer, _sending.request = getattr(_sending, "request", None), self  # Signing may need a request too.
        self.went_unanswered = False
        try:
            reply: Reply = self.make_request(self.operation_model, self.fields)
        except Exception as error:
            if self.is_for_server_of_test:
                infra_errors.mark_as_of_test(error)
            raise
        finally:
            _sending.request = outer
        if self.is_for_server_of_test:
            infra_errors.mark_as_of_test(reply[1])
        return reply

    def error_in(self, reply: Reply) -> Exception | None:
        """Return the error that the client will raise for this reply, if any."""
        from botocore.exceptions import ClientError

        response, body = reply
        error: Exception | None = ClientError(body, self.operation) if response.status_code >= 300 else None
        return error


def observe_tries(module: Any) -> None:
    """Patch `botocore.endpoint` so that it sets `Request.went_unanswered`."""
    send = module.Endpoint._send

    def observed_send(endpoint: Any, prepared: Any) -> Any:
        is_answered = False
        try:
            response = send(endpoint, prepared)
            is_answered = response.status_code < 500 and response.status_code != 408
            return response
        except Exception as error:
            is_answered = infra_errors.was_never_sent(error)
            raise
        finally:
            if not is_answered and getattr(_sending, "request", None):
                _sending.request.went_unanswered = True

    module.Endpoint._send = observed_send
