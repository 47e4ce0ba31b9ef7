"""Runs 200 short jobs in four regions, to check that the quota is respected and that no result is lost."""

import os
from collections import defaultdict
from pathlib import Path

from measuring import RELGATE, gate, measure, noted, results, sampling

REGIONS = ("us-west-2", "us-east-1", "eu-west-1", "ap-south-1")
QUOTA, WORKERS = 1, 6
TESTS = """
import json, time, uuid
import boto3, pytest

@pytest.fixture(scope="session")
def client(region):
    where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3 = boto3.client("s3")
    try:
        s3.create_bucket(Bucket=region, **where)
    except s3.exceptions.BucketAlreadyOwnedByYou:
        pass
    return boto3.client("sagemaker")

@pytest.mark.parametrize("number", range(50))
def test_job(number, client, region, note):
    name = uuid.uuid4().hex
    client.create_training_job(
        TrainingJobName=name,
        RoleArn="arn:aws:iam::123456789012:role/SageMakerRole",
        AlgorithmSpecification={
            "TrainingImage": f"123456789012.dkr.ecr.{region}.amazonaws.com/light:1",
            "TrainingInputMode": "File",
            "ContainerEntrypoint": ["sleep", "0.5"],
        },
        OutputDataConfig={"S3OutputPath": f"s3://{region}/out"},
        ResourceConfig={"InstanceType": "ml.c5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 1},
        StoppingCondition={},
    )
    while (job := client.describe_training_job(TrainingJobName=name))["TrainingJobStatus"] == "InProgress":
        time.sleep(0.1)
    assert job["TrainingJobStatus"] == "Completed"
    times = ("CreationTime", "TrainingStartTime", "TrainingEndTime")
    note(json.dumps([job[key].timestamp() for key in times]))
"""


def peak_concurrency(spans: list[list[float]]) -> int:
    return max(sum(1 for other, _, end in spans if other <= created < end) for created, _, _ in spans)


def main() -> None:
    samples = [0]

    def record_memory(process: Path) -> None:
        if process.name == "self":
            samples.append(0)
        else:
            lines = (process / "smaps_rollup").read_text().splitlines()
            samples[-1] += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))

    with gate(TESTS, f'[quotas]\n"ml.c5.xlarge" = {QUOTA}', REGIONS) as root:
        with sampling(record_memory, interval=2):
            used = measure([*RELGATE, "run", "--workers", str(WORKERS)], root)
        spans = defaultdict(list)
        for result in results(root):
            spans[result["region"]].append(noted(result))
    at_once = min(QUOTA * len(REGIONS), len(os.sched_getaffinity(0)))  # The backend gives each job a core.
    ideal = sum(end - start for region_spans in spans.values() for _, start, end in region_spans) / at_once
    print(
        f"{sum(map(len, spans.values()))} jobs passed; at most "
        f"{max(map(peak_concurrency, spans.values()))} at once in a region, of a quota of {QUOTA}"
    )
    print(
        f"{used.seconds:.0f} s against an ideal {ideal:.0f} s, "
        f"ratio {used.seconds / ideal:.2f}; peak memory {max(samples) / 1024:.0f} MiB"
    )


if __name__ == "__main__":
    main()
