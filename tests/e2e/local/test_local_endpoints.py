"""Models and endpoints: their states, the container contract, and SageMaker's limits and errors."""

import json
import re
import threading
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from relgate.backends.local import faults
from serving import ROLE, Serving, new_name, server_code

TELLS = """
    def answer(body, headers):
        seen = {"weights": pathlib.Path("/opt/ml/model/weights").read_text(), "mark": os.environ.get("MARK")}
        return json.dumps({**seen, "headers": dict(headers), "body": body.decode()}).encode()
"""
OBEYS = """
    def answer(body, headers):
        if body == b"exit":
            os._exit(3)
        if body.startswith(b"size "):
            return b"x" * int(body[5:])
        return (int(body), b"as asked") if body.isdigit() else str(len(body)).encode()
"""


def error_of(call, *arguments, **fields):
    with pytest.raises(ClientError) as raised:
        call(*arguments, **fields)
    return raised.value.response


def test_an_endpoint_serves_its_model_until_it_is_deleted(cloud, serving):
    mark, sagemaker = new_name(), serving.sagemaker
    name = serving.deploy(TELLS, files={"weights": "0.5"}, Environment={"MARK": mark})
    given = {"ContentType": "text/csv", "Accept": "text/plain", "CustomAttributes": "to-server"}
    reply = serving.runtime.invoke_endpoint(EndpointName=name, Body=b"1,2", **given)
    seen = json.load(reply["Body"])
    assert (seen["weights"], seen["mark"], seen["body"]) == ("0.5", mark, "1,2")
    assert set(given.values()) <= set(seen["headers"].values())
    assert "Authorization" not in seen["headers"]
    assert (reply["CustomAttributes"], reply["InvokedProductionVariant"]) == ("from-server", "AllTraffic")
    assert "x-other" not in reply["ResponseMetadata"]["HTTPHeaders"]

    def logged():
        streams = {"logGroupName": f"/aws/sagemaker/Endpoints/{name}", "logStreamNamePrefix": "AllTraffic/"}
        with suppress(ClientError):
            return [event["message"] for event in cloud.client("logs").filter_log_events(**streams)["events"]]

    assert cloud.wait_until(logged) == ["listening"]
    [listed] = sagemaker.list_endpoints(NameContains=name, MaxResults=100)["Endpoints"]
    assert listed["EndpointStatus"] == "InService"
    assert cloud.processes_marked(mark)

    sagemaker.delete_endpoint(EndpointName=name)
    assert error_of(serving.invoke, name)["Error"]["Code"] == "ValidationError"
    cloud.wait_until(lambda: not sagemaker.list_endpoints(NameContains=name, MaxResults=100)["Endpoints"])
    assert cloud.processes_marked(mark) == []
    assert error_of(serving.describe, "Endpoint", name)["Error"] == {
        "Code": "ValidationException",
        "Message": f'Could not find endpoint "{name}".',
    }


def test_errors_and_limits_of_an_invocation_are_sagemakers(cloud, serving):
    name, limit = serving.deploy(OBEYS), 6 << 20
    error = error_of(serving.invoke, name, b"415")
    assert (error["Error"]["Code"], error["ResponseMetadata"]["HTTPStatusCode"]) == ("ModelError", 424)
    assert (error["OriginalStatusCode"], error["OriginalMessage"]) == (415, "as asked")
    assert f"log-group:/aws/sagemaker/Endpoints/{name}" in error["LogStreamArn"]
    assert "server error (500)" in error_of(serving.invoke, name, b"500")["Error"]["Message"]

    assert serving.invoke(name, b"x" * limit) == str(limit).encode()
    assert error_of(serving.invoke, name, b"x" * (limit + 1))["Error"]["Code"] == "ValidationError"
    assert len(serving.invoke(name, f"size {limit}")) == limit
    assert error_of(serving.invoke, name, f"size {limit + 1}")["Error"]["Code"] == "ModelError"
    assert error_of(serving.invoke, name, TargetVariant="Other")["Error"]["Code"] == "ValidationError"
    streamed = serving.runtime.invoke_endpoint_with_response_stream
    assert error_of(streamed, EndpointName=name, Body=b"")["Error"]["Code"] == "LocalBackendError"
    forged = cloud.client(
        "sagemaker-runtime",
        aws_access_key_id=cloud.variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key="guess",
    )
    assert (
        error_of(forged.invoke_endpoint, EndpointName=name, Body=b"")["Error"]["Code"]
        == "InvalidSignatureException"
    )


