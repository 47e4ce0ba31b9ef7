"""A request whose reply never came may have started a job, and the gate finds out whether it did."""

import collections
import threading
import time

import pytest

from proxy import LOST, Reply, answer, refusal

NO_RETRY = "[aws]\ninfra_retries = 0"
TRAINS = "import jobs\ndef test_a(): assert jobs.wait(jobs.start())['TrainingJobStatus'] == 'Completed'"
LEAVES_A_JOB = "import jobs\ndef test_a(): jobs.start('import time; time.sleep(600)')"


def run_in_one_region(repo):
    return repo.relgate("run", "demo", "--backend", "aws", "--region", "us-west-2")


def carrying_out_the_first_try(first_reply, later_reply):
    tries = collections.Counter()

    def rule(call):
        if call.operation == "CreateTrainingJob":
            tries[call.parameters["TrainingJobName"]] += 1
            if tries[call.parameters["TrainingJobName"]] > 1:
                return later_reply
            call.forward()
            return first_reply

    return rule


@pytest.mark.parametrize(
    ("first_reply", "later_reply"),
    [(LOST, LOST), (LOST, refusal("ThrottlingException")), (Reply(status=503), Reply(status=503))],
    ids=["always cut off", "then throttled", "503 with no body"],
)
def test_the_test_goes_on_with_the_job_that_was_started(repo, serve, intercept, first_reply, later_reply):
    repo.create(TRAINS, regions="any", more=NO_RETRY)
    server = serve()
    intercept(carrying_out_the_first_try(first_reply, later_reply))
    run_in_one_region(repo).expect("PASS")
    assert list(server.jobs().values()) == ["Completed"]


def test_a_job_whose_tags_appear_late_is_not_taken_for_someone_elses(repo, serve, intercept):
    repo.create(LEAVES_A_JOB, regions="any", more=NO_RETRY)
    server, create, lookups = serve(), carrying_out_the_first_try(LOST, None), []

    def rule(call):
        if call.operation == "ListTags" and len(lookups) < 4:
            lookups.append(call)
            return answer(Tags=[]) if len(lookups) % 2 else refusal("AccessDeniedException")
        return create(call)

    intercept(rule)
    run_in_one_region(repo).expect("PASS")
    assert list(server.jobs().values()) == ["Stopped"]


def test_a_request_that_arrives_after_its_connection_was_closed_is_followed_up(repo, serve, intercept):
    repo.create(LEAVES_A_JOB, regions="any", more=NO_RETRY)
    server = serve()

    def rule(call):
        if call.operation == "CreateTrainingJob":
            threading.Timer(2, call.forward).start()
            return LOST

    intercept(rule)
    run_in_one_region(repo).expect("PASS")
    assert list(server.jobs().values()) == ["Stopped"]


def test_a_request_that_never_arrived_is_an_infrastructure_error_and_leaves_nothing(repo, serve, intercept):
    repo.create(TRAINS, regions="any", more=NO_RETRY)
    server = serve()
    intercept(lambda call: LOST if call.operation == "CreateTrainingJob" else None)
    run = run_in_one_region(repo).expect("INCOMPLETE", "Connection was closed")
    assert (run.outcomes(), run.verdict["running_jobs"], server.jobs()) == ({"test_a": "infra"}, [], {})


def test_a_job_is_stopped_though_the_network_is_down_for_a_while(repo, serve, intercept):
    repo.create(LEAVES_A_JOB, regions="any")
    server, outage = serve(), []

    def rule(call):
        if call.operation == "StopTrainingJob":
            outage.append(time.monotonic())
            return LOST if len(outage) <= 7 else None

    intercept(rule)
    run_in_one_region(repo).expect("PASS")
    assert list(server.jobs().values()) == ["Stopped"]


def test_errors_of_the_account_and_the_network_never_blame_the_candidate(repo, serve, intercept):
    tests = """
        import boto3, jobs
        from pytest_relgate.artifacts import open_archive

        def test_pass_role(): jobs.start(TrainingJobName="pass-role")
        def test_assume_role(): jobs.start(TrainingJobName="assume-role")
        def test_timeout(): jobs.start(TrainingJobName="timeout")
        def test_logs(): boto3.client("logs").describe_log_groups()
        def test_download():
            bucket = jobs.request()["OutputDataConfig"]["S3OutputPath"].split("/")[2]
            boto3.client("s3").put_object(Bucket=bucket, Key="out/model.tar.gz", Body=b"x" * 100)
            open_archive(f"s3://{bucket}/out/model.tar.gz")
        def test_bad_request(): jobs.start(TrainingJobName="access denied")
        """
    refusals = {
        "pass-role": refusal("AccessDeniedException", "User: x is not authorized to perform: iam:PassRole"),
        "assume-role": refusal("ValidationException", "Could not assume role arn:aws:iam::1:role/x."),
        "timeout": refusal("RequestTimeout"),
    }

    def rule(call):
        if call.operation == "DescribeLogGroups":
            return refusal("ServiceUnavailableException")
        if call.method == "GET" and call.path.endswith("model.tar.gz"):
            return Reply(b"x" * 10, headers={"Content-Length": 100})
        return refusals.get(call.parameters.get("TrainingJobName")) if "Create" in call.operation else None

    repo.create(tests, regions="any", more=NO_RETRY)
    serve()
    intercept(rule)
    run = run_in_one_region(repo).expect("NO-GO", "iam:PassRole", "Could not assume role")
    outcomes = run.outcomes()
    assert (outcomes.pop("test_bad_request"), set(outcomes.values())) == ("failed", {"infra"})


def test_an_error_of_the_tests_own_server_is_the_candidates_and_is_not_retried(repo, serve):
    tests = """
        import http.server, threading, boto3, botocore.config, pytest

        class Broken(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                if "crashes" not in self.path:
                    self.send_error(500)

        def client(service):
            server = http.server.HTTPServer(("127.0.0.1", 0), Broken)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            once = botocore.config.Config(retries={"total_max_attempts": 1})
            return boto3.client(service, endpoint_url=f"http://127.0.0.1:{server.server_port}", config=once)

        def test_fails(): client("sagemaker-runtime").invoke_endpoint(EndpointName="fails", Body=b"1")
        def test_crashes(): client("sagemaker-runtime").invoke_endpoint(EndpointName="crashes", Body=b"1")
        def test_unlisted():
            with pytest.raises(Exception, match="500"):
                client("dynamodb").put_item(TableName="table", Item={})
        """
    repo.create(tests, regions="any")
    serve()
    run = repo.relgate("run", "demo", "--backend", "aws", "--region", "us-west-2").expect("NO-GO")
    assert run.outcomes() == {"test_fails": "failed", "test_crashes": "failed", "test_unlisted": "passed"}
