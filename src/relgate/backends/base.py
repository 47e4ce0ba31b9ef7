"""The `Backend` protocol: what differs between running jobs on AWS and on this machine."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from pytest_relgate._protocol.shard_config import JobPolicy
from relgate.backends.client import AwsClient
from relgate.config import AwsConfig, BackendName

if TYPE_CHECKING:
    from relgate.backends.local.launch import LocalServer


@dataclass(frozen=True)
class Finding:
    """A problem with its remedy. One that does not block may still cost some tests their result."""

    text: str
    blocks: bool = True
    is_certain: bool = True  # Otherwise it fails `relgate doctor`, but does not keep a run from trying.

    def __str__(self) -> str:
        return f"{'Problem' if self.blocks else 'Warning'}: {self.text}"


class Backend(Protocol):
    """The local server runs on every backend, since it stands in for Docker in the SDK's local mode."""

    # Whether jobs use this machine's cores, cost nothing and end with the driver.
    runs_jobs_here: bool

    def stand_in(self) -> str:
        """Return the endpoint that the user has put in the place of AWS, or ""."""

    def values(self, aws: AwsConfig) -> dict[str, str]:
        """Return the fixtures' values that come from [aws] in gate.toml."""

    def account_id(self, region: str) -> str:
        """Return the id of the account that jobs run in. Raise Undecidable if the credentials do not work."""

    def role_arn(self, name: str, region: str) -> str:
        """Return the ARN of the account's role, or the name itself if the role cannot be looked up."""

    def check_account(
        self, aws: AwsConfig, regions: list[str], roles: list[str], buckets: list[str]
    ) -> Iterator[Finding]:
        """Yield what keeps jobs from running, with the remedy. Raise Undecidable for bad credentials."""

    def has_debugger(self, regions: list[str]) -> bool:
        """Return whether the account seems to be a customer of Debugger, or raise Undecidable."""

    def read_quotas(self, region: str) -> dict[str, int]:
        """Return the quotas for training jobs by their names in gate.toml, or raise Undecidable."""

    def fetch_image(self, uri: str, *, only_check: bool) -> None:
        """Put a pinned image into this machine's Docker, or only check Docker. Else raise Undecidable."""

    def pin_image(self, named: dict[str, str]) -> tuple[str, dict[str, str]]:
        """Return the digest that each region's name leads to, and each region's URI with that digest."""

    def job_policy(self, aws: AwsConfig, regions: list[str]) -> JobPolicy:
        """Return the parts of the policy that depend on the backend, with its default waiting times."""

    def environment(self, server: "LocalServer", env: str) -> dict[str, str]:
        """Return the whole environment of a test's process in that env."""

    def client(self, server: "LocalServer") -> AwsClient:
        """Return the client with which the driver looks up and stops jobs."""


@functools.cache
def get_backend(name: BackendName) -> Backend:
    from relgate.backends.aws import AwsBackend
    from relgate.backends.local.backend import LocalBackend

    backends: dict[BackendName, Backend] = {BackendName.AWS: AwsBackend(), BackendName.LOCAL: LocalBackend()}
    return backends[name]


def machine_has_gpu() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*")) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def fill_placeholders(backend: Backend, template: str, region: str, account: str = "") -> str:
    """Fill {region} and {account}. The backend is asked for the account only if that is needed."""
    filled = template.replace("{region}", region)
    if "{account}" not in filled:
        return filled
    return filled.replace("{account}", account or backend.account_id(region))
