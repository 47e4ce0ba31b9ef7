"""The SDK polls faster on the local backend, but its timeouts are in real seconds."""

from projects import expect_outcome

TESTS = """
import pytest
from sagemaker.exceptions import UnexpectedStatusException
import jobs

def test_ends_in_time(sagemaker_session):
    name = jobs.start("import time; time.sleep(4)")
    sagemaker_session.logs_for_job(name, wait=True, timeout=120)
    assert sagemaker_session.describe_training_job(name)["TrainingJobStatus"] == "Completed"

def test_ends_too_late(sagemaker_session):
    name = jobs.start("import time; time.sleep(100)")
    with pytest.raises(UnexpectedStatusException, match="InProgress"):
        sagemaker_session.logs_for_job(name, wait=True, timeout=1)
"""


def test_the_timeout_of_logs_for_job_is_in_real_seconds(project):
    run = project.build(TESTS, regions="any").relgate("run", "--workers", 1)
    expect_outcome(run, "test_ends_in_time", "passed")
    expect_outcome(run, "test_ends_too_late", "passed")
