"""Tests the inputs that a training job gets, and the outputs that it produces."""

import json
from pathlib import Path

import pytest

from pytest_relgate._protocol.runtime import RAN_HEADER
from relgate.backends.local.hosts import usage

LIST_CHANNELS = """
    data = pathlib.Path("/opt/ml/input/data")
    files = sorted(str(path.relative_to(data)) for path in data.rglob("*") if path.is_file())
"""


def test_a_job_runs_its_script_and_leaves_a_record(cloud, light_runtime):
    metrics = [{"Name": "loss", "Regex": r"loss (\S+)"}, {"Name": "absent", "Regex": "never (.*)"}]
    job = cloud.run(
        """
        for loss in (0.5, 0.25, "high"):
            print("loss", loss)
        pathlib.Path("/opt/ml/output/data/notes").write_text("kept")
        report(arguments=sys.argv[1:], python=sys.version.split()[0], colour=os.environ["COLOUR"])
        """,
        settings={"epochs": 3},
        Environment={"COLOUR": "red"},
        AlgorithmSpecification={
            "TrainingImage": "image",
            "TrainingInputMode": "File",
            "MetricDefinitions": metrics,
        },
    )
    seen = {"arguments": ["--epochs", "3"], "python": light_runtime.version, "colour": "red"}
    assert cloud.reports(job) == {"algo-1": seen}
    assert cloud.archive(job, "output") == {"notes": b"kept"}
    assert [(metric["MetricName"], metric["Value"]) for metric in job["FinalMetricDataList"]] == [
        ("loss", 0.25)
    ]
    statuses = [step["Status"] for step in job["SecondaryStatusTransitions"] if step["Status"] != "Pending"]
    assert statuses == ["Starting", "Downloading", "Training", "Uploading", "Completed"]
    assert job["BillableTimeInSeconds"] >= 1
    assert "loss 0.25" in cloud.log(job["TrainingJobName"])
    ran = json.loads(job["ResponseMetadata"]["HTTPHeaders"][RAN_HEADER])
    folder = Path(ran.pop("folder"))
    used = ran.pop("usage")
    assert (sorted(used), min(used.values()) > 0) == (["cpu_seconds", "job_seconds", "peak_memory_mb"], True)
    assert ran == {**light_runtime.evidence(), "hosts": "namespaces", "cpu": usage.cpu_model()}
    assert sorted(path.name for path in folder.iterdir()) == ["algo-1.log", "request.json"]


def test_hosts_get_their_group_and_their_share_of_each_channel(cloud):
    for key in ("a", "b", "deep/c"):
        cloud.put(f"data/{key}")
    manifest = cloud.put("manifest", json.dumps([{"prefix": "s3://bucket/data/"}, "deep/c"]))
    groups = [
        {"InstanceGroupName": "train", "InstanceType": "ml.c5.xlarge", "InstanceCount": 2},
        {"InstanceGroupName": "feed", "InstanceType": "ml.m5.large", "InstanceCount": 1},
    ]
    job = cloud.run(
        LIST_CHANNELS + '    report(files=files, group=os.environ["SM_CURRENT_INSTANCE_GROUP"])',
        ResourceConfig={"InstanceGroups": groups, "VolumeSizeInGB": 1},
        InputDataConfig=[
            cloud.channel("one", "s3://bucket/data/a"),
            cloud.channel(
                "shard",
                "s3://bucket/data",
                S3DataDistributionType="ShardedByS3Key",
                InstanceGroupNames=["train"],
            ),
            cloud.channel("listed", manifest, S3DataType="ManifestFile", InstanceGroupNames=["feed"]),
        ],
    )
    assert cloud.reports(job) == {
        "algo-1": {"group": "train", "files": ["one/a", "shard/a", "shard/deep/c"]},
        "algo-2": {"group": "train", "files": ["one/a", "shard/b"]},
        "algo-3": {"group": "feed", "files": ["listed/deep/c", "one/a"]},
    }


def test_a_failed_host_fails_the_job_with_the_end_of_its_error(cloud):
    job = cloud.run(
        """
        if host == "algo-1":
            time.sleep(600)
        raise ValueError("x" * 3000 + " the cause")
        """,
        hosts=2,
    )
    reason = job["FailureReason"]
    assert (job["TrainingJobStatus"], len(reason)) == ("Failed", 1024)
    assert reason.startswith("AlgorithmError: ")
    assert reason.endswith("the cause, exit code: 1")


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [
        ("ValueError('the cause')", "AlgorithmError", "ValueError: the cause"),
        ("OSError('Temporary failure in name resolution')", "LocalBackendError", "needs the network"),
    ],
)
def test_a_host_that_has_only_lost_its_peer_is_not_the_cause(cloud, error, code, words):
    job = cloud.run(
        f"""
        import atexit, socket
        if host == "algo-2":
            with socket.create_server(("", 7330)) as server:
                peer, _ = server.accept()
            atexit.register(lambda: (time.sleep(1), peer.close(), time.sleep(600)))
            raise {error}
        while (peer := socket.socket()).connect_ex(("algo-2", 7330)):
            time.sleep(0.1)
        peer.recv(1)
        raise RuntimeError("Connection closed by peer")
        """,
        hosts=2,
    )
    assert (job["FailureReason"].partition(":")[0], words in job["FailureReason"]) == (code, True), job


def test_an_error_that_a_healthy_host_has_handled_does_not_explain_a_reset_socket(cloud):
    job = cloud.run(
        """
        import traceback
        if host == "algo-2":
            try:
                raise OSError("Temporary failure in name resolution")
            except OSError:
                traceback.print_exc()
            time.sleep(600)
        time.sleep(3)
        raise ConnectionResetError(104, "Connection reset by peer")
        """,
        hosts=2,
    )
    assert job["FailureReason"].startswith("AlgorithmError")
    assert "ConnectionResetError" in job["FailureReason"]


