"""Every wait for quota, capacity or credentials ends, and none counts against the test."""

import json

from proxy import refusal

TRAINS = """
import jobs
def test_trains():
    assert jobs.wait(jobs.start("import time; time.sleep(2)"))["TrainingJobStatus"] == "Completed"
"""
ONE_REGION = ("run", "demo", "--region", "us-west-2")


def test_the_time_that_a_job_is_pending_is_off_the_tests_clock(repo):
    repo.create(TRAINS, regions="any", suite="time_limit = 25", more="[aws]\ncapacity_wait = 60")
    [result] = repo.relgate(*ONE_REGION, "--fault", "pending,seconds=27").expect("PASS").verdict["results"]
    assert result["detail"]["tries"][0]["waited"] >= 26


def test_a_job_that_waits_for_the_quota_of_a_pending_one_does_not_hang(repo):
    tests = "import jobs\ndef test_two(): [jobs.wait(name) for name in (jobs.start(), jobs.start())]"
    repo.create(tests, regions="any", more='[quotas]\n"ml.c5.xlarge" = 1\n[aws]\ncapacity_wait = 3')
    run = repo.relgate(*ONE_REGION, "--fault", "pending").expect("INCOMPLETE", "still pending after 3 s")
    assert (run.outcomes(), run.verdict["running_jobs"]) == ({"test_two": "infra"}, [])


def test_a_tuning_job_that_gets_no_capacity_is_not_blamed(repo, serve):
    tests = """
        import jobs
        def test_tunes():
            describe = jobs.start_tuning("", "(.)", 1)
            while describe()["HyperParameterTuningJobStatus"] == "InProgress":
                jobs.time.sleep(0.1)
        """
    repo.create(tests, regions="any", suite="time_limit = 8", more="[aws]\ncapacity_wait = 3")
    serve("pending")
    repo.relgate(*ONE_REGION, "--backend", "aws").expect("INCOMPLETE", "still pending after 3 s")


def test_a_processing_job_that_gets_no_capacity_is_not_blamed(repo, serve):
    tests = """
        import time, boto3
        def test_processes():
            client, name = boto3.client("sagemaker"), {"ProcessingJobName": "waits"}
            cluster = {"InstanceType": "ml.c5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 1}
            client.create_processing_job(
                **name,
                RoleArn="arn:aws:iam::123456789012:role/SageMakerRole",
                ProcessingResources={"ClusterConfig": cluster},
                AppSpecification={"ImageUri": "light", "ContainerEntrypoint": ["true"]},
            )
            while client.describe_processing_job(**name)["ProcessingJobStatus"] != "Completed":
                time.sleep(0.2)
        """
    repo.create(tests, regions="any", more='[aws]\ncapacity_wait = 3\nallow = ["processing"]')
    serve("pending")
    run = repo.relgate(*ONE_REGION, "--backend", "aws").expect("INCOMPLETE", "still pending after 3 s")
    assert [job["status"] for job in run.results("test_processes")[0]["jobs"]] == ["Stopped"]


def test_expired_credentials_end_the_run_and_name_the_job_that_is_left(repo, serve, intercept):
    tests = """
        import jobs
        def test_a(): jobs.wait(jobs.start("import time; time.sleep(600)"))
        def test_b(): jobs.wait(jobs.start("import time; time.sleep(600)"))
        def test_c(): jobs.time.sleep(600)
        """
    repo.create(tests, regions="any", more='[quotas]\n"ml.c5.xlarge" = 1')
    server, expired = serve(), []

    def rule(call):
        if expired == [True] and call.operation:
            return refusal("ExpiredTokenException", "The security token included in the request is expired")
        if call.operation == "CreateTrainingJob":
            expired.append(True)

    intercept(rule)
    run = repo.relgate("run", "--backend", "aws", "--workers", 3)
    [name] = server.jobs()
    run.expect("INCOMPLETE", "credentials stopped working", f"{name} in us-west-2 could not be stopped")
    assert run.verdict["next_command"] == f"relgate sweep {run.verdict['run_id']}"
    expired.clear()
    assert repo.relgate(*run.verdict["next_command"].split()[1:]).code == 0
    assert server.jobs() == {name: "Stopped"}