def test_a_server_that_exits_fails_its_invocation_and_is_replaced(cloud, serving):
    name = serving.deploy(OBEYS)
    assert error_of(serving.invoke, name, b"exit")["OriginalStatusCode"] == 0

    def answers():
        try:
            return serving.invoke(name, b"four")
        except ClientError:
            return None

    assert cloud.wait_until(answers) == b"4"


@pytest.mark.parametrize(
    ("handlers", "container", "says"),
    [
        ("raise KeyError('weights')", {}, "did not pass the ping health check. .* KeyError: 'weights'"),
        ("sys.exit()", {}, "did not pass the ping health check. .* exited with the code 0"),
        ("", {"ModelDataUrl": None}, "did not pass the ping health check. .*server.py"),
        ("", {"ModelDataUrl": "s3://bucket/not-a-tar"}, "ClientError: Failed to extract model data archive"),
    ],
)
def test_an_endpoint_whose_server_cannot_start_fails_at_once(serving, handlers, container, says):
    serving.put("not-a-tar", b"text")
    name = serving.start_endpoint(serving.config(serving.model(handlers, **container)))
    endpoint = serving.wait("Endpoint", name)
    assert endpoint["EndpointStatus"] == "Failed"
    assert re.search(says, endpoint["FailureReason"])
    serving.sagemaker.delete_endpoint(EndpointName=name)
    assert error_of(serving.describe, "Endpoint", name)["Error"]["Code"] == "ValidationException"


@pytest.mark.parametrize("handlers", ["def ping(): return 503", "address = '127.0.0.1'"])
def test_an_endpoint_is_not_in_service_until_a_ping_from_outside_passes(start_cloud, handlers):
    cloud = start_cloud()
    serving = Serving(cloud.client)
    name = serving.start_endpoint(serving.config(serving.model(handlers)))
    cloud.wait_until(
        lambda: any("listening" in log.read_text() for log in cloud.backend.folder.rglob("i-*.log"))
    )
    serving.deploy()  # This takes long enough for several pings.
    assert serving.describe("Endpoint", name)["EndpointStatus"] == "Creating"
    assert error_of(serving.invoke, name)["Error"]["Code"] == "ValidationError"
    assert (
        "in-progress endpoint"
        in error_of(serving.sagemaker.delete_endpoint, EndpointName=name)["Error"]["Message"]
    )


def test_an_update_changes_the_model_without_a_gap_and_a_failed_one_changes_nothing(serving):
    name, answers, done = serving.deploy("def answer(*_): return b'old'"), [], threading.Event()

    def keep_invoking():
        while not done.wait(0.01):
            answers.append(serving.invoke(name))
        answers.append(serving.invoke(name))

    def update(handlers):
        config = serving.config(serving.model(handlers))
        serving.sagemaker.update_endpoint(EndpointName=name, EndpointConfigName=config)
        return config, serving.wait("Endpoint", name)

    caller = threading.Thread(target=keep_invoking)
    caller.start()
    _, rolled_back = update("raise KeyError('weights')")
    config, updated = update("def answer(*_): return b'new'")
    done.set()
    caller.join()
    assert (rolled_back["EndpointStatus"], "KeyError" in rolled_back["FailureReason"]) == ("InService", True)
    assert (updated["EndpointConfigName"], "FailureReason" in updated) == (config, False)
    assert answers == sorted(answers, reverse=True)
    assert (answers[0], answers[-1]) == (b"old", b"new")


