"""Tests what `relgate serve` prints, which clients it accepts, and how it shuts down."""

import contextlib
import http.client
import os
import shlex
import signal
import subprocess
import sys
import uuid

import pytest
from botocore.exceptions import ClientError

from harness import ENVS_DIR
from relgate.backends.local.jobs.runner import BACKEND_KEY

TUNE = """
from sagemaker.pytorch import PyTorch
from sagemaker.tuner import HyperparameterTuner, IntegerParameter

estimator = PyTorch(
    "train.py", role="SageMakerRole", framework_version="1.13.1", py_version="py39",
    instance_count=1, instance_type="ml.c5.xlarge",
)
metrics = [{"Name": "score", "Regex": "score=([0-9]+)"}]
tuner = HyperparameterTuner(
    estimator, "score", {"x": IntegerParameter(1, 2)}, metrics, max_jobs=2, max_parallel_jobs=2
)
tuner.fit()
table = tuner.analytics().dataframe().set_index("TrainingJobName")
print("best", table["FinalObjectiveValue"][tuner.best_training_job()], "of", len(table))
"""


def test_a_plain_script_tunes_and_a_signal_kills_the_jobs(repo, connect, light_sdk):
    repo.create().write("train.py", 'import os; print("score=" + os.environ["SM_HP_X"])')
    command = [sys.executable, "-m", "relgate", "serve"]
    outside = os.environ | {"RELGATE_ENVS_DIR": ENVS_DIR, "AWS_PROFILE": "mine"}
    with subprocess.Popen(command, cwd=repo.root, env=outside, stdout=subprocess.PIPE, text=True) as server:
        try:
            printed = server.stdout.read()
            unset, *exports = map(shlex.split, printed.splitlines())
            assert (unset, {word for word, _ in exports}) == (["unset", "AWS_PROFILE"], {"export"})
            script = ["sh", "-c", printed + 'exec "$0" -c "$1"', light_sdk, TUNE]
            done = subprocess.run(script, cwd=repo.root, env=outside, capture_output=True, text=True)
            assert "best 2.0 of 2" in done.stdout, done.stderr
            cloud, mark = connect(dict(pair.split("=", 1) for _, pair in exports)), uuid.uuid4().hex
            cloud.start("time.sleep(600)", Environment={"MARK": mark})
            cloud.wait_until(lambda: cloud.processes_marked(mark))
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
    cloud.wait_until(lambda: not cloud.processes_marked(mark))


def test_serve_names_the_nearest_env(repo):
    repo.create().relgate("serve", "--env", "py93").refused('gate.toml has no env "py93"')


@pytest.mark.parametrize("key", ["STRANGER", BACKEND_KEY])
def test_a_client_without_valid_keys_cannot_replace_code_or_read_logs(cloud, key):
    cloud.put("code", b"mine")
    wrong_keys = {"aws_access_key_id": key, "aws_secret_access_key": "guess"}
    with pytest.raises(ClientError, match="that the local backend gave out"):
        cloud.client("s3", **wrong_keys).put_object(Bucket="bucket", Key="code", Body=b"theirs")
    with pytest.raises(ClientError, match="that the local backend gave out"):
        cloud.client("logs", **wrong_keys).describe_log_groups()
    assert cloud.s3.get_object(Bucket="bucket", Key="code")["Body"].read() == b"mine"


def test_an_access_key_with_the_wrong_secret_is_refused(cloud):
    key = cloud.variables["AWS_ACCESS_KEY_ID"]
    with pytest.raises(ClientError, match="InvalidSignatureException"):
        cloud.client("sagemaker", aws_access_key_id=key, aws_secret_access_key="guess").list_training_jobs()


@pytest.mark.parametrize(("method", "path"), [("OPTIONS", "/bucket/a"), ("GET", "/moto-api/data.json")])
def test_a_cross_origin_request_is_refused(cloud, method, path):
    connection = http.client.HTTPConnection(cloud.backend.endpoint.removeprefix("http://"))
    connection.request(method, path, headers={"Origin": "http://example.com"})
    with contextlib.closing(connection):
        reply = connection.getresponse()
        assert (reply.status, reply.getheader("Access-Control-Allow-Origin")) == (403, None)


def test_signatures_are_valid_for_unusual_s3_keys_and_large_files(cloud):
    cloud.put("odd data/a+b=c ü%~.txt", b"text")
    script = """
        folder = pathlib.Path(os.environ["SM_CHANNEL_DATA"])
        pathlib.Path(os.environ["SM_OUTPUT_DATA_DIR"], "big").write_bytes(os.urandom(9 << 20))
        report(names=os.listdir(folder))
    """
    job = cloud.run(script, InputDataConfig=[cloud.channel("data", "s3://bucket/odd data/")])
    assert cloud.reports(job) == {"algo-1": {"names": ["a+b=c ü%~.txt"]}}
    assert len(cloud.archive(job, "output")["big"]) == 9 << 20
