"""Service Quotas, as far as it lists the quotas of training jobs."""

import zlib

from relgate.backends.local.errors import USE_AWS, LocalBackendError
from relgate.backends.local.sagemaker.listing import page
from relgate.backends.local.wire import Json


def list_quotas(operation: str, request: Json, quotas: dict[str, int]) -> Json:
    if operation not in ("ListServiceQuotas", "ListAWSDefaultServiceQuotas"):
        raise LocalBackendError(f"The local backend does not support Service Quotas' {operation}. {USE_AWS}")
    listed = [
        {
            "ServiceCode": "sagemaker",
            "ServiceName": "Amazon SageMaker",
            "QuotaCode": f"L-{zlib.crc32(name.encode()):08X}",
            "QuotaName": f"{name} for training job usage",
            "Value": float(limit),
            "Unit": "None",
            "Adjustable": True,
            "GlobalQuota": False,
        }
        for name, limit in quotas.items()
        if request.get("ServiceCode") == "sagemaker"
    ]
    found, more = page(listed, request)
    return {"Quotas": found, **more}
