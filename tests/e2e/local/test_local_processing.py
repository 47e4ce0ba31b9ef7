"""Processing jobs: their inputs, outputs, configuration files, logs and exit message."""

import json

import pytest
from botocore.exceptions import ClientError

from serving import Serving, new_name, s3_input


def outputs(prefix, mode="EndOfJob"):
    output = {"S3Uri": f"s3://bucket/{prefix}", "LocalPath": "/opt/ml/processing/out", "S3UploadMode": mode}
    return {"ProcessingOutputConfig": {"Outputs": [{"OutputName": "out", "S3Output": output}]}}


def test_hosts_get_their_shares_and_configuration_and_their_outputs_are_merged(cloud, serving):
    code = """
        ml = pathlib.Path("/opt/ml")
        resources = json.loads((ml / "config/resourceconfig.json").read_text())
        job = json.loads((ml / "config/processingjobconfig.json").read_text())
        seen = [resources["hosts"], job["ProcessingJobName"], sorted(os.listdir(ml / "processing/in"))]
        seen += [sys.argv[1:], os.environ["MARK"]]
        (ml / "processing/out" / resources["current_host"]).write_text(json.dumps(seen))
        (ml / "processing/out/link").symlink_to("/etc/hosts")
        (ml / "output/message").write_text("done " + "x" * 2000)
        print("processed")
    """
    prefix = new_name()
    for name in "abc":
        serving.put(f"{prefix}/in/{name}", name)
    sharded = s3_input(f"s3://bucket/{prefix}/in", "in", S3DataDistributionType="ShardedByS3Key")
    name = serving.start_processing(
        code,
        hosts=2,
        inputs=[{"InputName": "in", "S3Input": sharded}],
        program={"ContainerArguments": ["a b"]},
        Environment={"MARK": "1"},
        **outputs(f"{prefix}/out"),
    )
    job = serving.wait("ProcessingJob", name)
    assert (job["ProcessingJobStatus"], job["ExitMessage"]) == ("Completed", "done " + "x" * 1019)
    seen = {host: json.loads(text) for host, text in serving.objects(f"{prefix}/out/").items()}
    hosts = ["algo-1", "algo-2"]
    assert seen == {
        "algo-1": [hosts, name, ["a", "c"], ["a b"], "1"],
        "algo-2": [hosts, name, ["b"], ["a b"], "1"],
    }
    assert cloud.log(name, "ProcessingJobs") == ["processed"] * 2
    assert job["ProcessingInputs"][0]["S3Input"]["S3InputMode"] == "File"


def test_a_continuous_output_arrives_while_the_job_runs_until_it_is_stopped(cloud, serving):
    prefix = new_name()
    code = "pathlib.Path('/opt/ml/processing/out/early').write_text('1'); time.sleep(600)"
    name = serving.start_processing(code, **outputs(prefix, "Continuous"))
    cloud.wait_until(lambda: serving.objects(f"{prefix}/") == {"early": b"1"})
    serving.sagemaker.stop_processing_job(ProcessingJobName=name)
    assert serving.wait("ProcessingJob", name)["ProcessingJobStatus"] == "Stopped"


def test_a_job_is_stopped_at_its_max_runtime(serving):
    name = serving.start_processing("time.sleep(600)", StoppingCondition={"MaxRuntimeInSeconds": 1})
    assert serving.wait("ProcessingJob", name)["ProcessingJobStatus"] == "Stopped"


def test_a_script_that_fails_gives_its_error_and_its_message(serving):
    code = "pathlib.Path('/opt/ml/output/message').write_text('no rows'); raise KeyError('rows')"
    job = serving.wait("ProcessingJob", serving.start_processing(code))
    assert (job["ProcessingJobStatus"], job["ExitMessage"]) == ("Failed", "no rows")
    assert job["FailureReason"].startswith("AlgorithmError: ")
    assert job["FailureReason"].endswith("KeyError: 'rows', exit code: 1")


def test_plain_processes_run_a_script_that_is_given_its_paths(process_cloud):
    serving, prefix = Serving(process_cloud.client), new_name()
    arguments = {"ContainerArguments": ["/opt/ml/processing/out/file"]}
    name = serving.start_processing("open(sys.argv[1], 'w').write('1')", program=arguments, **outputs(prefix))
    assert serving.wait("ProcessingJob", name)["ProcessingJobStatus"] == "Completed"
    assert serving.objects(f"{prefix}/") == {"file": b"1"}


@pytest.mark.parametrize("command", [["smspark-submit"], ["python3", "/opt/program/run.py"]])
def test_a_program_that_only_the_image_has_is_the_backends_error(serving, command):
    name = serving.start_processing("", program={"ContainerEntrypoint": command})
    assert serving.wait("ProcessingJob", name)["FailureReason"].startswith("LocalBackendError: ")


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (s3_input("s3://bucket/", "../input"), "ValidationException.*must begin with /opt/ml/processing/"),
        (s3_input("s3://bucket/absent", "in"), "ValidationException.*No S3 objects found"),
        (s3_input("s3://of-aws/data", "in"), r"LocalBackendError.*\[local.s3\]"),
        (s3_input("s3://bucket/", "in", S3InputMode="Pipe"), "LocalBackendError.*Pipe mode"),
    ],
)
def test_an_input_that_cannot_be_served_is_refused(serving, source, says):
    with pytest.raises(ClientError, match=says):
        serving.start_processing("", inputs=[{"InputName": "in", "S3Input": source}])
