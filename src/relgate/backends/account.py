"""Checking an AWS account against gate.toml before anything is spent."""

from collections.abc import Iterator

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.runtime import DEBUGGER_HEADER
from relgate.backends.client import AwsClient
from relgate.config import AwsConfig

_MAX_TAGS = 50 - 4  # The gate adds four of its own.
_MAX_SUBNETS, _MAX_SECURITY_GROUPS = 16, 5


def setting_problems(aws: AwsConfig) -> Iterator[str]:
    """Yield each setting with which SageMaker would refuse every job."""
    if len(aws.tags) > _MAX_TAGS:
        yield f"aws.tags in gate.toml has {len(aws.tags)} tags, and only {_MAX_TAGS} fit. Remove some."
    for key in (key for key in aws.tags if key.lower().startswith("aws:")):
        yield f'aws.tags in gate.toml has "{key}", but only AWS may use that prefix. Rename it.'
    for region, vpc in aws.vpc.items():
        lists = (
            ("subnets", vpc.subnets, _MAX_SUBNETS),
            ("security_groups", vpc.security_groups, _MAX_SECURITY_GROUPS),
        )
        for key, ids, limit in lists:
            if not 1 <= len(ids) <= limit or not all(ids):
                yield f"aws.vpc.{region}.{key} in gate.toml must list between 1 and {limit} ids."


def has_used_debugger(client: AwsClient, region: str) -> bool:
    """Return whether any job in the region has had a Debugger hook. No call says whether one may have."""
    with_hook = {"Filters": [{"Name": "DebugHookConfig.S3OutputPath", "Operator": "Exists"}]}
    reply = client.call(
        "sagemaker", region, "Search", Resource="TrainingJob", SearchExpression=with_hook, MaxResults=1
    )
    return bool(reply.get("Results")) or DEBUGGER_HEADER in reply["ResponseMetadata"]["HTTPHeaders"]


def role_problems(client: AwsClient, role: str, region: str) -> Iterator[str]:
    """The SDK needs iam:GetRole for a role's name but not for an ARN, so only an ARN can do without."""
    try:
        found = client.call("iam", region, "GetRole", RoleName=role.rpartition("/")[2])["Role"]
    except Exception as error:
        if infra_errors.error_code(error) == "NoSuchEntity":
            yield f'The role "{role}" does not exist. Create it, or set role under [aws] in gate.toml.'
        elif not infra_errors.is_denied(error) or not role.startswith("arn:"):
            yield (
                f'The role "{role}" cannot be looked up: {error}. Allow iam:GetRole, or give the role\'s ARN.'
            )
        return
    if "/" in role and not role.startswith("arn:"):
        yield f'The SDK takes the role "{role}" for an ARN. Set role under [aws] to "{found["Arn"]}".'
    if "sagemaker.amazonaws.com" not in str(found.get("AssumeRolePolicyDocument")):
        yield (
            f'The role "{role}" does not trust SageMaker. Add sagemaker.amazonaws.com to its trust policy.'
        )


def bucket_problems(client: AwsClient, bucket: str, region: str) -> Iterator[str]:
    try:
        reply = client.call("s3", region, "HeadBucket", Bucket=bucket)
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
