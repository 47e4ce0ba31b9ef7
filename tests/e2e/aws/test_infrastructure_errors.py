"""Injects each fault of the service, and checks the outcome that the test gets."""

import pytest

from harness import Repo

TRAINS = """
import jobs
def test_trains():
    assert jobs.wait(jobs.start())["TrainingJobStatus"] in ("Completed", "Stopped")
"""
# The first two tests ignore that their job failed, as a retry loop in an existing suite may.
GIVES_UP = """
import pytest
import jobs
def test_returns(): jobs.wait(jobs.start())
def test_skips():
    jobs.wait(jobs.start())
    pytest.skip("no capacity anywhere")

@pytest.fixture(scope="module")
def model():
    assert jobs.wait(jobs.start())["TrainingJobStatus"] == "Completed"
def test_shares(model): pass
def test_shares_too(model): pass
"""
FAULTS = {
    "us-west-1": ("no-capacity", "infra", "CapacityError"),
    "us-west-2": ("no-capacity,times=1", "passed", ""),
    "us-east-1": ("quota-zero", "infra", "is 0 Instances"),
    "us-east-2": ("quota-in-use", "infra", "current utilization"),
    "eu-west-1": ("quota-in-use,times=2", "passed", ""),
    "eu-west-2": ("type-not-offered", "infra", "not available in this region"),
    "eu-west-3": ("throttling,times=2", "passed", ""),
    "eu-north-1": ("throttling", "infra", "Rate exceeded"),
    "eu-south-1": ("internal-error", "infra", "InternalServerError"),
    "ap-south-1": ("stopped-from-outside", "failed", "stopped from outside"),
    "ap-east-1": ("lost-reply,times=1", "passed", ""),
    "sa-east-1": ("expired-credentials", "infra", "expired"),
}


@pytest.fixture(scope="module")
def faulty_run(tmp_path_factory):
    settings = "[aws]\ninfra_retries = 1\nbackoff = 0.05\nquota_wait = 1"
    repo = Repo(tmp_path_factory.mktemp("faults")).create(TRAINS, regions="all", more=settings)
    faults = [
        word for region, (fault, _, _) in FAULTS.items() for word in ("--fault", f"{fault},region={region}")
    ]
    return repo.relgate("run", "demo", "--region", ",".join(FAULTS), "--workers", 3, *faults)


@pytest.mark.xdist_group("faults")
@pytest.mark.parametrize("region", FAULTS, ids=[fault for fault, _, _ in FAULTS.values()])
def test_a_fault_gives_the_expected_outcome(faulty_run, region):
    _, outcome, cause = FAULTS[region]
    [result] = [result for result in faulty_run.verdict["results"] if result["region"] == region]
    assert result["outcome"] == outcome, result["detail"]
    assert cause in result["detail"].get("message", "")


def test_a_job_that_stays_pending_is_an_infrastructure_error_and_is_stopped(repo):
    run = repo.create(TRAINS, regions="any", suite="time_limit = 10").relgate(
        "run", "demo", "--region", "us-west-2", "--fault", "pending"
    )
    [result] = run.expect("INCOMPLETE", "still pending").verdict["results"]
    assert (result["outcome"], result["jobs"][0]["status"]) == ("infra", "Stopped")


def test_no_capacity_is_an_infrastructure_error_even_if_the_test_returns_or_skips(repo):
    run = repo.create(GIVES_UP, regions="any", more="[aws]\ninfra_retries = 0").relgate(
        "run", "--fault", "no-capacity"
    )
    assert list(run.expect("INCOMPLETE", "CapacityError").outcomes().values()) == ["infra"] * 4
    assert repo.relgate("run", "--resume", "-k", "returns").outcomes()["test_returns"] == "passed"


@pytest.mark.parametrize("fault", ["no-capacity", "quota-zero"])
def test_a_test_that_waits_for_a_lost_job_until_its_time_limit_is_not_blamed(repo, fault):
    tests = """
        import contextlib, time, boto3, jobs
        def test_waits():
            client, request, reply = boto3.client("sagemaker"), jobs.request(), None
            while not reply or jobs.wait(request["TrainingJobName"])["TrainingJobStatus"] != "Completed":
                with contextlib.suppress(Exception):
                    reply = reply or client.create_training_job(**request)
                time.sleep(0.1)
        """
    repo.create(tests, regions="any", suite="time_limit = 6", more="[aws]\ninfra_retries = 0")
    run = repo.relgate("run", "demo", "--region", "us-west-2", "--fault", fault).expect("INCOMPLETE")
    assert run.outcomes() == {"test_waits": "infra"}
    assert "TimeLimitExceeded" in run.results("test_waits")[0]["detail"]["text"]
    assert "Past its time limit" not in run.output


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("jobs.start(); time.sleep(600)", id="it has not looked at the lost job"),
        pytest.param(
            "time.sleep(3); lost, hung = jobs.start(), jobs.start('import time; time.sleep(600)'); "
            "jobs.wait(lost); jobs.wait(hung)",
            id="another job hangs",
        ),
    ],
)
def test_a_lost_job_does_not_excuse_a_hang_that_has_another_cause(repo, body):
    repo.create(f"import time, jobs\ndef test_hangs(): {body}", regions="any", suite="time_limit = 10")
    repo.relgate("run", "--fault", "no-capacity,seconds=3,times=1").expect("NO-GO", "Past its time limit")


