"""When faults trigger, and what they do to a job."""

from types import SimpleNamespace

import pytest

from relgate.backends.local.api.fault_injection import FaultInjector, run_with_fault
from relgate.backends.local.errors import ApiError
from relgate.backends.local.faults import Fault
from unit.backends.local.samples import training_job


def test_only_matching_calls_count_towards_after_and_times():
    injector = FaultInjector([Fault(kind="lost-reply", region="us-west-2", after=1, times=2)])
    regions = ["us-east-1", *["us-west-2"] * 4]
    assert [injector.loses_reply(region, []) for region in regions] == [False, False, True, True, False]


def test_an_internal_error_is_for_calls_or_for_jobs():
    for_jobs, for_calls = (FaultInjector([Fault(kind="internal-error", http=http)]) for http in (None, 500))
    assert for_jobs.job_fault(SimpleNamespace(region="us-west-2"), [])
    assert not for_calls.job_fault(SimpleNamespace(region="us-west-2"), [])
    for_jobs.check_call("Search", "us-west-2", [])
    with pytest.raises(ApiError, match="internal error"):
        for_calls.check_call("Search", "us-west-2", [])


def test_a_regions_quota_overrides_the_general_one():
    regional = Fault(kind="quota", type="ml.c5.xlarge", limit=1, region="us-west-2")
    injector = FaultInjector([regional, Fault(kind="quota", type="ml.c5.xlarge", limit=5)])
    assert [injector.quotas(region)["ml.c5.xlarge"] for region in ("us-west-2", "us-east-1")] == [1, 5]


def test_a_stop_ends_a_job_that_would_be_pending_forever():
    job = training_job()
    job.stop()
    run_with_fault(job, Fault(kind="pending"), start=None)
    assert job.describe()["TrainingJobStatus"] == "Stopped"
