"""Small plans, launches and jobs for the unit tests. The defaults make a release that is a GO."""

from datetime import date

from msgspec.structs import replace

from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.resources import ResourceKind
from relgate.config import BackendName, RegionMode, Waiver
from relgate.plan.model import RELEASE, Options, Plan, PlannedEnv, PlannedSuite, Required
from relgate.verdict.decide import decide
from relgate.verdict.model import Evidence, Launch, Outcome, ShardReport, Try

TODAY = date(2027, 1, 1)
WEST, EAST = "us-west-2", "us-east-1"
ON_AWS = Options(backend=BackendName.AWS)
ENV = PlannedEnv(python="3.9", sdk_lock="sdk", runtime_lock="runtime", pins={"boto3": "1.0"})
RAN_LOCALLY = {"env": "py39", "lock": "runtime", "python": "3.9.1"}


def node_id(name):
    return name if "." in name.partition("[")[0] else f"test_demo.py::{name}"


def a_suite(region_mode="all", **fields):
    return PlannedSuite(**{"envs": ["py39"], "region_mode": RegionMode(region_mode), **fields})


def required(name, region=WEST, **fields):
    defaults = {"suite": "demo", "env": "py39", "regions": [region]}
    return Required(test=node_id(name), region=region, **defaults | fields)


def a_plan(*tests, suite=None, regions=(WEST,), **fields):
    """Return a frozen plan with the suite `demo`. A test that is given by name is required in each region."""
    suite = suite or a_suite()
    results = []
    for test in tests:
        if isinstance(test, Required):
            results.append(test)
        elif suite.region_mode is RegionMode.ALL:
            results += [required(test, region) for region in regions]
        else:
            results.append(required(test, "", regions=[*regions] if suite.region_mode == "any" else [""]))
    defaults = {"run_id": "run-1", "scope": RELEASE, "envs": {"py39": ENV}, "suites": {"demo": suite}}
    return Plan(regions=[*regions], required=results, **defaults | fields).frozen()


def a_try(name, outcome="passed", message="", *, region=WEST, **fields):
    return Try(test=node_id(name), region=region, outcome=Outcome(outcome), message=message, **fields)


def a_launch(plan, number=1, **fields):
    """Return a launch that ran in the plan's env. Launches with a higher number came later."""
    defaults = {
        "id": f"{fields.get('suite', 'demo')}.py39.{number}",
        "plan_hash": plan.hash,
        "plan": plan.identity(),
        "suite": "demo",
        "env": "py39",
        "regions": plan.regions,
        "command_id": "first command",
        "python": "3.9.1",
        "packages": {"boto3": "1.0"},
    }
    return Launch(**defaults | fields)


def a_report(plan, *tries, number=1, **fields):
    launch = a_launch(plan, number, **fields)
    return ShardReport(launch, [replace(tried, shard=launch.id) for tried in tries])


def a_job(name="job-1", *, attempt="1", kind="training", region=WEST, **fields):
    defaults = {"status": "Completed", "ran": RAN_LOCALLY, "created": 100.0, "at": 100.0}
    return Job(attempt, ResourceKind(kind), name, region, **defaults | fields)


def a_waiver(test, **fields):
    return Waiver(test=test, **{"owner": "team", "reason": "known", "expires": date(2027, 6, 1), **fields})


def judge(plan, *tries, waivers=(), **launch_fields):
    """Return the verdict on a run that had one launch, with these tries."""
    return judge_reports(plan, a_report(plan, *tries, **launch_fields), waivers=waivers)


def judge_reports(plan, *reports, waivers=(), **evidence):
    return decide(plan, Evidence(reports=[*reports], **evidence), [*waivers], TODAY)


def outcomes_of(verdict):
    return [result.outcome for result in verdict.results]
