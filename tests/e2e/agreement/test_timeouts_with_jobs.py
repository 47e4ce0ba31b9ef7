"""A timeout that fires while a job hangs fails the test, even if something swallows its exception."""

from projects import expect_outcome, jobs_of

TESTS = """
import pathlib, signal, time
import pytest
from sagemaker.estimator import Estimator
import jobs

@pytest.fixture
def estimator(sagemaker_session, image_uri, role):
    script = str(pathlib.Path(__file__).with_name("hang.py"))
    options = {"entry_point": script, "sagemaker_session": sagemaker_session}
    return Estimator(image_uri, role, 1, "ml.c5.xlarge", **options)

def fire_once_it_waits(session):
    def wait(*args, **kwargs):
        signal.raise_signal(signal.SIGALRM)
        time.sleep(600)
    session.wait_for_job = session.logs_for_job = wait

@pytest.mark.timeout(3000)
def test_in_fit(estimator):
    fire_once_it_waits(estimator.sagemaker_session)
    estimator.fit()

def test_own_alarm(estimator):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("our own timeout"))
    fire_once_it_waits(estimator.sagemaker_session)
    estimator.fit()

@pytest.mark.timeout(3000)
def test_swallowed():
    jobs.start("import time; time.sleep(3600)")
    try:
        signal.raise_signal(signal.SIGALRM)
    except BaseException:
        pass

@pytest.mark.timeout(3000)
def test_abandons_its_job_in_time():
    jobs.start("import time; time.sleep(3600)")
"""


def test_a_test_does_not_pass_on_a_job_that_it_gave_up_waiting_for(project):
    project.build(
        TESTS, {"suites/demo/hang.py": "import time; time.sleep(3600)"}, env="plugins", regions="any"
    )
    run = project.relgate("run").expect("NO-GO")
    expect_outcome(run, "test_in_fit", "failed", "Timeout")
    expect_outcome(run, "test_own_alarm", "failed", "our own timeout")
    expect_outcome(run, "test_swallowed", "failed", "still running at the test's timeout of 3000 s")
    expect_outcome(run, "test_abandons_its_job_in_time", "passed")
    assert [job["status"] for job in jobs_of(run).values()] == ["Stopped"] * 4
