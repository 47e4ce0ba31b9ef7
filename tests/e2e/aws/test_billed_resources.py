"""Only what is on the allow-list is sent, and what is sent is counted and removed."""

import sys
import time

from harness import Repo
from proxy import answer, refusal

ONE_REGION = ("run", "demo", "--backend", "aws", "--region", "us-west-2")
CREATES_ENDPOINTS = """
import boto3
client = boto3.client("sagemaker")

def deploy(name):
    client.create_endpoint(EndpointName=name, EndpointConfigName="config")
"""


class Endpoints:
    """Answers the calls about endpoints. One that is named after a status reaches it at the third look."""

    def __init__(self):
        self.looks = {}

    def status(self, name):
        return name.partition("-")[0] if self.looks[name] >= 3 else "Creating"

    def __call__(self, call):
        name = call.parameters.get("EndpointName")
        if call.operation == "DescribeEndpointConfig":
            return answer(ProductionVariants=[{"InstanceType": "ml.m5.large", "InitialInstanceCount": 2}])
        if call.operation == "CreateEndpoint":
            self.looks[name] = 0
            return answer(EndpointArn=f"arn:{name}")
        if name and name not in self.looks:
            return refusal("ValidationException", "Could not find endpoint")
        if call.operation == "DescribeEndpoint":
            self.looks[name] += 1
            reason = "Unable to provision requested ML compute capacity due to InsufficientInstanceCapacity"
            failure = {"FailureReason": reason} if self.status(name) == "Failed" else {}
            return answer(EndpointArn=f"arn:{name}", EndpointStatus=self.status(name), **failure)
        if call.operation == "DeleteEndpoint":
            if self.status(name) == "Creating":
                return refusal("ValidationException", "Cannot update in-progress endpoint")
            del self.looks[name]
            return answer()


def test_an_endpoint_is_counted_and_deleted_whether_it_is_being_created_or_has_failed(repo, serve, intercept):
    tests = """
def test_leaves_one_creating(): deploy("InService")

def test_gets_no_capacity():
    deploy("Failed")
    while (status := client.describe_endpoint(EndpointName="Failed")["EndpointStatus"]) == "Creating":
        pass
    assert status == "InService"
"""
    repo.create(
        CREATES_ENDPOINTS + tests, regions="any", more='[aws]\nallow = ["endpoint"]\ninfra_retries = 0'
    )
    serve()
    intercept(endpoints := Endpoints())
    run = repo.relgate(*ONE_REGION).expect("INCOMPLETE", "InsufficientInstanceCapacity")
    assert run.outcomes() == {"test_leaves_one_creating": "passed", "test_gets_no_capacity": "infra"}
    assert endpoints.looks == {}
    assert run.results("creating")[0]["jobs"][0]["instances"] == {"ml.m5.large": 2}
    assert run.verdict["cost"]["by_type"]["ml.m5.large"] > 0


def test_a_running_endpoint_uses_up_the_budget(repo, serve, intercept):
    tests = "import time\ndef test_two(): deploy('InService-1'); time.sleep(1); deploy('InService-2')"
    settings = '[aws]\nallow = ["endpoint"]\n[prices]\n"ml.m5.large" = 3600\n[budget]\ndollars = 1'
    repo.create(CREATES_ENDPOINTS + tests, regions="any", more=settings)
    serve()
    proxy = intercept(Endpoints())
    repo.relgate(*ONE_REGION).expect("INCOMPLETE", "budget of $1 is used up")
    assert len(proxy.requests("CreateEndpoint")) == 1


def test_an_unlisted_operation_is_not_sent_from_any_process_unless_it_is_allowed(repo, serve, intercept):
    tests = """
        import subprocess, sys, boto3

        START = "import boto3; boto3.client('sagemaker').start_notebook_instance(NotebookInstanceName='n')"

        def test_in_sagemaker(): exec(START)
        def test_in_another_service():
            boto3.client("ecs").run_task(taskDefinition="t")
        def test_in_other_processes(run_in_runtime):
            run_in_runtime(["-c", START]).refused("cannot stop", status=1)
            isolated = subprocess.run([sys.executable, "-Ic", START], capture_output=True)
            assert b"cannot stop" in isolated.stderr
        def test_allowed(): boto3.client("ecs").create_cluster()
        """
    repo.create(tests, regions="any", more='[aws]\nallow = ["ecs:CreateCluster"]')
    serve()
    proxy = intercept(lambda call: answer() if call.operation == "CreateCluster" else None)
    run = repo.relgate(*ONE_REGION).expect("INCOMPLETE", 'allow = ["ecs:RunTask"]')
    assert list(run.outcomes().values()).count("passed") == 2
    sent = {call.operation for call in proxy.calls}
    assert sent & {"CreateCluster", "RunTask", "StartNotebookInstance"} == {"CreateCluster"}


def test_a_job_whose_tags_cannot_be_read_is_named_and_does_not_stop_the_sweep(repo, serve, intercept):
    run_id = time.strftime("%Y%m%d-%H%M%S-abcdef", time.gmtime())
    script = f"""
import jobs
for name, run in (("colleague", "another"), ("ours", "{run_id}")):
    tags = [{{"Key": "relgate:run", "Value": run}}]
    jobs.start("import time; time.sleep(600)", "us-west-2", TrainingJobName=name, Tags=tags)
"""
    repo.create(regions="any")
    server, in_suite = serve(), Repo(repo.root / "suites/demo")
    in_suite.variables = repo.variables
    assert in_suite.finish(in_suite.start_program(sys.executable, "-Bc", script)).code == 0
    intercept(lambda call: refusal("AccessDeniedException") if "colleague" in str(call.parameters) else None)
    swept = repo.relgate("sweep", run_id)
    assert (swept.code, server.jobs()) == (3, {"colleague": "InProgress", "ours": "Stopped"})
    assert "not known whether colleague in us-west-2 is this run's" in swept.output
