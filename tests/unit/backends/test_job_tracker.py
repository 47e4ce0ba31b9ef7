"""Cleaning up the kinds of resource that the local backend does not have, against a small fake."""

import pytest
from botocore.exceptions import ClientError

from pytest_relgate._protocol.events import Job, StopCause
from pytest_relgate._protocol.resources import RESOURCES, ResourceKind
from relgate.backends.aws import AwsBackend
from relgate.backends.job_tracker import JobTracker


class FakeService:
    def __init__(self, noun, statuses, refusals=()):
        self.noun, self.statuses, self.refusals, self.asked = noun, list(statuses), list(refusals), []

    def call(self, service, region, operation, **parameters):
        if operation.startswith("Describe"):
            if not self.statuses:
                raise ClientError({"Error": {"Code": "ValidationException"}}, operation)
            return {f"{self.noun}Status": self.statuses.pop(0)}
        self.asked.append((operation, parameters))
        if self.refusals:
            raise ClientError({"Error": {"Code": self.refusals.pop(0)}}, operation)
        return {}


def stop(kind, service):
    records = []
    left = JobTracker(records.append, service).stop(
        [Job("a", ResourceKind(kind), "x", "us-west-2", status="InProgress")], by=StopCause.CLEANUP
    )
    return left, records


@pytest.mark.parametrize("kind", ["processing", "transform"])
def test_a_job_is_stopped_in_spite_of_throttling(kind):
    noun = RESOURCES[kind].noun
    service = FakeService(noun, ["InProgress", "InProgress", "Stopping", "Stopped"], ["ThrottlingException"])
    left, records = stop(kind, service)
    assert (left, records[-1].status, records[-1].stopped_by) == ([], "Stopped", "cleanup")
    assert service.asked == [(f"Stop{noun}", {f"{noun}Name": "x"})] * 2


def test_an_endpoint_is_deleted_once_it_can_be():
    service = FakeService(
        "Endpoint", ["Creating", "Creating", "InService", "Deleting"], ["ValidationException"]
    )
    left, records = stop("endpoint", service)
    assert (left, records[-1].status) == ([], "Deleted")
    assert [operation for operation, _ in service.asked] == ["DeleteEndpoint"] * 2


def test_a_job_that_cannot_be_stopped_is_returned_with_the_cause():
    [job], _ = stop("training", FakeService("TrainingJob", ["InProgress"], ["ExpiredTokenException"]))
    assert "ExpiredTokenException" in job.reason


def test_applied_quotas_outrank_the_defaults_and_spot_quotas_do_not_count():
    listed = {
        "ListAWSDefaultServiceQuotas": {
            "ml.a.b for training job usage": 1.0,
            "ml.c.d for training job usage": 0.0,
        },
        "ListServiceQuotas": {
            "ml.a.b for training job usage": 8.0,
            "ml.a.b for spot training job usage": 2.0,
        },
    }

    class Quotas:
        def pages(self, service, region, operation, key, **parameters):
            return [{"QuotaName": name, "Value": value} for name, value in listed[operation].items()]

    assert AwsBackend(Quotas()).read_quotas("us-west-2") == {"ml.a.b": 8, "ml.c.d": 0}


def test_a_full_disk_does_not_keep_a_job_running():
    def record(job):
        raise OSError("No space left on device")

    service = FakeService("TrainingJob", ["InProgress", "Stopped"])
    job = Job("a", "training", "x", "us-west-2", status="InProgress")
    assert JobTracker(record, service).stop([job], by=StopCause.CLEANUP) == []
    assert [operation for operation, _ in service.asked] == ["StopTrainingJob"]
