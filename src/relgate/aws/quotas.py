"""The account's quotas for training jobs."""

import re

from relgate.backends.client import AwsClient

_NAME = re.compile(r"(ml\.\S+) for training job usage")


def read(region: str, service: AwsClient) -> dict[str, int]:
    """By instance type. A type that is absent has an unknown quota, not none."""
    quotas = {}
    # The applied values leave out quotas that have none, and the defaults ignore increases.
    for operation in ("ListAWSDefaultServiceQuotas", "ListServiceQuotas"):
        for quota in service.pages(
            "service-quotas", region, operation, "Quotas", ServiceCode="sagemaker", MaxResults=100
        ):
            if (name := _NAME.fullmatch(quota.get("QuotaName", ""))) and "Value" in quota:
                quotas[name[1]] = int(quota["Value"])
    return quotas
