"""The local backend, as the driver sees it."""

import os
from collections.abc import Iterator
from types import SimpleNamespace

from pytest_relgate._protocol import redaction
from pytest_relgate._protocol.shard_config import JobPolicy
from relgate.backends.base import Finding
from relgate.backends.client import AwsClient
from relgate.backends.local.launch import LocalServer
from relgate.backends.local.settings import ACCOUNT, ANY_ENV
from relgate.config import AwsConfig


class LocalBackend:
    """It has no account to check and no quotas, and it uses none of the user's AWS settings."""

    runs_jobs_here = True

    def stand_in(self) -> str:
        return ""

    def values(self, aws: AwsConfig) -> dict[str, str]:
        return {}

    def account_id(self, region: str) -> str:
        return ACCOUNT

    def role_arn(self, name: str, region: str) -> str:
        return f"arn:aws:iam::{ACCOUNT}:role/{name}"

    def check_account(
        self, aws: AwsConfig, regions: list[str], roles: list[str], buckets: list[str]
    ) -> Iterator[Finding]:
        return iter(())

    def has_debugger(self, regions: list[str]) -> bool:
        return True

    def fetch_image(self, uri: str, *, only_check: bool) -> None:
        """Pinning the image has fetched it."""

    def read_quotas(self, region: str) -> dict[str, int]:
        return {}

    def pin_image(self, named: dict[str, str]) -> tuple[str, dict[str, str]]:
        from relgate.backends.local import images  # It is slow to import, and few runs have an image.

        return images.pin(named)

    def job_policy(self, aws: AwsConfig, regions: list[str]) -> JobPolicy:
        return JobPolicy()

    def environment(self, server: LocalServer, env: str) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("AWS_") or name == "AWS_CA_BUNDLE"
        }
        return inherited | server.environment(env)

    def client(self, server: LocalServer) -> AwsClient:
        variables = server.environment(ANY_ENV)
        redaction.remember(SimpleNamespace(secret_key=variables["AWS_SECRET_ACCESS_KEY"]))
        return AwsClient(variables, server.is_alive)
