"""When a test mocks a request to AWS, the gate neither changes the request nor records it as a job."""

import pytest
from projects import expect_outcome, jobs_of

# Each mock yields a client and a list, to which it appends the parameters of every request that it gets.
MOCKS = """
import contextlib, http.server, io, json, threading
from unittest import mock
import boto3, botocore.client, urllib3
from botocore.awsrequest import AWSResponse

ARN = "arn:aws:sagemaker:us-west-2:123456789012:training-job/mocked"
REPLY = {"TrainingJobArn": ARN, "EndpointArn": ARN}
BODY = json.dumps(REPLY).encode()

@contextlib.contextmanager
def before_call():
    client, seen = boto3.client("sagemaker"), []
    def answer(params, **_):
        seen.append(json.loads(params["body"]))
        return AWSResponse("", 200, {}, None), dict(REPLY)
    client.meta.events.register("before-call.sagemaker.*", answer)
    yield client, seen

@contextlib.contextmanager
def before_send():
    session, seen = boto3.Session(), []
    def answer(request, **_):
        seen.append(json.loads(request.body))
        return AWSResponse("", 200, {}, urllib3.HTTPResponse(io.BytesIO(BODY), preload_content=False))
    session.events.register("before-send", answer)
    yield session.client("sagemaker"), seen

@contextlib.contextmanager
def patched_call():
    seen, original = [], botocore.client.BaseClient._make_api_call
    def answer(client, operation, parameters):
        if client.meta.service_model.service_name != "sagemaker":
            return original(client, operation, parameters)
        seen.append(parameters)
        return REPLY
    with mock.patch("botocore.client.BaseClient._make_api_call", answer):
        yield boto3.client("sagemaker"), seen

@contextlib.contextmanager
def http_server():
    seen = []
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            self.wfile.write(BODY)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield boto3.client("sagemaker", endpoint_url=f"http://127.0.0.1:{server.server_port}"), seen
        finally:
            server.shutdown()
"""
TESTS = """
import copy
import boto3, moto, pytest
from botocore.exceptions import ClientError
from botocore.stub import Stubber
import jobs, aws_mocks

JOB = {
    "TrainingJobName": "mocked",
    "RoleArn": "arn:aws:iam::123456789012:role/SageMakerRole",
    "AlgorithmSpecification": {"TrainingImage": "any:1", "TrainingInputMode": "File"},
    "OutputDataConfig": {"S3OutputPath": "s3://mocked/out"},
    "ResourceConfig": {"InstanceType": "ml.c5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 1},
    "StoppingCondition": {"MaxRuntimeInSeconds": 86400},
}
REQUESTS = {
    "create_training_job": JOB,
    "create_endpoint": {"EndpointName": "mocked", "EndpointConfigName": "mocked"},
    "start_notebook_instance": {"NotebookInstanceName": "mocked"},
}
REPLIES = {
    "create_training_job": {"TrainingJobArn": aws_mocks.ARN},
    "create_endpoint": {"EndpointArn": aws_mocks.ARN},
    "start_notebook_instance": {},
}

@pytest.mark.parametrize("operation", REQUESTS)
@pytest.mark.parametrize("mock_name", ["before_call", "before_send", "patched_call", "http_server"])
def test_answered(mock_name, operation):
    with getattr(aws_mocks, mock_name)() as (client, seen):
        getattr(client, operation)(**copy.deepcopy(REQUESTS[operation]))
    assert seen == [REQUESTS[operation]]

@pytest.mark.parametrize("operation", REQUESTS)
def test_stubbed(operation):
    client = boto3.client("sagemaker")
    with Stubber(client) as stubber:
        stubber.add_response(operation, REPLIES[operation], REQUESTS[operation])
        getattr(client, operation)(**copy.deepcopy(REQUESTS[operation]))
        stubber.assert_no_pending_responses()

@pytest.mark.parametrize("code", ["ResourceLimitExceeded", "ResourceInUse", "ThrottlingException"])
def test_stubbed_error(code):
    client = boto3.client("sagemaker")
    with Stubber(client) as stubber:
        stubber.add_client_error("create_training_job", code, "with current utilization of 1 Instances")
        with pytest.raises(ClientError, match=code):
            client.create_training_job(**JOB)

@pytest.fixture(params=["inside", "before"])
def mocked(request):
    early = {name: boto3.client(name) for name in ("s3", "sagemaker") if request.param == "before"}
    with moto.mock_aws():
        yield lambda name: early.get(name) or boto3.client(name)

def test_moto_s3(mocked):
    s3 = mocked("s3")
    assert s3.list_buckets()["Buckets"] == []
    s3.create_bucket(Bucket="mocked", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    s3.put_object(Bucket="mocked", Key="data", Body=b"digits")
    assert boto3.resource("s3").Object("mocked", "data").get()["Body"].read() == b"digits"

def test_moto_training(mocked):
    client = mocked("sagemaker")
    arn = client.create_training_job(**JOB)["TrainingJobArn"]
    job = client.describe_training_job(TrainingJobName="mocked")
    assert (job["TrainingJobStatus"], job["StoppingCondition"]) == ("Completed", JOB["StoppingCondition"])
    assert client.list_tags(ResourceArn=arn)["Tags"] == []

def test_moto_endpoint(mocked):
    client = mocked("sagemaker")
    client.create_model(ModelName="mocked", ExecutionRoleArn=JOB["RoleArn"])
    variant = {"VariantName": "all", "ModelName": "mocked", "InstanceType": "ml.c5.xlarge"}
    client.create_endpoint_config(EndpointConfigName="mocked", ProductionVariants=[variant])
    client.create_endpoint(**REQUESTS["create_endpoint"])
    assert client.describe_endpoint(EndpointName="mocked")["EndpointStatus"] == "InService"

def test_the_backend_saw_nothing():
    assert "mocked" not in [bucket["Name"] for bucket in boto3.client("s3").list_buckets()["Buckets"]]
    assert boto3.client("sagemaker").list_training_jobs()["TrainingJobSummaries"] == []

def test_real_job_with_a_handler_that_returns_nothing():
    client, wanted = boto3.client("sagemaker"), jobs.request("import time; time.sleep(600)")
    for event in ("before-call", "before-send"):
        client.meta.events.register(event, lambda **_: None)
    with Stubber(client):
        pass
    arn = client.create_training_job(**wanted)["TrainingJobArn"]
    assert "relgate:run" in [tag["Key"] for tag in client.list_tags(ResourceArn=arn)["Tags"]]

@pytest.fixture
def mocked_from_now_on(request):
    mock = moto.mock_aws()
    request.node.parent.addfinalizer(mock.stop)
    return mock.start

class TestMockOutlastsTheTest:
    def test_real_job_before_a_mock(self, mocked_from_now_on):
        jobs.start("import time; time.sleep(600)")
        mocked_from_now_on()

def test_the_real_jobs_were_stopped():
    summaries = boto3.client("sagemaker").list_training_jobs()["TrainingJobSummaries"]
    assert [job["TrainingJobStatus"] for job in summaries] == ["Stopped"] * 2
"""
OPERATIONS = ["create_training_job", "create_endpoint", "start_notebook_instance"]

