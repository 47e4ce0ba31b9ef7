"""Batch transform: splitting, batching, assembly, and what becomes of a file that fails."""

import gzip
import json

import pytest
from botocore.exceptions import ClientError

BY_LINE = {"given": {"SplitType": "Line"}, "output": {"AssembleWith": "Line"}}
COUNTS = "def answer(body, headers): return str(len(body.splitlines())).encode()"


def test_each_file_gets_its_results_in_order_whichever_answer_comes_first(serving):
    slow_start = "def answer(body, headers): time.sleep(0.3 * (body == b'a\\n')); return body.strip().upper()"
    files = {"one.csv": b"a\nb\nc\nd", "deep/two.csv": b"e\n", "empty.csv": b""}
    job, outputs = serving.transform(
        slow_start, files, **BY_LINE, BatchStrategy="SingleRecord", MaxConcurrentTransforms=3, hosts=2
    )
    assert job["TransformJobStatus"] == "Completed"
    assert outputs == {"one.csv.out": b"A\nB\nC\nD\n", "deep/two.csv.out": b"E\n", "empty.csv.out": b""}
    assert job["CreationTime"] <= job["TransformStartTime"] <= job["TransformEndTime"]
    assert job["DataProcessing"]["JoinSource"] == "None"


def test_a_batch_fills_the_payload_and_never_spans_files(serving):
    line = b"x" * (300 << 10) + b"\n"
    _, outputs = serving.transform(COUNTS, {"a": line * 7, "b": line}, **BY_LINE, MaxPayloadInMB=1)
    assert outputs == {"a.out": b"3\n3\n1\n", "b.out": b"1\n"}


@pytest.mark.parametrize(("asked", "result"), [({}, b"111"), ({"BatchStrategy": "MultiRecord"}, b"3")])
def test_the_request_comes_before_the_servers_execution_parameters(serving, asked, result):
    offers = COUNTS + """\ndef parameters(): return 200, b'{"BatchStrategy": "SINGLE_RECORD"}'"""
    given = {"SplitType": "Line", "CompressionType": "Gzip"}
    assert serving.transform(offers, {"a": gzip.compress(b"1\n2\n3\n")}, given=given, **asked)[1] == {
        "a.out": result
    }


def test_the_server_is_told_only_what_was_requested_and_a_payload_of_0_is_sent_in_chunks(serving):
    tells = """
        def answer(body, headers):
            variables = {name: value for name, value in os.environ.items() if name.startswith("SAGEMAKER_")}
            del variables["SAGEMAKER_SUPPRESS_V2_WARNING"]  # Every local host has this one.
            return json.dumps([variables, len(body), headers["Content-Type"], headers["Accept"]]).encode()
    """
    asked = {"MaxPayloadInMB": 0, "BatchStrategy": "SingleRecord", "Environment": {"SAGEMAKER_OWN": "1"}}
    _, outputs = serving.transform(
        tells,
        {"a": b"x" * (7 << 20)},
        given={"ContentType": "text/csv"},
        output={"Accept": "text/plain"},
        **asked,
    )
    variables = {"BATCH": "true", "MAX_PAYLOAD_IN_MB": "0", "BATCH_STRATEGY": "SINGLE_RECORD", "OWN": "1"}
    expected = {f"SAGEMAKER_{name}": value for name, value in variables.items()}
    assert json.loads(outputs["a.out"]) == [expected, 7 << 20, "text/csv", "text/plain"]


def test_a_file_that_fails_has_no_output_and_the_others_go_on(cloud, serving):
    fails = """
        tries = []
        def answer(body, headers):
            tries.append(body)
            is_broken = body == b"always\\n" or (body == b"thrice\\n" and tries.count(body) <= 3)
            return (500, b"out of order") if is_broken else str(tries.count(body)).encode()
    """
    files = {"a": b"fine\nalways\n", "b": b"x" * (1 << 20) + b"\n", "c": b"thrice\n"}
    job, outputs = serving.transform(fails, files, **BY_LINE, BatchStrategy="SingleRecord", MaxPayloadInMB=1)
    assert (job["TransformJobStatus"], outputs) == ("Failed", {"c.out": b"4\n"})
    assert job["FailureReason"].startswith("AlgorithmError: See job logs for more information. 2 of 3 files")
    log = "\n".join(cloud.log(job["TransformJobName"], "TransformJobs"))
    assert ("out of order" in log, "Too much data for max payload size" in log) == (True, True)


def test_a_server_that_cannot_start_fails_the_job(serving):
    job, outputs = serving.transform("raise KeyError('weights')", {"a": b"1"})
    assert (job["TransformJobStatus"], outputs) == ("Failed", {})
    assert (job["FailureReason"][:15], "KeyError: 'weights'" in job["FailureReason"]) == (
        "AlgorithmError:",
        True,
    )


def test_a_job_can_be_stopped_in_the_middle_of_an_invocation(cloud, serving):
    name = serving.start_transform(
        serving.model("def answer(*_): print('working'); time.sleep(600)"), {"a": b"1"}
    )
    cloud.wait_until(lambda: "working" in cloud.log(name, "TransformJobs"))
    serving.sagemaker.stop_transform_job(TransformJobName=name)
    assert serving.wait("TransformJob", name)["TransformJobStatus"] == "Stopped"
    assert serving.objects(f"{name}/out/") == {}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"MaxPayloadInMB": 51, "MaxConcurrentTransforms": 2}, "ValidationException"),
        ({"DataProcessing": {"JoinSource": "Input"}}, "LocalBackendError"),
        ({"hosts": 33}, "LocalBackendError"),
    ],
)
def test_a_request_past_a_limit_is_refused(serving, fields, code):
    with pytest.raises(ClientError, match=code):
        serving.start_transform(serving.model(), {"a": b"1"}, **fields)


@pytest.mark.parametrize("noun", ["TransformJob", "ProcessingJob"])
def test_an_unknown_job_is_not_found(serving, noun):
    with pytest.raises(ClientError, match="ResourceNotFound"):
        serving.describe(noun, "absent")
