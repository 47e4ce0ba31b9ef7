"""What must hold of the decision for any evidence at all."""

from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_relgate._protocol.events import Job
from relgate.config import RegionMode, Waiver
from relgate.evidence import junit, shard_report
from relgate.evidence.run_folder import is_replaceable
from relgate.plan.model import Plan, PlannedEnv, PlannedSuite, Required
from relgate.verdict.decide import decide
from relgate.verdict.model import Evidence, Launch, LaunchRecord, Outcome, ShardReport, Try

TODAY = date(2027, 1, 1)
REGIONS, TESTS = ["us-west-2", "us-east-1"], ["a", "b"]
PLAN = Plan(
    run_id="run",
    scope="release",
    regions=REGIONS,
    envs={"e": PlannedEnv(python="3.9", sdk_lock="s", runtime_lock="r", pins={"boto3": "1.0"})},
    suites={"s": PlannedSuite(envs=["e"], region_mode=RegionMode.ALL, retries=1)},
    required=[
        Required(suite="s", env="e", region=region, test=test, regions=[region])
        for region in REGIONS
        for test in TESTS
    ],
).frozen()
WAIVERS = [Waiver(test="b", message="infra", owner="o", reason="r", expires=TODAY)]
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def report(number, tries, **changes):
    launch = Launch(
        id=f"s.e.{number}",
        plan_hash=PLAN.hash,
        plan=PLAN.identity(),
        suite="s",
        env="e",
        regions=REGIONS,
        python="3.9.1",
        packages={"boto3": "1.0"},
    )
    return ShardReport(replace(launch, **changes), [replace(tried, shard=launch.id) for tried in tries])


def a_try(test, region, outcome="passed", **more):
    return Try(test=test, region=region, outcome=Outcome(outcome), message=outcome, **more)


ALL_PASS = [a_try(test, region) for region in REGIONS for test in TESTS]
some_tries = st.lists(
    st.builds(
        a_try,
        st.sampled_from([*TESTS, "new"]),
        st.sampled_from(REGIONS),
        st.sampled_from(["passed", "failed", "infra", "skipped", "missing"]),
    ),
    max_size=2,
)
# Mostly green, since it is next to a GO that a false one can hide.
launches = st.tuples(some_tries, st.sampled_from([ALL_PASS, ALL_PASS[:3], ALL_PASS[1:], []]), some_tries).map(
    lambda parts: [tried for part in parts for tried in part]
)


@st.composite
def runs(draw):
    reports, records = [], []
    for number, tries in enumerate(draw(st.lists(launches, min_size=1, max_size=3))):
        earlier = [record.launch.id for record in records if not record.replaceable]
        reports.append(report(number, tries, earlier=earlier))
        records.append(
            LaunchRecord(launch=reports[-1].launch, closed=True, replaceable=is_replaceable(tries, TESTS))
        )
    return Evidence(reports=reports, records=records)


def is_go(evidence):
    return decide(PLAN, evidence, WAIVERS, TODAY).decision == "GO"


@seeded
@given(runs(), st.data())
def test_losing_or_damaging_reports_never_makes_a_go(evidence, data):
    worse = Evidence(records=evidence.records)
    for written in evidence.reports:
        state = data.draw(st.sampled_from(["kept", "lost", "damaged", "foreign"]))
        if state == "kept":
            worse.reports.append(written)
        elif state == "foreign":
            worse.reports.append(ShardReport(replace(written.launch, plan_hash="other"), written.tries))
        elif state == "damaged":
            worse.damaged[written.launch.id] = "cut short"
    assert is_go(evidence) or not is_go(worse)


@seeded
@given(runs(), st.data())
def test_losing_earlier_attempts_along_with_the_records_never_makes_a_go(evidence, data):
    kept = [earlier for earlier in evidence.reports[:-1] if data.draw(st.booleans())]
    assert is_go(evidence) or not is_go(Evidence(reports=[*kept, evidence.reports[-1]]))


@seeded
@given(runs(), st.data())
def test_the_order_and_repetition_of_reports_change_nothing(evidence, data):
    shuffled = data.draw(st.permutations([*evidence.reports, evidence.reports[0]]))
    assert decide(PLAN, replace(evidence, reports=shuffled), WAIVERS, TODAY) == decide(
        PLAN, evidence, WAIVERS, TODAY
    )


@seeded
@given(st.data())
def test_cutting_bytes_from_a_red_report_never_makes_a_go(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "cut.xml"
    shard_report.write(path, report(0, [*ALL_PASS, a_try("a", REGIONS[0], "failed")]))
    whole = path.read_bytes()
    tags = [index for index, byte in enumerate(whole) if byte == ord("<")]
    start, end = sorted(data.draw(st.tuples(*[st.sampled_from(tags) | st.integers(0, len(whole))] * 2)))
    path.write_bytes(whole[:start] + whole[end:])
    try:
        assert not is_go(Evidence(reports=[shard_report.read(path)]))
    except junit.Unreadable as error:
        assert "cut.xml" in str(error)


def with_job(**fields):
    job = Job(
        "attempt",
        "training",
        "job",
        "us-west-2",
        **{"status": "Completed", "ran": {"lock": "r", "python": "3.9.1"}} | fields,
    )
    return [a_try("a", "us-west-2", jobs=[job]), *ALL_PASS[1:]]


@pytest.mark.parametrize(
    ("evidence", "cause"),
    [
        (report(0, ALL_PASS, python="3.8.18"), "Python 3.8.18, but the env pins 3.9"),
        (report(0, ALL_PASS, packages={"boto3": "0.9"}), "boto3 0.9, but the env pins 1.0"),
        (report(0, ALL_PASS[:2], narrowed="--region us-west-2"), "the command line left it out"),
        (report(0, ALL_PASS, wheels=["left-over"]), "not the candidate's"),
        (report(0, with_job(ran={"lock": "old", "python": "3.9.1"})), "runtime is not the one"),
        (report(0, with_job(ran={})), "did not run on the local backend"),
        (report(0, with_job(status="InProgress")), "could not be stopped"),
        (
            report(0, ALL_PASS, plan_hash="x", plan=PLAN.identity() | {"backend": "aws"}),
            "its backend is aws, not local",
        ),
    ],
)
def test_passes_that_are_not_of_the_planned_env_do_not_count(evidence, cause):
    assert is_go(Evidence(reports=[report(0, with_job())]))
    verdict = decide(PLAN, Evidence(reports=[evidence]), [], TODAY)
    assert verdict.decision == "INCOMPLETE"
    assert cause in " ".join(verdict.reasons)