pytestmark = pytest.mark.xdist_group("mocked")


@pytest.fixture(scope="module")
def run(new_project):
    project = new_project().build(
        TESTS,
        {"suites/demo/aws_mocks.py": MOCKS},
        env="plugins",
        regions="any",
        more="[aws]\ninfra_retries = 0",
    )
    return project.relgate("run", "--workers", 1)


def expect_a_pass_without_jobs(run, test):
    assert expect_outcome(run, test, "passed")["jobs"] == []


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("mock_name", ["before_call", "before_send", "patched_call", "http_server"])
def test_a_request_reaches_the_tests_mock_unchanged(run, mock_name, operation):
    expect_a_pass_without_jobs(run, f"test_answered[{mock_name}-{operation}]")


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_stubber_gets_the_parameters_that_it_expects(run, operation):
    expect_a_pass_without_jobs(run, f"test_stubbed[{operation}]")


@pytest.mark.parametrize("code", ["ResourceLimitExceeded", "ResourceInUse", "ThrottlingException"])
def test_a_stubbed_error_is_not_an_infrastructure_error(run, code):
    expect_a_pass_without_jobs(run, f"test_stubbed_error[{code}]")


@pytest.mark.parametrize("client_made", ["inside", "before"])
@pytest.mark.parametrize("subject", ["s3", "training", "endpoint"])
def test_moto_answers_inside_its_mock(run, subject, client_made):
    expect_a_pass_without_jobs(run, f"test_moto_{subject}[{client_made}]")


def test_no_mocked_request_reaches_the_backend(run):
    expect_a_pass_without_jobs(run, "test_the_backend_saw_nothing")


@pytest.mark.parametrize(
    "test", ["test_real_job_with_a_handler_that_returns_nothing", "test_real_job_before_a_mock"]
)
def test_a_real_job_among_the_mocks_is_still_recorded_and_stopped(run, test):
    [job] = expect_outcome(run, test, "passed")["jobs"]
    assert (job["status"], job["stopped_by"]) == ("Stopped", "cleanup")
    expect_outcome(run, "test_the_real_jobs_were_stopped", "passed")


def test_the_release_is_go_with_only_the_real_jobs(run):
    assert len(jobs_of(run.expect("GO"))) == 2


def test_a_request_to_a_patched_http_session_is_not_changed_or_recorded(project):
    tests = """
        import json, boto3
        from unittest import mock
        from botocore.awsrequest import AWSResponse
        def test_a():
            raw = mock.Mock(**{"stream.return_value": [b'{"EndpointArn": "arn"}']})
            reply = AWSResponse("url", 200, {}, raw)
            with mock.patch("botocore.httpsession.URLLib3Session.send", return_value=reply) as send:
                boto3.client("sagemaker").create_endpoint(EndpointName="e", EndpointConfigName="c")
            assert ["Tags" in json.loads(call.args[0].body) for call in send.call_args_list] == [False]
        """
    assert not jobs_of(project.build(tests, regions="any").relgate("run").expect("GO"))