def test_variants_get_their_share_and_idle_endpoints_hold_no_core(cloud, serving):
    models = [serving.model(f"def answer(*_): return b'{word}'") for word in ("first", "second")]
    unweighted = {"VariantName": "Second", "ModelName": models[1], "InitialVariantWeight": 0}
    name = serving.start_endpoint(serving.config(models[0], InitialInstanceCount=2, more=[unweighted]))
    variants = serving.wait("Endpoint", name)["ProductionVariants"]
    assert [(variant["CurrentInstanceCount"], variant["CurrentWeight"]) for variant in variants] == [
        (2, 1),
        (1, 0),
    ]
    assert {serving.invoke(name) for _ in range(10)} == {b"first"}
    assert serving.invoke(name, TargetVariant="Second") == b"second"
    assert cloud.run(hosts=2)["TrainingJobStatus"] == "Completed"


def test_an_uncompressed_model_serves_without_instances(serving):
    name = new_name()
    serving.put(f"{name}/server.py", server_code())
    source = {"S3Uri": f"s3://bucket/{name}/", "S3DataType": "S3Prefix", "CompressionType": "None"}
    model = serving.model(ModelDataUrl=None, ModelDataSource={"S3DataSource": source})
    variant = {
        "VariantName": "A",
        "ModelName": model,
        "ServerlessConfig": {"MemorySizeInMB": 1024, "MaxConcurrency": 1},
    }
    serving.sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
    serving.wait("Endpoint", serving.start_endpoint(name, name))
    assert serving.invoke(name, b"a") == b"A"


def test_models_and_configurations_are_checked_described_and_deleted(serving):
    sagemaker, model = serving.sagemaker, serving.model()
    config = serving.config(model)
    described = sagemaker.describe_model(ModelName=model)
    assert (described["PrimaryContainer"]["Mode"], described["ExecutionRoleArn"]) == ("SingleModel", ROLE)
    assert "VpcConfig" not in described
    for call, says in [
        (lambda: serving.model(name=model), "Cannot create already existing model"),
        (lambda: serving.config(model, name=config), "Cannot create already existing endpoint configuration"),
        (lambda: serving.model(ModelDataUrl="s3://bucket/absent"), "Could not find model data"),
        (lambda: serving.config("absent"), "Could not find model"),
        (lambda: serving.start_endpoint("absent"), "Could not find endpoint configuration"),
    ]:
        error = error_of(call)["Error"]
        assert (error["Code"], says in error["Message"]) == ("ValidationException", True), error
    sagemaker.delete_model(ModelName=model)
    sagemaker.delete_endpoint_config(EndpointConfigName=config)
    assert sagemaker.list_models(NameContains=model)["Models"] == []
    assert sagemaker.list_endpoint_configs(NameContains=config)["EndpointConfigs"] == []


def test_what_the_backend_cannot_serve_is_its_own_error(serving, process_cloud, start_cloud):
    several = serving.config(serving.model(Mode="MultiModel"))
    assert error_of(serving.start_endpoint, several)["Error"]["Code"] == "LocalBackendError"
    for cloud, says in [(process_cloud, "Plain processes"), (start_cloud(serve_commands={}), "serve = [")]:
        other = Serving(cloud.client)
        reason = other.wait("Endpoint", other.start_endpoint(other.config(other.model())))["FailureReason"]
        assert (reason.startswith("LocalBackendError: "), says in reason) == (True, True), reason


def test_an_endpoint_can_lack_capacity(start_cloud):
    serving = Serving(start_cloud(faults=faults.read(["no-capacity"], None)).client)
    endpoint = serving.wait("Endpoint", serving.start_endpoint(serving.config(serving.model())))
    assert "InsufficientInstanceCapacity" in endpoint["FailureReason"]