def test_a_lost_job_does_not_excuse_a_session_fixture_whose_teardown_hangs(repo):
    tests = """
        import time, pytest, jobs
        @pytest.fixture(scope="session")
        def server():
            yield
            time.sleep(600)
        def test_serves(server): pass
        def test_trains(): assert jobs.wait(jobs.start())["TrainingJobStatus"] == "Completed"
        """
    repo.create(tests, regions="any", suite="time_limit = 10")
    repo.relgate("run", "--workers", 1, "--fault", "no-capacity,times=1").expect("NO-GO", "time limit")


def test_with_exitfirst_a_retry_waits_until_the_test_before_it_has_got_capacity(repo):
    tests = """
        import jobs
        class TestInOrder:
            def test_a(self): assert jobs.wait(jobs.start())["TrainingJobStatus"] == "Completed"
            def test_b(self): assert jobs.wait(jobs.start())["TrainingJobStatus"] == "Completed"
        """
    repo.create(tests, regions="any", suite='retries = 1\npytest_args = ["-x"]')
    faults = ("--fault", "stopped-from-outside,after=1,times=1", "--fault", "no-capacity,after=1,times=2")
    run = repo.relgate("run", "demo", "--region", "us-west-2", *faults).expect("PASS")
    tries = run.results("test_b")[0]["detail"]["tries"]
    assert [tried["outcome"] for tried in tries] == ["failed", "missing", "missing", "passed"]


@pytest.mark.parametrize(("times", "decision", "last"), [(1, "PASS", "passed"), (9, "NO-GO", "infra")])
def test_a_retry_that_meets_a_lasting_error_is_made_again(repo, times, decision, last):
    repo.create(TRAINS, regions="any", suite="retries = 1", more="[aws]\ninfra_retries = 1")
    faults = ("--fault", "stopped-from-outside,times=1", "--fault", f"quota-zero,after=1,times={times}")
    run = repo.relgate("run", "demo", "--region", "us-west-2", *faults).expect(decision)
    tries = run.verdict["results"][0]["detail"]["tries"]
    assert [tried["outcome"] for tried in tries] == ["failed", "infra", last]
    assert ("did not get every retry" in run.output) == (decision == "NO-GO")


@pytest.mark.parametrize("suite", ["", 'pytest_args = ["-o", "junit_suite_name={region}"]'])
def test_a_suite_for_any_region_fails_over_in_order_but_never_for_a_real_failure(repo, suite):
    repo.create(
        TRAINS + "def test_broken(): assert 0", regions="any", suite=suite, more="[aws]\ninfra_retries = 0"
    )
    run = repo.relgate("run", "--fault", "no-capacity,region=us-west-2").expect("NO-GO")
    [trains], [broken] = run.results("test_trains"), run.results("test_broken")
    assert (trains["outcome"], trains["region"]) == ("passed", "us-east-1")
    assert [attempt["region"] for attempt in trains["detail"]["tries"]] == ["us-west-2", "us-east-1"]
    assert len(broken["detail"]["tries"]) == 1


def test_a_tuning_job_with_no_objective_fails_its_test_and_its_trials_are_recorded(repo):
    tests = """
        import time
        import jobs

        def tune(script):
            return jobs.start_tuning(script, "score=(.*)", trials=2)

        def wait(describe):
            while describe()["HyperParameterTuningJobStatus"] == "InProgress":
                time.sleep(0.2)

        def test_good(): wait(tune("print('score=1')"))
        def test_silent(): wait(tune(""))
        def test_abandoned(): tune("import time; time.sleep(600)")
        """
    run = repo.create(tests, regions="any").relgate("run").expect("NO-GO", "gave the objective")
    assert run.outcomes() == {"test_good": "passed", "test_silent": "failed", "test_abandoned": "passed"}
    assert sorted(job["kind"] for job in run.results("test_good")[0]["jobs"]) == [
        "training",
        "training",
        "tuning",
    ]
    assert {job["status"] for job in run.results("test_abandoned")[0]["jobs"]} == {"Stopped"}
