"""The gate's own calls to AWS, all of which the driver makes."""

from __future__ import annotations

import threading
from typing import Any, Iterator

from pytest_relgate._aws.resources import Json


class AwsClient:
    def __init__(self) -> None:
        self._session: Any = None
        self._clients: dict[tuple[str, str], Any] = {}
        self._creating = threading.Lock()

    def call(self, service: str, region: str, operation: str, **parameters: Any) -> Json:
        reply: Json = self._client(service, region)._make_api_call(operation, parameters)
        return reply

    def pages(self, service: str, region: str, operation: str, key: str, **parameters: Any) -> Iterator[Json]:
        """The items under `key` of every page. An empty page is not the last."""
        while True:
            reply = self.call(service, region, operation, **parameters)
            yield from reply.get(key, [])
            if not reply.get("NextToken"):
                return
            parameters["NextToken"] = reply["NextToken"]

    def tags(self, region: str, arn: str) -> dict[str, str]:
        return {
            tag["Key"]: tag["Value"]
            for tag in self.pages("sagemaker", region, "ListTags", "Tags", ResourceArn=arn)
        }

    def credentials(self) -> Any:
        with self._creating:
            return self._botocore().get_credentials()

    def _client(self, service: str, region: str) -> Any:
        import botocore.config

        with self._creating:
            if (service, region) not in self._clients:
                config = botocore.config.Config(
                    retries={"mode": "standard", "max_attempts": 5}, connect_timeout=10
                )
                self._clients[service, region] = self._botocore().create_client(
                    service, region, config=config
                )
            return self._clients[service, region]

    def _botocore(self) -> Any:
        import botocore.session

        self._session = self._session or botocore.session.get_session()
        return self._session