def test_credentials_that_are_renewed_cost_only_a_retry(repo):
    fault = "expired-credentials,operation=CreateTrainingJob,times=1"
    repo.create(TRAINS, regions="any").relgate(*ONE_REGION, "--fault", fault).expect("PASS")


def test_a_busy_region_is_waited_for_once_the_others_turn_out_to_have_no_quota(repo):
    repo.create(TRAINS, regions="any", more="[aws]\ninfra_retries = 0\nquota_wait = 60")
    faults = ("quota-in-use,region=us-west-2,times=4", "quota-zero,region=us-east-1")
    run = repo.relgate("run", *(word for fault in faults for word in ("--fault", fault))).expect("GO")
    tries = run.verdict["results"][0]["detail"]["tries"]
    assert [tried["region"] for tried in tries] == ["us-west-2", "us-east-1", "us-west-2"]


def test_the_total_quota_holds_and_spot_jobs_have_their_own(repo, serve):
    tests = """
        import pytest, jobs

        @pytest.mark.parametrize("size", ["large", "xlarge", "2xlarge"])
        def test_on_demand(size):
            jobs.wait(jobs.start(ResourceConfig={"InstanceType": f"ml.m5.{size}", "InstanceCount": 1}))

        def test_spot():
            limits = {"MaxRuntimeInSeconds": 60, "MaxWaitTimeInSeconds": 60}
            jobs.wait(jobs.start(EnableManagedSpotTraining=True, StoppingCondition=limits))
        """
    repo.create(tests, regions="any", more="[aws]\nquota_wait = 0\ninfra_retries = 0")
    serve(
        *(
            f"quota,type={name}"
            for name in ("total,limit=1", "ml.c5.xlarge,limit=0", "spot:ml.c5.xlarge,limit=1")
        )
    )
    repo.relgate(*ONE_REGION, "--backend", "aws", "--workers", 4).expect("PASS", "4 tests passed")


def test_a_trial_without_capacity_makes_a_failing_test_run_again(repo):
    tests = """
        import jobs
        def test_tunes():
            describe = jobs.start_tuning("print('score=1')", "score=(.*)", trials=2)
            while (job := describe())["HyperParameterTuningJobStatus"] == "InProgress":
                jobs.time.sleep(0.2)
            assert job["TrainingJobStatusCounters"]["Completed"] == 2
        """
    run = (
        repo.create(tests, regions="any")
        .relgate(*ONE_REGION, "--fault", "no-capacity,times=1")
        .expect("PASS")
    )
    assert [tried["outcome"] for tried in run.verdict["results"][0]["detail"]["tries"]] == ["infra", "passed"]


def test_a_spot_job_that_got_no_capacity_in_time_is_an_infrastructure_error(repo, serve, intercept):
    repo.create(TRAINS, regions="any", more="[aws]\ninfra_retries = 0")
    serve("stopped-from-outside")

    def rule(call):
        if call.operation == "DescribeTrainingJob":
            reply = call.forward()
            reply.body = json.dumps(
                json.loads(reply.body) | {"SecondaryStatus": "MaxWaitTimeExceeded"}
            ).encode()
            del reply.headers["Content-Length"]
            return reply

    intercept(rule)
    run = repo.relgate(*ONE_REGION, "--backend", "aws").expect("INCOMPLETE", "no spot capacity")
    assert run.outcomes() == {"test_trains": "infra"}


def test_a_job_counts_against_the_quota_after_the_process_that_started_it_has_ended(repo):
    tests = """
        import subprocess, sys, jobs
        def test_two():
            script = "import jobs; jobs.start('import time; time.sleep(2)', TrainingJobName='first')"
            subprocess.run([sys.executable, "-c", script], cwd="suites/demo", check=True)
            second = jobs.wait(jobs.start())
            assert jobs.wait("first")["TrainingEndTime"] <= second["CreationTime"]
        """
    repo.create(tests, regions="any", more='[quotas]\n"ml.c5.xlarge" = 1').relgate(*ONE_REGION).expect("PASS")
