"""A job belongs to the test or the fixture that started it, and is stopped when that ends."""

import pytest
from projects import expect_outcome, jobs_of

CONFTEST = """
import boto3, pytest
import events, jobs

@pytest.fixture(scope="session")
def start():
    def start(name):
        events.log(name)
        jobs.start("import time; time.sleep(600)", TrainingJobName=name)
    return start

@pytest.fixture(scope="session")
def status():
    client = boto3.client("sagemaker")
    return lambda name: client.describe_training_job(TrainingJobName=name)["TrainingJobStatus"]

@pytest.fixture(scope="session")
def session_job(start): start("of-session")
"""
FIRST_MODULE = """
import pytest

@pytest.fixture(scope="module")
def module_job(start, status):
    start("of-module")
    yield
    assert status("of-module") == "InProgress"

@pytest.fixture(scope="module")
def late_job(start): start("of-late-fixture")

@pytest.fixture(scope="module")
def teardown_job(start):
    yield
    start("of-teardown")

@pytest.fixture
def function_job(start): start("of-function-fixture")

def test_starts(session_job, module_job, teardown_job, function_job, start, request):
    request.getfixturevalue("late_job")
    start("of-test")

def test_function_jobs_have_ended(status):
    assert status("of-test") == status("of-function-fixture") == "Stopped"

def test_module_jobs_go_on(module_job, late_job, status):
    assert status("of-module") == status("of-late-fixture") == "InProgress"

class TestShared:
    @pytest.fixture(scope="class")
    def class_job(self, start): start("of-class")
    def test_starts_the_class_job(self, class_job): pass
    def test_class_job_goes_on(self, class_job, status): assert status("of-class") == "InProgress"

def test_class_job_has_ended(module_job, status):
    assert (status("of-class"), status("of-module")) == ("Stopped", "InProgress")
"""
NEXT_MODULE = """
def test_module_jobs_have_ended(status):
    assert status("of-module") == status("of-late-fixture") == status("of-teardown") == "Stopped"

def test_session_job_goes_on(session_job, status): assert status("of-session") == "InProgress"
"""
OWNERS = ["session", "module", "late-fixture", "teardown", "function-fixture", "test", "class"]


@pytest.fixture(scope="module")
def fixture_run(new_project):
    files = {"suites/demo/conftest.py": CONFTEST, "suites/demo/test_next.py": NEXT_MODULE}
    project = new_project().build(FIRST_MODULE, files, regions="any")
    return project.relgate("run", "--workers", 1), project.events()


@pytest.mark.xdist_group("fixture jobs")
class TestOwners:
    @pytest.mark.parametrize(
        "test", ["test_class_job_goes_on", "test_module_jobs_go_on", "test_session_job_goes_on"]
    )
    def test_a_wider_fixtures_job_keeps_running_over_its_tests(self, fixture_run, test):
        expect_outcome(fixture_run[0], test, "passed")

    @pytest.mark.parametrize(
        "test", ["test_function_jobs_have_ended", "test_class_job_has_ended", "test_module_jobs_have_ended"]
    )
    def test_a_job_is_stopped_before_the_first_test_after_its_owner(self, fixture_run, test):
        expect_outcome(fixture_run[0], test, "passed")

    def test_each_fixture_is_set_up_once(self, fixture_run):
        assert sorted(fixture_run[1]) == sorted(f"of-{owner}" for owner in OWNERS)

    def test_the_verdict_has_every_job_as_stopped_by_the_cleanup(self, fixture_run):
        jobs = jobs_of(fixture_run[0].expect("GO"))
        assert {name: (job["status"], job["stopped_by"]) for name, job in jobs.items()} == {
            f"of-{owner}": ("Stopped", "cleanup") for owner in OWNERS
        }


