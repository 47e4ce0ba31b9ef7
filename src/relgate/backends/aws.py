"""The AWS backend."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from pytest_relgate._protocol import quotas, redaction
from pytest_relgate._protocol.resources import Json
from pytest_relgate._protocol.shard_config import JobPolicy
from relgate.backends import account, credentials, ecr
from relgate.backends.base import Finding, fill_placeholders
from relgate.backends.client import AwsClient
from relgate.backends.local import images
from relgate.backends.local.errors import LocalBackendError
from relgate.backends.local.launch import LocalServer
from relgate.config import AwsConfig
from relgate.errors import Undecidable

_QUOTA_WAIT_SECONDS = 1800
_BACKOFF_SECONDS = 30
# Tests that run in parallel use up botocore's default of five attempts.
_RETRY_VARIABLES = {"AWS_RETRY_MODE": "standard", "AWS_MAX_ATTEMPTS": "8"}
_SDK_BUCKET = "sagemaker-{region}-{account}"


class AwsBackend:
    runs_jobs_here = False

    def __init__(self, client: AwsClient | None = None) -> None:
        self._client = client or AwsClient()
        self._role_arns: dict[str, str] = {}

    def stand_in(self) -> str:
        return os.environ.get("AWS_ENDPOINT_URL_SAGEMAKER") or os.environ.get("AWS_ENDPOINT_URL", "")

    def values(self, aws: AwsConfig) -> dict[str, str]:
        values = {"account": aws.account, "role": aws.role, "bucket": aws.bucket}
        return {name: value for name, value in values.items() if value}

    def account_id(self, region: str) -> str:
        return str(self._identity(region)["Account"])

    def role_arn(self, name: str, region: str) -> str:
        if name not in self._role_arns:
            with contextlib.suppress(Exception):  # The checks before a run report a role that is not usable.
                role = self._client.call("iam", region, "GetRole", RoleName=name.rpartition("/")[2])["Role"]
                self._role_arns[name] = role["Arn"]
        return self._role_arns.setdefault(name, name)

    def check_account(
        self, aws: AwsConfig, regions: list[str], roles: list[str], buckets: list[str]
    ) -> Iterator[Finding]:
        from relgate.backends.permissions import PermissionCheck  # It is slow to import.

        yield from map(Finding, account.setting_problems(aws))
        client, identity = self._client, self._identity(regions[0])
        if aws.account not in ("", identity["Account"]):
            yield Finding(
                f"The credentials are for the account {identity['Account']}, "
                f"but gate.toml names {aws.account}. Log in to that one."
            )
        for role in roles:
            yield from map(Finding, account.role_problems(client, role, regions[0]))
        names = {
            fill_placeholders(self, bucket, region, identity["Account"]): None
            for region in regions
            for bucket in buckets or [_SDK_BUCKET]
        }
        for region in regions:
            for bucket in buckets:  # The SDK creates its default bucket itself.
                name = fill_placeholders(self, bucket, region, identity["Account"])
                yield from map(Finding, account.bucket_problems(client, name, region))
        arns = [role if role.startswith("arn:") else self.role_arn(role, regions[0]) for role in roles]
        check = PermissionCheck(
            client=client, caller=identity["Arn"], region=regions[0], buckets=list(names), allow=aws.allow
        )
        yield from check.findings([arn for arn in arns if arn.startswith("arn:")])

    def has_debugger(self, regions: list[str]) -> bool:
        try:
            return any(account.has_used_debugger(self._client, region) for region in regions)
        except Exception as error:
            raise Undecidable(f"It is not known whether the account may use Debugger: {error}.") from error

    def read_quotas(self, region: str) -> dict[str, int]:
        found = {}
        try:
            # The applied values leave out the quotas that have none, and the defaults ignore increases.
            for operation in ("ListAWSDefaultServiceQuotas", "ListServiceQuotas"):
                for quota in self._client.pages(
                    "service-quotas", region, operation, "Quotas", ServiceCode="sagemaker", MaxResults=100
                ):
                    if (name := quotas.from_aws_name(quota.get("QuotaName", ""))) and "Value" in quota:
                        found[name] = int(quota["Value"])
        except Exception as error:
            raise Undecidable(
                f"The quotas of {region} cannot be read: {redaction.redact(str(error))}. "
                "Allow that, or list them under [quotas]."
            ) from error
        return found

    def pin_image(self, named: dict[str, str]) -> tuple[str, dict[str, str]]:
        return ecr.pin(self._client, named)

    def fetch_image(self, uri: str, *, only_check: bool) -> None:
        try:
            with images.connect() as engine:
                if only_check or images.is_present(engine, uri):
                    return
                login, remark = None, ""
                try:
                    login = ecr.docker_login(self._client, uri)
                except Exception as error:  # Docker may have a login of its own.
                    remark = f" Logging in to ECR failed: {error}"
                try:
                    images.pull(engine, uri, lambda _: None, login)
                except LocalBackendError as error:
                    raise Undecidable(f"{error}{remark}") from error
        except LocalBackendError as error:
            raise Undecidable(f"A suite with no region runs {uri} on this machine. {error}") from error

    def job_policy(self, aws: AwsConfig, regions: list[str]) -> JobPolicy:
        keys = aws.kms_key if isinstance(aws.kms_key, dict) else dict.fromkeys(regions, aws.kms_key)
        policy = JobPolicy(
            vpc={
                region: {"Subnets": vpc.subnets, "SecurityGroupIds": vpc.security_groups}
                for region, vpc in aws.vpc.items()
            },
            kms_keys={region: key.replace("{region}", region) for region, key in keys.items() if key},
            cap_tuning_jobs=True,
        )
        if self.stand_in():
            return policy
        return replace(policy, quota_wait=_QUOTA_WAIT_SECONDS, backoff=_BACKOFF_SECONDS)

    def environment(self, server: LocalServer, env: str) -> dict[str, str]:
        retries = {} if os.environ.get("AWS_ENDPOINT_URL") else _RETRY_VARIABLES
        local = server.environment(env)  # Its PATH has the stand-in for Docker.
        return (
            retries
            | dict(os.environ)
            | credentials.variables(server.scratch)
            | {name: local[name] for name in ("PATH", "SAGEMAKER_SUPPRESS_V2_WARNING")}
        )

    def client(self, server: LocalServer) -> AwsClient:
        return self._client

    def _identity(self, region: str) -> Json:
        try:
            return self._client.call("sts", region, "GetCallerIdentity")
        except Exception as error:
            raise Undecidable(
                f"AWS credentials do not work: {error}. "
                "Log in (aws login, or aws sso login), or set AWS_PROFILE."
            ) from error
