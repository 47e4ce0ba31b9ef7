"""Dividing a plan and its quotas among CI jobs."""

import pytest

from relgate.plan import matrix
from relgate.plan.model import Selection
from unit.builders import EAST, WEST, a_plan, a_suite, required

CPU = "ml.c5.xlarge"
REGIONS = [WEST, EAST]


def jobs(plan, **selection):
    return [(job.name, job.region) for job in matrix.jobs(plan, Selection(**selection))]


def with_quotas(quotas, **fields):
    tests = [required("test_a", region, **fields) for region in REGIONS]
    return a_plan(*tests, regions=REGIONS, quotas=dict.fromkeys(REGIONS, quotas))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("all", [("demo.py39.us-west-2", WEST), ("demo.py39.us-east-1", EAST)]),
        ("any", [("demo.py39", "us-west-2,us-east-1")]),
        ("none", [("demo.py39", "")]),
    ],
)
def test_only_a_suite_that_runs_in_all_regions_gets_a_job_for_each(mode, expected):
    assert jobs(a_plan("test_a", "test_b", suite=a_suite(mode), regions=REGIONS)) == expected


def test_a_region_in_which_no_test_applies_gets_no_job():
    plan = a_plan(required("test_a"), required("test_a", EAST, regions=[]), regions=REGIONS)
    assert jobs(plan) == [("demo.py39.us-west-2", WEST)]


def test_a_selection_narrows_the_jobs():
    plan = a_plan("test_a", regions=REGIONS)
    assert jobs(plan, regions=[EAST]) == [("demo.py39.us-east-1", EAST)]
    assert jobs(plan, envs=["py38"]) == []


@pytest.mark.parametrize(
    ("quota", "labels", "at_once", "share"),
    [(9, [], 2, 4), (1, [], 1, 1), (3, ["multinode=2"], 1, 3), (4, ["multinode=2"], 2, 2), (0, [], 2, 0)],
)
def test_only_as_many_jobs_run_at_once_as_leave_each_a_share_that_fits_its_tests(
    quota, labels, at_once, share
):
    job, _ = matrix.jobs(with_quotas({CPU: quota}, types=[CPU], labels=labels), Selection())
    assert (job.max_parallel, job.quotas[WEST]) == (at_once, {CPU: share})


def test_a_test_of_unknown_instance_type_is_held_to_every_quota_that_was_listed_by_hand():
    assert matrix.max_parallel(with_quotas({CPU: 9, "ml.p3.2xlarge": 1})) == 1


def test_of_an_accounts_many_quotas_only_those_in_use_matter():
    quotas = {f"ml.m{number}.large": 1 for number in range(20)} | {CPU: 8}
    job, _ = matrix.jobs(with_quotas(quotas, types=[CPU]), Selection())
    assert (job.max_parallel, job.quotas[WEST]) == (2, {CPU: 4})


def test_a_scarce_quota_limits_only_the_jobs_that_use_it():
    gpu, quotas = "ml.g4dn.xlarge", {CPU: 8, "ml.g4dn.xlarge": 1}
    tests = [
        required("test_a", region, suite=suite, types=[name])
        for suite, name in (("cpu", CPU), ("gpu", gpu))
        for region in REGIONS
    ]
    suites = {"cpu": a_suite(), "gpu": a_suite(), "demo": a_suite("none")}
    plan = a_plan(
        *tests, required("test_a", ""), suites=suites, regions=REGIONS, quotas=dict.fromkeys(REGIONS, quotas)
    )
    found = {
        job.suite: (job.limited, job.max_parallel, job.quotas[WEST]) for job in matrix.jobs(plan, Selection())
    }
    shares = {CPU: 4, gpu: 1}
    assert found == {"cpu": (False, 1, shares), "gpu": (True, 1, shares), "demo": (False, 1, shares)}


def test_the_total_quota_limits_jobs_of_every_instance_type():
    quotas = {f"ml.m{number}.large": 9 for number in range(20)} | {"total": 1}
    assert matrix.max_parallel(with_quotas(quotas, types=["ml.m5.large"])) == 1
