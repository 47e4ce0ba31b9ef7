"""Tests the local backend's features with jobs that run in containers."""

import fcntl
import json
import os
import signal
import tempfile
import uuid
from pathlib import Path

import pytest

from pytest_relgate._protocol.runtime import RAN_HEADER
from relgate.backends.local import images
from serving import Serving, server_code

TWO_HOST_SCRIPT = """
    import boto3, errno
    routes = [line.split()[2] for line in open("/proc/net/route")][1:]
    gateways = [socket.inet_ntoa(bytes.fromhex(route)[::-1]) for route in routes if int(route, 16)]
    config = json.load(open("/opt/ml/input/config/resourceconfig.json"))
    if host == "algo-1":
        received = socket.create_server(("", 7777)).accept()[0].recv(99).decode()
    else:
        while (peer := socket.socket()).connect_ex(("algo-1", 7777)):
            time.sleep(0.05)
        received = peer.sendall(socket.gethostname().encode())
    pathlib.Path("/opt/ml/output/tensors", host).write_text("tensor")
    pathlib.Path("/tmp/saved", host).write_text(pathlib.Path("/tmp/saved/old").read_text())
    print("loss=0.25")
    report(
        received=received,
        group=config["current_group_name"],
        data=sorted(os.listdir("/opt/ml/input/data/train")),
        s3=boto3.client("s3").get_object(Bucket="bucket", Key="data/a")["Body"].read().decode(),
        variables=[os.environ.get(name) for name in ("BUILT", "ASKED", "USERS_SECRET")],
        reachable=[ip for ip in gateways if socket.socket().connect_ex((ip, 9)) != errno.EHOSTUNREACH],
    )
"""
WAIT = """
trap 'echo bye > /opt/ml/model/last; exit' TERM
umask 077
mkdir /opt/ml/model/private
echo saved > /opt/ml/checkpoints/private
sleep 600 & wait
"""
CHECKPOINTS = {"CheckpointConfig": {"S3Uri": "s3://bucket/checkpoints"}}


