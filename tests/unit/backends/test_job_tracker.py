"""Cleaning up the kinds of resource that the local backend does not have, against a small fake."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from pytest_relgate._protocol.events import Job, StopCause
from pytest_relgate._protocol.resources import RESOURCES, ResourceKind
from relgate.backends import job_tracker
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
        [Job("a", ResourceKind(kind), "x", "us-west-2", status="InProgress", arn="arn")], by=StopCause.CLEANUP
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
    assert "ExpiredTokenException" in job.stop_error


def test_applied_quotas_outrank_the_defaults_and_spot_and_total_quotas_have_their_own_names():
    listed = {
        "ListAWSDefaultServiceQuotas": {
            "ml.a.b for training job usage": 1.0,
            "ml.c.d for training job usage": 0.0,
        },
        "ListServiceQuotas": {
            "ml.a.b for training job usage": 8.0,
            "ml.a.b for spot training job usage": 2.0,
            "ml.a.b for endpoint usage": 3.0,
            "Number of instances across all training jobs": 4.0,
        },
    }

    class Quotas:
        def pages(self, service, region, operation, key, **parameters):
            return [{"QuotaName": name, "Value": value} for name, value in listed[operation].items()]

    assert AwsBackend(Quotas()).read_quotas("us-west-2") == {
        "ml.a.b": 8,
        "ml.c.d": 0,
        "spot:ml.a.b": 2,
        "total": 4,
    }


def test_a_full_disk_does_not_keep_a_job_running():
    def record(job):
        raise OSError("No space left on device")

    service = FakeService("TrainingJob", ["InProgress", "Stopped"])
    job = Job("a", "training", "x", "us-west-2", status="InProgress")
    assert JobTracker(record, service).stop([job], by=StopCause.CLEANUP) == []
    assert [operation for operation, _ in service.asked] == ["StopTrainingJob"]


@pytest.fixture
def clock(monkeypatch):
    """Make the tracker's pauses take no time, and return a list with the seconds that have passed."""
    passed = [0.0]
    fake = SimpleNamespace(
        monotonic=lambda: passed[0], sleep=lambda seconds: passed.append(passed.pop() + seconds)
    )
    monkeypatch.setattr(job_tracker, "time", fake)
    return passed


def test_an_endpoint_that_takes_most_of_an_hour_to_be_created_is_still_deleted(clock):
    service = FakeService("Endpoint", ["Creating"] * 1300 + ["InService"], ["ValidationException"] * 650)
    left, records = stop("endpoint", service)
    assert (left, records[-1].status, clock[0] > 3000) == ([], "Deleted", True)


def test_an_endpoint_that_has_failed_is_deleted():
    service = FakeService("Endpoint", ["Failed"])
    assert (stop("endpoint", service)[0], service.asked[0][0]) == ([], "DeleteEndpoint")


def test_a_job_that_never_ends_is_given_up_and_recorded_as_such(clock):
    [job], records = stop("training", FakeService("TrainingJob", ["Stopping"] * 1000))
    assert (job.stop_error, records[-1], clock[0] < 200) == ("its status is still Stopping", job, True)


@pytest.mark.parametrize(
    ("age", "tags", "status"),
    [
        (0, {"relgate:token": "ours"}, "InProgress"),
        (0, {}, "Requested"),
        (0, {"relgate:token": "another"}, "Refused"),
        (60, {}, "Refused"),
    ],
)
@pytest.mark.parametrize("clock_ahead", [-240, 240])
def test_after_a_lost_reply_only_a_tag_or_its_age_says_whose_a_job_is(age, tags, status, clock_ahead):
    at_service = datetime.now(UTC) + timedelta(seconds=clock_ahead)
    description = {
        "TrainingJobStatus": "InProgress",
        "CreationTime": at_service - timedelta(seconds=age),
        "ResponseMetadata": {"HTTPHeaders": {"date": format_datetime(at_service, usegmt=True)}},
    }
    client = SimpleNamespace(call=lambda *_, **__: description, tags=lambda *_: tags)
    job = Job("a", ResourceKind.TRAINING, "x", "us-west-2", token="ours", unanswered=True)
    assert JobTracker(lambda _: None, client).refresh(job).status == status
