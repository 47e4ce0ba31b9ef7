"""Checking the credentials, the role and the bucket."""

from collections.abc import Iterator

from pytest_relgate._aws import infra_errors
from relgate.backends.client import AwsClient
from relgate.errors import Undecidable

_DENIED = ("AccessDenied", "AccessDeniedException")


def identify(region: str, service: AwsClient) -> str:
    """The id of the account that the credentials are for."""
    try:
        return str(service.call("sts", region, "GetCallerIdentity")["Account"])
    except Exception as error:
        raise Undecidable(
            f"AWS credentials do not work: {error}. Log in (aws sso login), or set AWS_PROFILE."
        ) from error


def role_problems(role: str, region: str, service: AwsClient) -> Iterator[str]:
    """The SDK looks a role's name up, but not an ARN, so only then may the look-up be denied."""
    try:
        found = service.call("iam", region, "GetRole", RoleName=role.rpartition("/")[2])["Role"]
    except Exception as error:
        if infra_errors.error_code(error) == "NoSuchEntity":
            yield f'The role "{role}" does not exist. Create it, or set role under [aws] in gate.toml.'
        elif infra_errors.error_code(error) not in _DENIED or not role.startswith("arn:"):
            yield (
                f'The role "{role}" cannot be looked up: {error}. Allow iam:GetRole, or give the role\'s ARN.'
            )
        return
    if "sagemaker.amazonaws.com" not in str(found.get("AssumeRolePolicyDocument")):
        yield f'The role "{role}" does not trust SageMaker. Add sagemaker.amazonaws.com to its trust policy.'


def bucket_problems(bucket: str, region: str, service: AwsClient) -> Iterator[str]:
    try:
        reply = service.call("s3", region, "HeadBucket", Bucket=bucket)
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
