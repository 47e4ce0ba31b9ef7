"""What a metric is, and which metrics a job has."""

from __future__ import annotations

import math
from typing import Dict, Optional

from pytest_relgate._protocol.resources import Json, Resource

# None stands for NaN or an infinity, which JSON cannot store.
Metrics = Dict[str, Optional[float]]

JOB_SECONDS = "job_seconds"
CPU_SECONDS = "cpu_seconds"
PEAK_MEMORY = "peak_memory_mb"
ONLY_LOCAL = (CPU_SECONDS, PEAK_MEMORY)
OF_MACHINE = (JOB_SECONDS, *ONLY_LOCAL)  # These depend on the kind of machine.


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def in_description(description: Json, resource: Resource) -> Metrics:
    """Return the metrics in the reply to a Describe request. A tuning job has its best objective."""
    best = description.get("BestTrainingJob", {}).get("FinalHyperParameterTuningJobObjectiveMetric", {})
    entries = [*description.get("FinalMetricDataList", []), best]
    found = {entry["MetricName"]: finite(entry["Value"]) for entry in entries if "Value" in entry}
    kind = resource.noun.replace("Job", "")
    start, end = description.get(f"{kind}StartTime"), description.get(f"{kind}EndTime")
    if start and end:
        found[JOB_SECONDS] = round((end - start).total_seconds(), 2)
    return found