def test_the_job_of_a_fixture_that_fails_in_its_set_up_is_stopped(project):
    tests = """
        import pytest
        @pytest.fixture(scope="module")
        def broken(start):
            start("of-broken-fixture")
            raise RuntimeError("no data")
        def test_a(broken): pass
        def test_b(broken): pass
        """
    later = "def test_later(status): assert status('of-broken-fixture') == 'Stopped'"
    files = {"suites/demo/conftest.py": CONFTEST, "suites/demo/test_next.py": later}
    run = project.build(tests, files, regions="any").relgate("run", "--workers", 1).expect("NO-GO", "no data")
    assert run.outcomes() == {"test_a": "failed", "test_b": "failed", "test_later": "passed"}
    assert project.events() == ["of-broken-fixture"]


def test_every_test_that_shares_a_job_without_capacity_gets_an_infrastructure_error(project):
    tests = """
        import pytest
        import jobs

        @pytest.fixture(scope="module")
        def checked(): assert jobs.wait(jobs.start())["TrainingJobStatus"] == "Completed"
        @pytest.fixture(scope="session")
        def started(): return jobs.start()
        @pytest.fixture
        def finished(started): return jobs.wait(started)

        def test_checked(checked): pass
        def test_checked_too(checked): pass
        def test_asserts(finished): assert finished["TrainingJobStatus"] == "Completed"
        def test_asserts_too(finished): assert finished["TrainingJobStatus"] == "Completed"
        def test_ignores_the_job(started): pass
        def test_unrelated(): pass
        """
    project.build(tests, regions="any", more="[aws]\ninfra_retries = 0")
    run = project.relgate("run", "--workers", 1, "--fault", "no-capacity")
    outcomes = run.expect("INCOMPLETE", "CapacityError").outcomes()
    assert outcomes.pop("test_unrelated") == "passed"
    assert list(outcomes.values()) == ["infra"] * 5


def test_tests_that_wait_for_quota_do_not_starve_the_tests_whose_fixture_holds_it(project):
    holder = """
        import time, pytest, events, jobs
        @pytest.fixture(scope="module")
        def job():
            jobs.start("import time; time.sleep(600)")
            events.first_time("started")
        @pytest.mark.parametrize("number", range(40))
        def test_holds(job, number): time.sleep(0.1)
        """
    waiters = """
        import sys, time, events, jobs
        while "--collect-only" not in sys.argv and not (events.FOLDER / "started").exists():
            time.sleep(0.1)
        def test_waits(): jobs.start()
        def test_waits_too(): jobs.start()
        """
    more = '[suites.other]\nenvs = ["py39"]\nregions = "any"\n[quotas]\n"ml.c5.xlarge" = 1'
    files = {"suites/other/test_other.py": waiters, "pytest.ini": "[pytest]\npythonpath = suites/demo"}
    project.build(holder, files, regions="any", top="deadline = 200", more=more)
    project.relgate("run", "--workers", 2).expect("GO")


def test_a_job_whose_request_is_in_flight_when_its_test_ends_is_stopped_later(project):
    tests = """
        import threading, boto3, jobs
        from botocore.httpsession import URLLib3Session
        in_flight, arrive, threads = threading.Event(), threading.Event(), []

        class SlowSession(URLLib3Session):
            def send(self, request):
                in_flight.set()
                arrive.wait()
                return super().send(request)

        def test_leaves_it():
            client, request = boto3.client("sagemaker"), jobs.request("import time; time.sleep(600)")
            client._endpoint.http_session = SlowSession()
            threads.append(threading.Thread(target=lambda: client.create_training_job(**request)))
            threads[0].start()
            in_flight.wait()
        def test_lets_it_arrive():
            arrive.set()
            threads[0].join()
        """
    run = project.build(tests, regions="any").relgate("run", "--workers", 1).expect("GO")
    assert [(job["status"], job["stopped_by"]) for job in jobs_of(run).values()] == [("Stopped", "cleanup")]


def test_a_job_that_starts_on_import_is_stopped_and_does_not_hold_up_the_next_region(project):
    tests = """
        import os, jobs
        if "PYTEST_XDIST_WORKER" in os.environ:
            jobs.start("import time; time.sleep(600)")
        def test_a(): pass
        """
    project.build(tests, regions="all", top="deadline = 100", more='[quotas]\n"ml.c5.xlarge" = 1')
    assert project.relgate("run", "--workers", 1).expect("GO").verdict["running_jobs"] == []
