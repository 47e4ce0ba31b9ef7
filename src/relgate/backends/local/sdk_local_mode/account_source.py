"""Bringing a local-mode job its code when the test runs against AWS.

The SDK uploads the code to the account's S3, but a job on this machine reaches only the local backend's.
"""

import os
import re
from contextlib import suppress

from pytest_relgate._aws import infra_errors
from pytest_relgate._protocol.resources import Json
from relgate.backends.client import AwsClient
from relgate.backends.local.errors import LocalBackendError
from relgate.backends.local.settings import ServerSettings


def copy_to_backend(hyperparameters: Json, settings: ServerSettings, env: str) -> None:
    """Copy the job's source archive to the same URI in the local S3, unless that is where the test put it."""
    source = re.fullmatch(r'"?s3://([^/]+)/(.+?)"?', str(hyperparameters.get("sagemaker_submit_directory")))
    if not source or os.environ.get("AWS_ENDPOINT_URL") == settings.endpoint:
        return
    place = {"Bucket": source[1], "Key": source[2]}
    region = os.environ.get("AWS_REGION", settings.home_region)
    try:
        archive = AwsClient().call("s3", region, "GetObject", **place)["Body"].read()
    except Exception as error:
        if not infra_errors.of_error(error, []):
            return  # The job will report that its code is missing.
        raise LocalBackendError(f"The job's code cannot be fetched from {source[0]}: {error}") from error
    local = AwsClient(settings.aws_variables(env))
    with suppress(Exception):  # An earlier job has created the bucket. Any other error will recur below.
        where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        local.call("s3", region, "CreateBucket", Bucket=source[1], **where)
    local.call("s3", region, "PutObject", **place, Body=archive)
