"""Runs the gate on candidate images through the command line, and checks the verdict."""

import json
import tempfile
from pathlib import Path

from harness import wait_until
from serving import server_code

TRAINING = """
import jobs

def test_two_hosts():
    resources = {"InstanceType": "ml.c5.xlarge", "InstanceCount": 2, "VolumeSizeInGB": 1}
    script = "import os, socket; socket.gethostbyname('algo-2'); assert os.environ['BUILT'] == 'light'"
    job = jobs.wait(jobs.start(script, image="its-own:1", ResourceConfig=resources))
    assert job["TrainingJobStatus"] == "Completed", job["FailureReason"]

def test_tuning():
    script = "import os; print('score=1', os.environ['BUILT'])"
    describe = jobs.start_tuning(script, "score=([0-9]+) light", trials=1)
    while (job := describe())["HyperParameterTuningJobStatus"] == "InProgress":
        jobs.time.sleep(0.2)
    assert job["ObjectiveStatusCounters"]["Succeeded"] == 1
"""
SCOPES = """
import pathlib, tarfile, jobs

def test_of_the_suite():
    assert "suite" in jobs.wait(jobs.start())["FailureReason"]

def test_local_mode(tmp_path):
    from sagemaker import LocalSession
    from sagemaker.estimator import Estimator

    Estimator(
        "its-own:1", "SageMakerRole", instance_count=2, instance_type="local",
        output_path=f"file://{tmp_path}", sagemaker_session=LocalSession(),
    ).fit()
    with tarfile.open(tmp_path / "model.tar.gz") as model:
        assert len(model.getnames()) == 2
"""
ONE_JOB = "import jobs\ndef test_job(): jobs.wait(jobs.start())"


def test_a_working_image_is_go_and_one_with_a_broken_toolkit_is_no_go(repo, engine, light_image, derive):
    repo.create(TRAINING, regions="any")
    run = repo.relgate("run", "--image", f"py39={light_image}").expect("GO")
    assert run.outcomes() == {"test_two_hosts": "passed", "test_tuning": "passed"}
    assert [image["digest"] for image in run.verdict["candidate"]["images"]] == [
        engine.images.get(light_image).id
    ]

    toolkit = "/usr/local/lib/python3.9/site-packages/sagemaker_training"
    broken = derive(light_image, f"COPY defect {toolkit}/__init__.py", files={"defect": "import absent"})
    run = repo.relgate("run", "--image", f"py39={broken}").expect("NO-GO")
    assert run.outcomes() == {"test_two_hosts": "failed", "test_tuning": "failed"}


def test_a_suite_and_a_test_of_local_mode_have_their_own_images(repo, engine, shell_image):
    of_suite = shell_image("echo suite > /opt/ml/output/failure; exit 1")
    of_test = shell_image("echo test > /opt/ml/model/$HOSTNAME")
    table = f'image = "{of_suite}"\nimages = {{"*test_local_mode" = "{of_test}"}}'
    run = repo.create(SCOPES, regions="any", suite=table).relgate("run", "--workers", 1).expect("GO")
    for name in (of_suite, of_test):
        assert engine.images.get(name).id in json.dumps(run.verdict["candidate"])


def test_without_an_engine_the_job_does_not_fall_back_to_the_runtime(repo, tmp_path):
    repo.create(ONE_JOB, regions="any").variables["DOCKER_HOST"] = f"unix://{tmp_path}/absent"
    run = repo.relgate("run", "--image", "py39=candidate:1").expect("INCOMPLETE", "no engine answers")
    assert run.outcomes() == {"test_job": "missing"}


def test_nothing_outlives_a_killed_driver(repo, shell_image, leftovers):
    name = shell_image("mkdir /opt/ml/model/started; sleep 600")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        repo.create(ONE_JOB, regions="any").variables["TMPDIR"] = scratch
        driver = repo.start("run", "--image", f"py39={name}")
        wait_until(lambda: driver.poll() is not None or any(Path(scratch).glob("*/job-*/*/ml/model/started")))
        assert len(leftovers(scratch)) == 2
        driver.kill()
        repo.finish(driver)
        wait_until(lambda: not leftovers(scratch))


def test_an_endpoint_that_names_the_candidate_runs_it_and_counts_as_its_use(repo, light_image, derive):
    tests = """
        import boto3
        from serving import Serving

        def test_serves(image_uri):
            serving = Serving(boto3.client)
            assert serving.invoke(serving.deploy(Image=image_uri)) == b"of the image"
        """
    server = "#!/usr/local/bin/python\n" + server_code("def answer(*_): return b'of the image'")
    image = derive(light_image, "COPY serve /usr/local/bin/", files={"serve": server})
    repo.create_serving(tests).relgate("run", "--image", f"py39={image}").expect("GO")
