"""What only the local backend lacks ends INCOMPLETE with a remedy, in one region, and never NO-GO."""

import pytest

from proxy import answer
from relgate import config
from relgate.run import preflight

LOOKS_UP_IMAGES = """
import boto3

def newest_image():
    named = [{"Name": "name", "Values": ["Deep Learning Base AMI (Ubuntu 22.04) ????????"]}]
    images = boto3.client("ec2").describe_images(Filters=named, Owners=["amazon"])["Images"]
    return max(images, key=lambda image: image["CreationDate"])["ImageId"]

PATH = "/aws/service/ecs/optimized-ami/amazon-linux-2/gpu/recommended"
IMAGES = newest_image(), eval(boto3.client("ssm").get_parameter(Name=PATH)["Parameter"]["Value"])["image_id"]
"""


def test_each_lack_is_named_and_is_tried_in_no_other_region(repo):
    tests = """
        import boto3, jobs
        from conftest import newest_image

        def test_passes(): pass
        def test_placeholder(): assert newest_image()
        def test_outside_bucket(tmp_path):
            boto3.client("s3").download_file("of-aws", "data", str(tmp_path / "a"))
        def test_download(): jobs.wait(jobs.start("import socket; socket.gethostbyname('data.invalid')"))
        def test_gpu():
            resources = {"InstanceType": "ml.p3.2xlarge", "InstanceCount": 1, "VolumeSizeInGB": 1}
            jobs.wait(jobs.start(ResourceConfig=resources))
        """
    repo.write("suites/demo/conftest.py", LOOKS_UP_IMAGES)
    repo.variables["CUDA_VISIBLE_DEVICES"] = ""
    repo.create(tests, regions="any").take_inventory()
    run = repo.relgate("run").expect(
        "INCOMPLETE", "only with a placeholder", "[local.s3]", "needs the network"
    )
    assert run.outcomes() == {
        **dict.fromkeys(["test_passes", "test_gpu"], "passed"),
        **dict.fromkeys(["test_placeholder", "test_outside_bucket", "test_download"], "infra"),
    }
    assert [len(result["detail"]["tries"]) for result in run.verdict["results"]] == [1] * 5
    assert "On import, DescribeImages got a placeholder" in run.output
    assert "test_gpu asked for ml.p3.2xlarge, but ran on a CPU" in run.output


def test_a_handler_that_needs_the_network_is_not_blamed(repo):
    tests = '''
        import boto3
        from serving import Serving

        serving, DOWNLOADS = Serving(boto3.client), """
            import socket, traceback
            def answer(*_):
                try:
                    socket.gethostbyname("hub.invalid")
                except OSError:
                    return 500, traceback.format_exc().encode()
        """

        def test_endpoint(): serving.invoke(serving.deploy(DOWNLOADS))
        def test_transform(): assert serving.transform(DOWNLOADS, {"a": b"1"})[1]
        '''
    run = repo.create_serving(tests).relgate("run").expect("INCOMPLETE", "needs the network")
    assert run.outcomes() == {"test_endpoint": "infra", "test_transform": "infra"}


@pytest.mark.parametrize("file", ["test_demo.py", "conftest.py"])
def test_a_call_on_import_that_is_not_served_is_incomplete_and_its_advice_works(repo, serve, intercept, file):
    repo.create(regions="any")
    repo.write(
        f"suites/demo/{file}", "import boto3\nboto3.client('ecs').list_clusters()\ndef test_one(): pass"
    )
    repo.relgate("run").expect("INCOMPLETE", "LocalBackendError")
    assert "--backend aws" in repo.relgate("inventory").output
    serve()
    intercept(lambda call: answer() if call.operation == "ListClusters" else None)
    listed = repo.relgate("inventory", "--backend", "aws")
    assert (listed.code, "1 test" in listed.output) == (0, True), listed.output


def test_a_server_on_java_needs_java(repo, monkeypatch):
    project = config.load(repo.create_serving("def test_one(): pass").root)
    lock = repo.root / "envs/py39/runtime.txt"
    lock.write_text(lock.read_text() + "torchserve==0.12.0\n")
    monkeypatch.setattr(preflight, "SYSTEM_PATH", str(repo.root))
    [finding] = preflight._of_java(project, "py39")
    assert "has torchserve, which needs Java" in finding.text