def test_checkpoints_and_tensors_reach_s3_while_the_job_runs(cloud):
    cloud.put("checkpoints/old", "step 1")
    name = cloud.start(
        """
        hook = json.load(open("/opt/ml/input/config/debughookconfig.json"))
        pathlib.Path(hook["LocalPath"], hook["HookParameters"]["name"]).touch()
        os.rename("/opt/ml/checkpoints/old", "/opt/ml/checkpoints/new")
        time.sleep(600)
        """,
        CheckpointConfig={"S3Uri": "s3://bucket/checkpoints"},
        DebugHookConfig={"S3OutputPath": "s3://bucket/debug", "HookParameters": {"name": "tensor"}},
    )
    cloud.wait_until(lambda: cloud.keys("checkpoints/") == ["new"] and cloud.keys(f"debug/{name}/"))
    assert cloud.keys(f"debug/{name}/") == ["debug-output/tensor"]
    assert cloud.describe(name)["SecondaryStatus"] == "Training"
    cloud.sagemaker.stop_training_job(TrainingJobName=name)
    assert cloud.wait(name)["TrainingJobStatus"] == "Stopped"


def test_stop_gives_sigterm_and_then_sigkill(any_cloud):
    name = any_cloud.start(
        """
        signal.signal(signal.SIGTERM, lambda *_: print("saving") or report(saved=True))
        print("ready")
        time.sleep(600)
        """
    )
    any_cloud.wait_until(lambda: "ready" in any_cloud.log(name))
    any_cloud.sagemaker.stop_training_job(TrainingJobName=name)
    job = any_cloud.wait(name)
    assert (job["TrainingJobStatus"], job["SecondaryStatus"]) == ("Stopped", "Stopped")
    assert "saving" in any_cloud.log(name)
    assert list(any_cloud.archive(job)) == ["algo-1.json"]
    assert any_cloud.processes_marked(f"TRAINING_JOB_NAME={name}") == []
    with pytest.raises(any_cloud.sagemaker.exceptions.ClientError, match="is in status Stopped"):
        any_cloud.sagemaker.stop_training_job(TrainingJobName=name)


def test_jobs_wait_their_turn_for_cores_and_max_runtime_starts_with_training(cloud):
    first = cloud.start("time.sleep(600)")
    cloud.wait_until(lambda: cloud.describe(first)["SecondaryStatus"] == "Training")
    waiting = []
    for hosts in (3, 1):
        waiting.append(
            cloud.start("time.sleep(600)", hosts=hosts, StoppingCondition={"MaxRuntimeInSeconds": 1})
        )
        cloud.wait_until(
            lambda: "cores" in cloud.describe(waiting[-1])["SecondaryStatusTransitions"][-1]["StatusMessage"]
        )
    assert {cloud.describe(name)["SecondaryStatus"] for name in waiting} == {"Pending"}
    cloud.sagemaker.stop_training_job(TrainingJobName=first)
    large, small = (cloud.wait(name) for name in waiting)
    assert large["TrainingEndTime"] <= small["TrainingStartTime"]
    for job in (large, small):
        assert (job["TrainingJobStatus"], job["SecondaryStatus"]) == ("Stopped", "MaxRuntimeExceeded")
        assert "Training" in [step["Status"] for step in job["SecondaryStatusTransitions"]]


def test_a_runtime_that_cannot_be_installed_is_a_backend_error(cloud, connect):
    job = connect(cloud.backend.environment("broken")).run()
    assert job["FailureReason"].startswith("LocalBackendError: The runtime of broken")
    assert job["FailureReason"].endswith("Install gcc.")


def test_an_s3_key_cannot_leave_the_jobs_folder(cloud, tmp_path):
    cloud.put("sly/" + "../" * 12 + str(tmp_path / "escaped")[1:])
    job = cloud.run(InputDataConfig=[cloud.channel("data", "s3://bucket/sly/")])
    assert job["FailureReason"].startswith("ClientError: Data download failed")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("start", ["/", "../" * 12])
def test_a_source_archive_cannot_leave_the_jobs_folder(process_cloud, tmp_path, start):
    job = process_cloud.run(files={start + str(tmp_path / "escaped")[1:]: ""})
    assert job["FailureReason"].startswith("ClientError: The source archive")
    assert not (tmp_path / "escaped").exists()


def test_an_isolated_job_gets_its_code_from_a_channel_and_cannot_reach_s3(cloud):
    request = cloud.request(
        """
        port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
        report(error=os.strerror(socket.socket().connect_ex(("127.0.0.1", port))))
        """,
        EnableNetworkIsolation=True,
    )
    name, settings = request["TrainingJobName"], request["HyperParameters"]
    code = cloud.channel("code", json.loads(settings["sagemaker_submit_directory"]))
    settings["sagemaker_submit_directory"] = json.dumps(f"/opt/ml/input/data/code/{name}.tar.gz")
    cloud.sagemaker.create_training_job(**request, InputDataConfig=[code])
    assert cloud.reports(cloud.wait(name)) == {"algo-1": {"error": "Connection refused"}}


def test_an_output_bucket_that_the_local_s3_lacks_is_not_blamed_on_the_job(cloud):
    job = cloud.run("report()", OutputDataConfig={"S3OutputPath": "s3://no-such-bucket/"})
    assert job["FailureReason"].startswith(
        'LocalBackendError: The local S3 lacks the bucket "no-such-bucket"'
    )
