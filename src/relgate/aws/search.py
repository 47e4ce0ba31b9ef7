"""Finding a run's jobs with no ledger, by their tags."""

from collections.abc import Callable, Iterator
from datetime import datetime

from pytest_relgate._aws.client import AwsClient
from pytest_relgate._aws.job_policy import RUN_TAG, SHARD_TAG
from pytest_relgate._aws.resources import KINDS
from pytest_relgate._protocol.events import Job


def running_jobs(
    run_id: str,
    region: str,
    kind: str,
    service: AwsClient,
    *,
    since: datetime,
    in_shard: Callable[[str], bool],
) -> Iterator[Job]:
    """List, and then read each job's tags: Search can lag behind, and a status filter hides pages."""
    noun = KINDS[kind].noun
    key = "Endpoints" if kind == "endpoint" else f"{noun}Summaries"
    for summary in service.pages(
        "sagemaker", region, f"List{noun}s", key, CreationTimeAfter=since, MaxResults=100
    ):
        job = Job("", kind, summary[f"{noun}Name"], region, status=summary[f"{noun}Status"])
        if not job.ended:
            tags = service.tags(region, summary[f"{noun}Arn"])
            if tags.get(RUN_TAG) == run_id and in_shard(tags.get(SHARD_TAG, "")):
                yield job
