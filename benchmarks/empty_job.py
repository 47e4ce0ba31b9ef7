"""Times a local job that runs an empty script, against the bare toolkit and the SDK's local mode in Docker.

To include the SDK's local mode, run this under .ci/with-docker, with docker-compose on PATH.
"""

import os
import shutil
import sys
from pathlib import Path

from measuring import RELGATE, ROOT, gate, measure, noted, results, venv_of

from relgate.config import VenvRole

TESTS = """
import json, os, statistics, subprocess, time

from sagemaker.estimator import Estimator

def test_times(sagemaker_session, sagemaker_local_session, image_uri, role, tmp_path, monkeypatch, note):
    (tmp_path / "code").mkdir()
    script = tmp_path / "code" / "train.py"
    script.write_text("")
    estimators = []

    def local_job():
        estimators.append(Estimator(
            image_uri, role, 1, "ml.c5.xlarge", entry_point=str(script), sagemaker_session=sagemaker_session
        ))
        estimators[-1].fit()
        job = estimators[-1].latest_training_job.describe()
        return (job["LastModifiedTime"] - job["CreationTime"]).total_seconds()

    def toolkit(source):
        base = tmp_path / str(time.time())
        config = base / "input" / "config"
        config.mkdir(parents=True)
        code = {"sagemaker_program": "train.py", "sagemaker_submit_directory": source}
        (config / "hyperparameters.json").write_text(json.dumps({key: json.dumps(code[key]) for key in code}))
        (config / "inputdataconfig.json").write_text("{}")
        (config / "resourceconfig.json").write_text('{"current_host": "localhost", "hosts": ["localhost"]}')
        for name in ("model", "output"):
            (base / name).mkdir()
        environment = {**os.environ, "SAGEMAKER_BASE_DIR": str(base), "PYTHONPATH": ""}
        environment["S3_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL"]
        started = time.time()
        subprocess.run([os.environ["TRAIN"]], env=environment, check=True)
        return time.time() - started

    def docker():
        with monkeypatch.context() as patch:
            patch.setenv("PATH", os.environ["PLAIN_PATH"])
            estimator = Estimator(
                os.environ["IMAGE"], role, 1, "local", output_path=f"file://{tmp_path}",
                hyperparameters={"sagemaker_program": '"train.py"', "sagemaker_submit_directory": '"/code"'},
                sagemaker_session=sagemaker_local_session,
            )
            started = time.time()
            estimator.fit()
            return time.time() - started

    methods = {
        "a local job": local_job,
        "the bare toolkit, code on S3": lambda: toolkit(estimators[0].uploaded_code.s3_prefix),
        "the bare toolkit, code on disk": lambda: toolkit(str(script.parent)),
        **({"local mode in Docker": docker} if os.environ["IMAGE"] else {}),
    }
    rounds = [{name: method() for name, method in methods.items()} for _ in range(8)][1:]
    note(json.dumps({name: statistics.median(times[name] for times in rounds) for name in methods}))
"""
TRAIN = "#!/usr/local/bin/python\nfrom sagemaker_training.cli.train import main\nmain()\n"


def light_image(root: Path) -> str:
    """Build the same runtime into an image and return its name, or "" if Docker is not available."""
    if not os.environ.get("DOCKER_HOST") or not shutil.which("docker-compose"):
        return ""
    import docker

    sys.path.append(str(ROOT / "tests" / "e2e" / "images"))
    import building

    engine, files = (
        docker.from_env(timeout=600),
        building.runtime_files(venv_of(root, VenvRole.RUNTIME).runtime()),
    )
    base = building.import_image(engine, "bench-base:1", files, root / "reports" / "image.tar")
    dockerfile = f"FROM {base}\nCOPY train /usr/local/bin/\nCOPY train.py /code/"
    return str(building.build(engine, "bench:1", dockerfile, {"train": TRAIN, "train.py": ""}))


def main() -> None:
    with gate(TESTS) as root:
        train = venv_of(root, VenvRole.RUNTIME).python.with_name("train")
        variables = {"TRAIN": str(train), "IMAGE": light_image(root), "PLAIN_PATH": os.environ["PATH"]}
        measure([*RELGATE, "run"], root, os.environ | variables)
        times = noted(results(root)[0])
    for name, seconds in times.items():
        print(f"{name}: {seconds:.2f} s; a local job takes {times['a local job'] / seconds:.2f} of that")


if __name__ == "__main__":
    main()
