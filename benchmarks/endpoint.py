"""Measures the local backend's memory for a large model and log, and what it adds to deploy() and to a call.

The server's own start and the direct calls are measured on port 8080 of this machine, which must be free.
"""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from measuring import RELGATE, ROOT, gate, measure, noted, results, sampling

SETTINGS = '[aws]\nallow = ["endpoint"]'
SERVE = 'serve = ["python", "/opt/ml/model/server.py"]'
COMMON = """
import http.client, json, statistics, subprocess, sys, time
import boto3, pytest
from sagemaker.estimator import Estimator
from sagemaker.model import Model
from sagemaker.predictor import Predictor
from serving import Serving, server_code
"""
LARGE = '''
SCRIPT = f"""
import os
open("/opt/ml/model/server.py", "w").write({server_code(
    "def answer(*_): return str(os.path.getsize('/opt/ml/model/weights')).encode()"
)!r})
with open("/opt/ml/model/weights", "wb") as weights:
    for _ in range(1024):
        weights.write(os.urandom(1 << 20))
for step in range(2_000_000):
    print(f"{{step:099}}")
"""

def test_large(sagemaker_session, image_uri, role, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    estimator = Estimator(
        image_uri, role, 1, "ml.c5.xlarge", sagemaker_session=sagemaker_session,
        container_entry_point=["python", "/opt/ml/input/data/training/train.py"],
    )
    estimator.fit(sagemaker_session.upload_data(str(tmp_path / "train.py")), logs=False)

    logs, group, lines = boto3.client("logs"), {"logGroupName": "/aws/sagemaker/TrainingJobs"}, 0
    [stream] = logs.describe_log_streams(**group)["logStreams"]
    request = {**group, "logStreamName": stream["logStreamName"], "startFromHead": True}
    while (page := logs.get_log_events(**request))["events"]:
        lines, request["nextToken"] = lines + len(page["events"]), page["nextForwardToken"]
    assert lines == 2_000_000

    s3, (bucket, key) = boto3.client("s3"), estimator.model_data[len("s3://"):].split("/", 1)
    s3.download_file(bucket, key, str(tmp_path / "model.tar.gz"))
    s3.upload_file(str(tmp_path / "model.tar.gz"), bucket, key)
    (tmp_path / "model.tar.gz").unlink()
    assert int(estimator.deploy(1, "ml.c5.xlarge").predict(b"")) == 1 << 30
'''
TIMES = """
def direct(method, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", 8080)
    connection.request(method, path, body)
    return connection.getresponse().read()

def milliseconds(call):
    started = time.perf_counter()
    assert call() == b"A"
    return (time.perf_counter() - started) * 1000

@pytest.mark.parametrize("loading", [0, 3])
def test_times(loading, sagemaker_session, image_uri, role, note):
    handlers, rounds = f"time.sleep({loading})", []
    for _ in range(5):
        started = time.perf_counter()
        command = [sys.executable, "-uc", server_code(handlers)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            server.stdout.read(1)
            direct("GET", "/ping")
            own_start = time.perf_counter() - started
            data = Serving(boto3.client).model_data(handlers)
            model = Model(image_uri, data, role, predictor_cls=Predictor, sagemaker_session=sagemaker_session)
            started = time.perf_counter()
            predictor = model.deploy(1, "ml.c5.xlarge")
            deploy = time.perf_counter() - started
            ways = lambda: direct("POST", "/invocations", b"a"), lambda: predictor.predict(b"a")
            calls = [list(map(milliseconds, ways)) for _ in range(100)]
            predictor.delete_endpoint()
            server.terminate()
        rounds.append([own_start, deploy, *map(statistics.median, zip(*calls))])
    note(json.dumps([rounds[0][1], *map(statistics.median, zip(*rounds))]))
"""


@contextlib.contextmanager
def serving_gate(tests: str) -> Iterator[Path]:
    with gate("def test_nothing(): pass", SETTINGS) as root:
        settings = root / "gate.toml"
        settings.write_text(settings.read_text().replace("\npython =", f"\n{SERVE}\npython ="))
        shutil.copy(ROOT / "tests/serving.py", root / "suites/bench")
        (root / "suites/bench/test_bench.py").write_text(COMMON + tests)
        measure([*RELGATE, "inventory", "--allow-removed"], root)
        yield root


def backend_peak(root: Path) -> float:
    """Run the gate, and return the most megabytes that the local backend's process has had in memory."""
    peaks = []

    def record(process: Path) -> None:
        if b"local.api.daemon" in (process / "cmdline").read_bytes():
            peaks.extend(re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text()))

    with sampling(record, 0.2):
        measure([*RELGATE, "run", "--workers", "1"], root)
    return max(map(int, peaks)) * 1024 / 1e6


def main() -> None:
    with serving_gate(TIMES) as root:
        small = backend_peak(root)
        for first, own_start, deploy, direct, through in map(noted, results(root)):
            print(f"own start {own_start:.2f} s; deploy() {deploy:.2f} s, the first one {first:.2f} s")
            print(f"a call: {direct:.1f} ms directly, {through:.1f} ms through the SDK and the backend")
    with serving_gate(LARGE) as root:
        large = backend_peak(root)
    print(
        f"the backend peaks at {large:.0f} MB with a 1 GiB model and a 200 MB log, and {small:.0f} MB without"
    )


if __name__ == "__main__":
    main()
