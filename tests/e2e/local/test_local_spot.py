"""The fault `spot-interruption`, and a spot job's MaxWaitTime."""

import pytest

from relgate.backends.local import faults

# Until it finds as many checkpoints as its argument says, it leaves files behind and waits to be interrupted.
COUNTS_STARTS = (
    "n=$(ls /opt/ml/checkpoints | wc -l); ls /tmp/scrap > /opt/ml/model/left-$n; "
    "touch /opt/ml/checkpoints/$n /tmp/scrap; [ $n = $0 ] || sleep 600"
)


def shell(*words):
    return {
        "TrainingImage": "image",
        "TrainingInputMode": "File",
        "ContainerEntrypoint": ["sh", "-c", *words],
    }


def spot(max_wait=300):
    return {
        "EnableManagedSpotTraining": True,
        "StoppingCondition": {"MaxRuntimeInSeconds": max_wait, "MaxWaitTimeInSeconds": max_wait},
        "CheckpointConfig": {"S3Uri": "s3://bucket/checkpoints"},
    }


def statuses(job):
    return [step["Status"] for step in job["SecondaryStatusTransitions"]]


@pytest.mark.parametrize(("times", "count"), [("", 1), (",times=2", 2)])
def test_only_spot_hosts_start_again_on_fresh_disks_with_their_checkpoints(start_cloud, times, count):
    cloud = start_cloud(faults=faults.read([f"spot-interruption,seconds=2{times}"], None))
    on_demand = cloud.start(AlgorithmSpecification=shell("sleep 3"))
    job = cloud.run(AlgorithmSpecification=shell(COUNTS_STARTS, str(count)), **spot())
    once = ["Starting", "Downloading", "Training"]
    assert statuses(job) == [*([*once, "Interrupted"] * count), *once, "Uploading", "Completed"]
    assert cloud.archive(job) == {f"left-{count}": b""}
    assert statuses(cloud.wait(on_demand)) == [*once, "Uploading", "Completed"]


@pytest.mark.parametrize("fault", ["pending", "spot-interruption,seconds=0,times=1000"])
def test_a_spot_job_that_gets_no_capacity_is_stopped_at_its_max_wait_time(start_cloud, fault):
    cloud = start_cloud(faults=faults.read([fault], None))
    job = cloud.run(AlgorithmSpecification=shell("sleep 600"), **spot(2))
    assert (job["TrainingJobStatus"], job["SecondaryStatus"]) == ("Stopped", "MaxWaitTimeExceeded")
