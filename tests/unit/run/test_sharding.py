"""Dividing a plan into shards, and finding what is left of them after earlier launches."""

import pytest

from relgate.plan.builder import RunOptions
from relgate.plan.model import Selection
from relgate.run.sharding import make_shards, part_of_ci_job
from relgate.verdict.decide import decide
from relgate.verdict.model import Evidence, LaunchRecord, TryKind
from unit.builders import (
    EAST,
    TODAY,
    WEST,
    a_launch,
    a_plan,
    a_report,
    a_suite,
    a_try,
    judge_reports,
    node_id,
    required,
)

REGIONS = [WEST, EAST]
TEST_A = node_id("test_a")
PLAN = a_plan("test_a", regions=REGIONS)
PASSES = [a_try("test_a"), a_try("test_a", region=EAST)]


def resumed(plan, *tries, **launch_fields):
    report = a_report(plan, *tries, **launch_fields)
    return make_shards(plan, RunOptions(resume=True), judge_reports(plan, report).results, [report.launch])


@pytest.mark.parametrize(
    ("suite", "expected"),
    [
        (a_suite("all"), {"demo.py39": REGIONS}),
        (a_suite("any"), {"demo.py39": [WEST]}),
        (a_suite("none"), {"demo.py39": [""]}),
        (a_suite("all", one_region=True), {"demo.py39.us-west-2": [WEST], "demo.py39.us-east-1": [EAST]}),
        (a_suite("any", one_region=True), {"demo.py39": [WEST]}),
    ],
)
def test_the_region_mode_says_in_which_shards_and_regions_a_test_starts(suite, expected):
    shards = make_shards(a_plan("test_a", suite=suite, regions=REGIONS), RunOptions())
    assert {shard.name: [region for _, region in shard.starts] for shard in shards} == expected


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (RunOptions(), ["demo.py39", "demo.py38", "extra.py39"]),
        (RunOptions(scope="extra"), ["extra.py39"]),
        (RunOptions(selection=Selection(envs=["py38"])), ["demo.py38"]),
        (RunOptions(selection=Selection(regions=[EAST])), ["demo.py39.us-east-1"]),
    ],
)
def test_each_selected_suite_and_env_that_has_a_test_gets_a_shard(options, names):
    suites = {"demo": a_suite(envs=["py39", "py38"]), "extra": a_suite()}
    others = required("test_a", env="py38"), required("test_x", suite="extra")
    plan = a_plan("test_a", *others, suites=suites, regions=REGIONS)
    assert [shard.name for shard in make_shards(plan, options)] == names


def test_a_shard_is_narrowed_only_by_a_keyword_that_the_plan_does_not_have():
    options = RunOptions(scope="demo", selection=Selection(keyword="test_a"))
    planned_so = a_plan("test_a", scope="demo", selection=options.selection)
    assert [make_shards(plan, options)[0].narrowed for plan in (PLAN, planned_so)] == [True, False]


@pytest.mark.parametrize("outcome", ["failed", "infra", "missing", "skipped"])
def test_a_resume_runs_a_test_only_where_it_is_unsettled(outcome):
    [shard] = resumed(PLAN, a_try("test_a"), a_try("test_a", outcome, region=EAST))
    assert (shard.required, shard.planned) == ({TEST_A: REGIONS}, {TEST_A: [EAST]})
    assert [launch.id for launch in shard.earlier] == ["demo.py39.1"]


def test_a_resume_has_nothing_to_do_once_everything_has_passed():
    assert resumed(PLAN, *PASSES) == []


@pytest.mark.parametrize("kind", [TryKind.COLLECTION, TryKind.SESSION])
def test_a_resume_repeats_an_unlisted_test_but_not_an_error_outside_the_tests(kind):
    plan = a_plan("test_a", suite=a_suite("any"), regions=REGIONS)
    error = a_try("test_broken.py", "failed", kind=kind)
    [shard] = resumed(plan, a_try("test_a"), a_try("test_new", "infra"), error)
    assert shard.starts == [(node_id("test_new"), WEST)]


@pytest.mark.parametrize(("final", "count"), [(False, 1), (True, 0)])
def test_a_resume_keeps_a_shard_whose_session_failure_could_still_be_settled(final, count):
    assert len(resumed(PLAN, *PASSES, session_failure="status 1", failure_is_final=final)) == count


def test_a_ci_job_is_judged_on_its_part_alone_and_passes_at_best():
    west = a_report(PLAN, a_try("test_a", "failed"), regions=[WEST])
    east = a_report(PLAN, a_try("test_a", region=EAST), number=2, regions=[EAST])
    lost = a_launch(PLAN, 3, regions=[WEST])
    records = [LaunchRecord(launch=launch) for launch in (west.launch, east.launch, lost)]
    evidence = Evidence(reports=[west, east], records=records, damaged={lost.id: "it is cut short"})

    def judge_job(region):
        options = RunOptions(scope="demo", selection=Selection(regions=[region]))
        return decide(*part_of_ci_job(PLAN, options, evidence), [], TODAY)

    assert (judge_job(EAST).decision, judge_job(EAST).left_out) == ("PASS", 1)
    assert judge_job(WEST).decision == "NO-GO"
