"""What an endpoint imports of a candidate wheel reaches the verdict, however the endpoint ends."""

import packages

TESTS = """
import boto3
from serving import Serving

serving, IMPORTS_LATE = Serving(boto3.client), "def answer(*_): import churn; return b''"

def test_with_the_wheel():
    serving.wait("ProcessingJob", serving.start_processing("import churn"))

def test_with_a_stale_copy():
    name = serving.deploy(IMPORTS_LATE, files={"churn.py": ""})
    serving.invoke(name)
    serving.sagemaker.delete_endpoint(EndpointName=name)
    serving.sagemaker.get_waiter("endpoint_deleted").wait(EndpointName=name, WaiterConfig={"Delay": 1})
"""


def test_a_stale_copy_that_a_deleted_endpoint_has_imported_is_noticed(repo):
    packages.wheel(repo.root / "dist", "churn")
    repo.create_serving(TESTS, more='[candidate]\nwheels = ["dist/churn-*.whl"]')
    repo.relgate("run", "--workers", 1).expect("INCOMPLETE", "was shadowed")
