"""The AWS backend: the account, its quotas and its images in ECR."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol import redaction
from pytest_relgate._protocol.shard_config import JobPolicy
from relgate.backends.base import fill_placeholders
from relgate.backends.client import AwsClient
from relgate.backends.local.launch import LocalServer
from relgate.config import AwsConfig
from relgate.errors import GateError, Undecidable

_QUOTA_WAIT_SECONDS = 1800
_BACKOFF_SECONDS = 30
# Tests that run in parallel use up botocore's default of five attempts.
_RETRY_VARIABLES = {"AWS_RETRY_MODE": "standard", "AWS_MAX_ATTEMPTS": "8"}
_DENIED = ("AccessDenied", "AccessDeniedException")
_QUOTA_NAME = re.compile(r"(ml\.\S+) for training job usage")
_URI = re.compile(
    r"(?P<account>\d{12})\.dkr\.ecr\.(?P<region>[a-z0-9-]+)\.(?P<suffix>amazonaws\.com(?:\.cn)?)/"
    r"(?P<repository>[a-z0-9._/-]+)(?::(?P<tag>[\w.-]+))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)
_MANIFEST_TYPES = [
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
]


@dataclass(frozen=True)
class EcrImage:
    account: str
    region: str
    suffix: str
    repository: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, uri: str) -> "EcrImage":
        if parts := _URI.fullmatch(uri):
            return cls(**parts.groupdict())
        raise GateError(
            f'The image "{uri}" is not in ECR, which is where SageMaker pulls from. '
            "Push it there, and name it as {account}.dkr.ecr.{region}.amazonaws.com/REPOSITORY:TAG"
        )

    def __str__(self) -> str:
        name = f"{self.account}.dkr.ecr.{self.region}.{self.suffix}/{self.repository}"
        return f"{name}@{self.digest}" if self.digest else f"{name}:{self.tag or 'latest'}"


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
        try:
            return str(self._client.call("sts", region, "GetCallerIdentity")["Account"])
        except Exception as error:
            raise Undecidable(
                f"AWS credentials do not work: {error}. Log in (aws sso login), or set AWS_PROFILE."
            ) from error

    def role_arn(self, name: str, region: str) -> str:
        if name not in self._role_arns:
            with contextlib.suppress(Exception):  # The checks before a run report a role that is not usable.
                role = self._client.call("iam", region, "GetRole", RoleName=name.rpartition("/")[2])["Role"]
                self._role_arns[name] = role["Arn"]
        return self._role_arns.setdefault(name, name)

    def account_problems(
        self, aws: AwsConfig, regions: list[str], roles: list[str], buckets: list[str]
    ) -> Iterator[str]:
        account = self.account_id(regions[0])
        if aws.account not in ("", account):
            yield (
                f"The credentials are for the account {account}, but gate.toml names {aws.account}. "
                "Log in to that one."
            )
        for role in roles:
            yield from self._role_problems(role, regions[0])
        for region in regions:
            for bucket in buckets:
                yield from self._bucket_problems(fill_placeholders(self, bucket, region, account), region)

    def read_quotas(self, region: str) -> dict[str, int]:
        quotas = {}
        try:
            # The applied values leave out the quotas that have none, and the defaults ignore increases.
            for operation in ("ListAWSDefaultServiceQuotas", "ListServiceQuotas"):
                for quota in self._client.pages(
                    "service-quotas", region, operation, "Quotas", ServiceCode="sagemaker", MaxResults=100
                ):
                    if (name := _QUOTA_NAME.fullmatch(quota.get("QuotaName", ""))) and "Value" in quota:
                        quotas[name[1]] = int(quota["Value"])
        except Exception as error:
            raise Undecidable(
                f"The quotas of {region} cannot be read: {redaction.redact(str(error))}. "
                "Allow that, or list them under [quotas]."
            ) from error
        return quotas

    def pin_image(self, named: dict[str, str]) -> tuple[str, dict[str, str]]:
        """SageMaker pulls only from a job's own region, so each region must have the same digest."""
        given = {region: EcrImage.parse(uri) for region, uri in named.items()}
        digests = {image: self._image_digest(image) for image in dict.fromkeys(given.values())}
        source = next((replace(image, digest=digest) for image, digest in digests.items() if digest), None)
        if source is None or source.digest is None:
            raise Undecidable(
                f"The image {next(iter(given.values()))} is not in ECR. Push it, or correct its name."
            )
        pinned = {
            region: replace(image, region=region or image.region, digest=source.digest)
            for region, image in given.items()
        }
        lacking = [
            replace(image, digest=None)
            for image in dict.fromkeys(pinned.values())
            if image != source and not self._image_digest(image)
        ]
        if lacking:
            commands = (
                f"skopeo copy --all --preserve-digests docker://{source} docker://{image}"
                for image in lacking
            )
            regions = ", ".join(image.region for image in lacking)
            raise Undecidable(
                f"The image {source} is not in {regions}. Copy it with: {' && '.join(commands)}"
            )
        return source.digest, {region: str(image) for region, image in pinned.items()}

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
            | {name: local[name] for name in ("PATH", "SAGEMAKER_SUPPRESS_V2_WARNING")}
        )

    def client(self, server: LocalServer) -> AwsClient:
        return self._client

    def _role_problems(self, role: str, region: str) -> Iterator[str]:
        """The SDK needs iam:GetRole for a role's name but not for an ARN, so only an ARN can do without."""
        try:
            found = self._client.call("iam", region, "GetRole", RoleName=role.rpartition("/")[2])["Role"]
        except Exception as error:
            if infra_errors.error_code(error) == "NoSuchEntity":
                yield f'The role "{role}" does not exist. Create it, or set role under [aws] in gate.toml.'
            elif infra_errors.error_code(error) not in _DENIED or not role.startswith("arn:"):
                yield (
                    f'The role "{role}" cannot be looked up: {error}. '
                    "Allow iam:GetRole, or give the role's ARN."
                )
            return
        if "sagemaker.amazonaws.com" not in str(found.get("AssumeRolePolicyDocument")):
            yield (
                f'The role "{role}" does not trust SageMaker. '
                "Add sagemaker.amazonaws.com to its trust policy."
            )

    def _bucket_problems(self, bucket: str, region: str) -> Iterator[str]:
        try:
            reply = self._client.call("s3", region, "HeadBucket", Bucket=bucket)
        except Exception as error:
            if infra_errors.error_code(error) in ("404", "NoSuchBucket"):
                yield (
                    f'The bucket "{bucket}" does not exist. Create it with: '
                    f"aws s3 mb s3://{bucket} --region {region}"
                )
            else:
                yield (
                    f'The bucket "{bucket}" cannot be used: {error}. Allow s3:ListBucket on it, '
                    "or name another under [aws]."
                )
            return
        if (actual := reply.get("BucketRegion", region)) != region:
            yield (
                f'The bucket "{bucket}" is in {actual}, but jobs in {region} need one there. '
                f"Put {{region}} in its name under [aws]."
            )

    def _image_digest(self, image: EcrImage) -> str | None:
        wanted = {"imageDigest": image.digest} if image.digest else {"imageTag": image.tag or "latest"}
        try:
            reply = self._client.call(
                "ecr",
                image.region,
                "BatchGetImage",
                registryId=image.account,
                repositoryName=image.repository,
                imageIds=[wanted],
                acceptedMediaTypes=_MANIFEST_TYPES,
            )
        except Exception as error:
            if infra_errors.error_code(error) == "RepositoryNotFoundException":
                return None
            raise Undecidable(
                f"The image {image} cannot be looked up: {error}. Log in to AWS, and allow ecr:BatchGetImage."
            ) from error
        return next((str(found["imageId"]["imageDigest"]) for found in reply.get("images", [])), None)