@pytest.fixture
def scratch(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


def start_waiting(cloud, **options):
    name = cloud.start(**CHECKPOINTS, **options)
    cloud.wait_until(lambda: cloud.keys("checkpoints/") or cloud.describe(name).get("FailureReason"))
    assert cloud.describe(name).get("FailureReason") is None
    return name


def test_two_groups_train_together(serve, light_image, scratch, leftovers, monkeypatch):
    monkeypatch.setenv("USERS_SECRET", "secret")
    cloud = serve(light_image)
    for key in ("data/a", "data/b", "checkpoints/old"):
        cloud.put(key, b"kept")
    groups = [
        {"InstanceGroupName": name, "InstanceType": "ml.c5.xlarge", "InstanceCount": 1} for name in "xy"
    ]
    job = cloud.run(
        TWO_HOST_SCRIPT,
        algorithm={"MetricDefinitions": [{"Name": "loss", "Regex": r"^loss=(\S+)"}]},
        ResourceConfig={"InstanceGroups": groups, "VolumeSizeInGB": 1},
        InputDataConfig=[cloud.channel("train", "s3://bucket/data", S3DataDistributionType="ShardedByS3Key")],
        CheckpointConfig={"S3Uri": "s3://bucket/checkpoints", "LocalPath": "/tmp/saved"},
        DebugHookConfig={"S3OutputPath": "s3://bucket/debug"},
        Environment={"ASKED": "yes"},
    )
    first, second = cloud.reports(job).values()
    assert (first["received"], first["group"], first["data"]) == ("algo-2", "x", ["a"])
    assert (second["s3"], second["group"], second["data"]) == ("kept", "y", ["b"])
    assert first["variables"] == ["light", "yes", None]
    assert first["reachable"] == []  # An engine may name a gateway, but nothing has that address.
    assert cloud.keys("checkpoints/") == ["algo-1", "algo-2", "old"]
    assert cloud.keys(f"debug/{job['TrainingJobName']}/debug-output/") == ["algo-1", "algo-2"]
    assert job["FinalMetricDataList"][0]["Value"] == 0.25
    ran = json.loads(job["ResponseMetadata"]["HTTPHeaders"][RAN_HEADER])
    assert (ran["image"], ran["hosts"], "lock" in ran) == (cloud.digest, "docker", False)
    assert leftovers(scratch) == []

    isolated = cloud.run(
        algorithm={
            "ContainerEntrypoint": ["python", "-c"],
            "ContainerArguments": [f"import socket; socket.create_connection({address(cloud)})"],
        },
        EnableNetworkIsolation=True,
    )
    assert "ConnectionRefusedError" in isolated["FailureReason"]
    missing_package = cloud.run(files={"requirements.txt": "absent-package"})
    assert missing_package["FailureReason"].startswith(
        "LocalBackendError: The job's requirements need absent-package"
    )
    assert "Add the package to the image" in missing_package["FailureReason"]


def address(cloud):
    return "127.0.0.1", int(cloud.backend.endpoint.rpartition(":")[2])


def test_the_image_keeps_its_entrypoint_user_folder_and_code(serve, shell_image):
    name = shell_image(
        'echo "$@" $(id -u) $(id -g) $HOME $PWD $(ls) > /dev/stdout; umask 077; echo 1 > /opt/ml/model/own',
        "COPY train /opt/ml/code/baked",
        "RUN echo trainer:x:1234:55::/home/trainer:/bin/sh > /etc/passwd",
        "USER trainer",
        "WORKDIR /opt/ml/code",
        'ENTRYPOINT ["/bin/train", "first"]',
        'CMD ["ignored"]',
    )
    cloud = serve(name)
    job = cloud.run()
    assert cloud.log(job["TrainingJobName"]) == ["first train 1234 55 /home/trainer /opt/ml/code baked"]
    assert cloud.archive(job) == {"own": b"1\n"}


def test_a_moved_tag_changes_nothing_whatever_region_it_names(serve, shell_image):
    name = shell_image(
        "echo first", name=f"123456789012.dkr.ecr.eu-west-1.amazonaws.com/{uuid.uuid4().hex}:1"
    )
    cloud = serve(name)
    shell_image("echo second", name=name)
    assert cloud.log(cloud.run()["TrainingJobName"]) == ["first"]


def test_a_broken_image_is_the_products_failure(serve, shell_image, scratch, leftovers):
    script = "[ $HOSTNAME = algo-2 ] || sleep 600; echo no luck > /opt/ml/output/failure; exit 3"
    cloud = serve(shell_image(script))
    assert cloud.run(hosts=2)["FailureReason"] == "AlgorithmError: no luck, exit code: 3"
    reason = cloud.run(algorithm={"ContainerEntrypoint": ["absent"]})["FailureReason"]
    assert reason.startswith("AlgorithmError: The image cannot start ['absent']")
    assert leftovers(scratch) == []


def test_a_stopped_job_gets_sigterm_and_can_save_its_model(serve, shell_image, scratch, leftovers):
    cloud = serve(shell_image(WAIT.replace("& wait", "& wait; sleep 600 & wait")))
    name = start_waiting(cloud)
    cloud.sagemaker.stop_training_job(TrainingJobName=name)
    job = cloud.wait(name)
    assert (job["SecondaryStatus"], cloud.archive(job)) == ("Stopped", {"last": b"bye\n"})
    job = cloud.run(StoppingCondition={"MaxRuntimeInSeconds": 1}, **CHECKPOINTS)
    assert job["SecondaryStatus"] == "MaxRuntimeExceeded"
    assert leftovers(scratch) == []


def test_a_container_that_is_killed_is_not_the_products_failure(
    engine, serve, shell_image, scratch, leftovers
):
    cloud = serve(shell_image(WAIT))
    name = start_waiting(cloud)
    engine.api.kill(leftovers(scratch)[0]["Id"])
    reason = cloud.wait(name)["FailureReason"]
    assert reason.startswith("LocalBackendError: The container of algo-1 was killed from outside")
    assert leftovers(scratch) == []


def test_nothing_outlives_a_killed_server(serve, shell_image, scratch, leftovers):
    cloud = serve(shell_image(WAIT))
    start_waiting(cloud, hosts=2)
    assert len(leftovers(scratch)) == 3
    os.kill(cloud.backend.server_pid, signal.SIGKILL)
    cloud.wait_until(lambda: not leftovers(scratch))


def test_the_next_run_removes_only_orphans(engine, serve, shell_image, scratch, leftovers):
    name = shell_image(WAIT)
    start_waiting(serve(name))
    running = {resource["Id"] for resource in leftovers(scratch)}
    labels = {"relgate.owner": str(scratch / "owner")}
    with (scratch / "owner").open("w") as owner:
        fcntl.flock(owner, fcntl.LOCK_EX)
        network = engine.networks.create(uuid.uuid4().hex, internal=True, labels=labels)
        engine.containers.create(name, "train", network=network.name, labels=labels)
    images.pin({"": name})
    assert {resource["Id"] for resource in leftovers(scratch)} == running


def test_an_image_serves_and_processes_with_its_own_commands(serve, derive, light_image, leftovers):
    server = "#!/usr/local/bin/python\n" + server_code(
        "def answer(body, _): return body + os.environ['BUILT'].encode()"
    )
    command = 'CMD ["sh", "-c", "cat /opt/ml/processing/code/script.py > /opt/ml/output/message"]'
    cloud = serve(derive(light_image, "COPY serve /usr/local/bin/", command, files={"serve": server}))
    serving = Serving(cloud.client)
    name = serving.deploy(Image=cloud.uri, ModelDataUrl=None)
    assert serving.invoke(name, b"built ") == b"built light"
    transform = serving.start_transform(serving.model(Image=cloud.uri), {"a": b"still "})
    assert serving.wait("TransformJob", transform)["TransformJobStatus"] == "Completed"
    assert serving.objects(f"{transform}/out/") == {"a.out": b"still light"}
    processing = serving.start_processing("# marked", image=cloud.uri, program={"ContainerEntrypoint": None})
    assert serving.wait("ProcessingJob", processing)["ExitMessage"].endswith("# marked")
    serving.sagemaker.delete_endpoint(EndpointName=name)
    cloud.wait_until(lambda: not leftovers(cloud.backend.scratch))
