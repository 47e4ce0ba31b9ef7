"""However a run ends, it leaves no endpoint, job or model of its own, and touches nobody else's."""

import json
import os
import signal

import pytest

from e2e.local.conftest import processes_marked
from harness import wait_until
from serving import Serving

ON_AWS = ("run", "--backend", "aws")
STARTS_EVERYTHING = """
import os, time, boto3
from serving import Serving

def test_starts_everything():
    serving = Serving(boto3.client)
    serving.deploy(Environment={"MARK": os.environ["MARK"]})
    serving.start_processing("time.sleep(600)")
    serving.start_transform(serving.model("def answer(*_): time.sleep(600)"), {"a": b"1"})
    serving.start_endpoint(serving.config(serving.model("def ping(): return 503")))
    open(os.environ["MARK"], "w").close()
    time.sleep(600)
"""


def left_in(serving):
    """Return the names of the endpoints, models and configurations, and the statuses of the jobs."""
    client, left = serving.sagemaker, {}
    for noun in ("Endpoint", "Model", "EndpointConfig"):
        listed = getattr(
            client, {"EndpointConfig": "list_endpoint_configs"}.get(noun, f"list_{noun.lower()}s")
        )()
        left[noun] = [summary[f"{noun}Name"] for summary in listed[f"{noun}s"]]
    for noun in ("Processing", "Transform"):
        listed = getattr(client, f"list_{noun.lower()}_jobs")()[f"{noun}JobSummaries"]
        left[noun] = [summary[f"{noun}JobStatus"] for summary in listed]
    return left


@pytest.mark.parametrize("ending", ["timeout", "SIGTERM", "SIGKILL", "SIGKILL and no folder"])
def test_only_a_bystanders_resources_are_left(repo, serve, tmp_path, ending):
    repo.create_serving(STARTS_EVERYTHING, suite="time_limit = 20" if ending == "timeout" else "")
    serving = Serving(serve().client)
    serving.deploy(name="bystander")
    repo.variables["MARK"] = str(tmp_path / "mark")
    process = repo.start(*ON_AWS)
    wait_until((tmp_path / "mark").exists)
    if ending != "timeout":
        os.kill(process.pid, signal.Signals[ending.split()[0]])
    run = repo.finish(process)
    if ending.startswith("SIGKILL"):
        run_id = json.loads((repo.latest / "plan.json").read_text())["run_id"]
        if ending.endswith("no folder"):
            (repo.root / "reports").rename(tmp_path / "lost")
        wait_until(lambda: repo.relgate("sweep", run_id).code == 0)
    else:
        assert (run.decision, run.verdict["running_jobs"]) == (
            "NO-GO" if ending == "timeout" else "INCOMPLETE",
            [],
        )
    bystanders = dict.fromkeys(["Endpoint", "Model", "EndpointConfig"], ["bystander"])  # noqa: RUF024
    assert left_in(serving) == {**bystanders, "Processing": ["Stopped"], "Transform": ["Stopped"]}
    assert serving.invoke("bystander", b"a") == b"A"


def test_a_killed_local_run_leaves_no_server_and_reports_none(repo, tmp_path):
    repo.create_serving(STARTS_EVERYTHING).variables |= {"MARK": str(tmp_path / "mark")}
    process = repo.start("run")
    wait_until((tmp_path / "mark").exists)
    assert processes_marked(str(tmp_path))
    process.kill()
    repo.finish(process)
    wait_until(lambda: not processes_marked(str(tmp_path)))
    assert repo.relgate("verdict").expect("INCOMPLETE").verdict["running_jobs"] == []


def test_an_endpoint_lasts_as_long_as_its_fixture_and_is_tagged_and_counted(repo):
    tests = """
        import boto3, pytest
        from serving import Serving

        serving = Serving(boto3.client)

        def endpoints():
            return {summary["EndpointName"] for summary in serving.sagemaker.list_endpoints()["Endpoints"]}

        class TestShared:
            @pytest.fixture(scope="class")
            def shared(self):
                return serving.deploy(name="shared")

            def test_first(self, shared):
                arn = serving.describe("Endpoint", serving.deploy(name="own"))["EndpointArn"]
                assert "relgate:run" in str(serving.sagemaker.list_tags(ResourceArn=arn))

            def test_second(self, shared):
                assert (endpoints(), serving.invoke(shared, b"a")) == ({"shared"}, b"A")

        def test_afterwards():
            assert endpoints() == set()
            job = serving.wait("ProcessingJob", serving.start_processing(""))
            assert job["StoppingCondition"] == {"MaxRuntimeInSeconds": 300}
        """
    run = repo.create_serving(tests, suite="time_limit = 300").relgate("run", "--workers", 1).expect("GO")
    assert [(job["kind"], job["status"]) for job in run.results("test_first")[0]["jobs"]] == [
        ("endpoint", "Deleted")
    ] * 2
    assert run.verdict["cost"]["by_type"]["ml.c5.xlarge"] > 0


def test_fixed_names_work_in_two_envs_and_after_a_capacity_error(repo):
    tests = """
        import sys, boto3
        from serving import Serving

        def test_fixed_names():
            serving = Serving(boto3.client)
            serving.deploy(f"def answer(*_): return b'{sys.version_info.minor}'", name="fixed")
            assert int(serving.invoke("fixed")) == sys.version_info.minor
        """
    repo.create_serving(tests, env='py39", "py38')
    options = ("--region", "us-west-2", "--workers", 2, "--fault", "no-capacity,times=1")
    repo.relgate("run", "demo", *options).expect("PASS", "2 tests passed")


def test_two_workers_that_each_hold_a_name_of_the_others_do_not_wait_for_ever(repo, tmp_path):
    tests = """
        import os, pathlib, sys, time, boto3
        from serving import Serving

        def test_names():
            serving, marks = Serving(boto3.client), pathlib.Path(os.environ["MARKS"])
            first, second = sorted("ab", reverse=sys.version_info.minor == 8)
            serving.model(name=first)
            (marks / first).touch()
            while not (marks / second).exists():
                time.sleep(0.1)
            serving.model(name=second)
        """
    repo.create_serving(tests, env='py39", "py38').variables["MARKS"] = str(tmp_path)
    repo.relgate("run", "demo", "--region", "us-west-2", "--workers", 2).expect("PASS", "2 tests passed")


def test_a_name_that_is_used_again_is_a_new_endpoint_and_a_job_names_its_max_runtime(repo):
    tests = """
        import boto3
        from serving import Serving

        serving = Serving(boto3.client)

        def test_again():
            serving.sagemaker.delete_endpoint(EndpointName=serving.deploy(name="again"))
            deleted = serving.sagemaker.get_waiter("endpoint_deleted")
            deleted.wait(EndpointName="again", WaiterConfig={"Delay": 1})
            serving.start_endpoint(serving.config("again", InstanceType="ml.m5.large"), "again")

        def test_too_slow():
            limit = {"StoppingCondition": {"MaxRuntimeInSeconds": 1}}
            serving.wait("ProcessingJob", serving.start_processing("time.sleep(600)", **limit))
        """
    run = repo.create_serving(tests).relgate("run").expect("NO-GO", "was stopped at its MaxRuntime")
    assert "ml.m5.large" in run.results("test_again")[0]["detail"]["cost"]["by_type"]
