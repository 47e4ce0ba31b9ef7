"""Tests that a run ends in a verdict that names the cause, whatever goes wrong around the tests."""

import os
import signal
from pathlib import Path

import pytest

from harness import wait_until

WAITS = """
import os, pathlib, time
import jobs
from sagemaker.estimator import Estimator

def test_job(sagemaker_local_session, gate_value):
    if gate_value("instance_type") == "local":
        script = str(pathlib.Path(__file__).with_name("train.py"))
        options = {"entry_point": script, "sagemaker_session": sagemaker_local_session}
        Estimator("image", "SageMakerRole", 1, "local", **options).fit()
    else:
        assert jobs.wait(jobs.start(open("suites/demo/train.py").read()))["TrainingJobStatus"] == "Completed"
"""


def test_an_error_while_launching_gives_a_verdict_that_can_be_resumed(repo):
    repo.create().variables["RELGATE_HOSTS"] = "namespace"
    cause = 'RELGATE_HOSTS: there are no "namespace" hosts'
    repo.relgate("run").expect("INCOMPLETE", cause)
    repo.relgate("verdict").expect("INCOMPLETE", cause)
    repo.variables["RELGATE_HOSTS"] = ""
    repo.relgate("run", "--resume").expect("GO")


@pytest.mark.parametrize("name", ["launched", "shards"])
def test_evidence_that_cannot_be_written_is_named(repo, tmp_path, name):
    repo.create().relgate("plan", "--out", tmp_path / "plan.json")
    run_id = repo.relgate("plan", "--plan", tmp_path / "plan.json").output.split()[1]
    repo.write(f"reports/{run_id}/{name}", "A file is in the folder's place.")
    run = repo.relgate("run", "--plan", tmp_path / "plan.json").expect(
        "INCOMPLETE", name, "cannot be written"
    )
    assert "space" not in run.reasons


@pytest.mark.parametrize(("test", "decision"), [("pass", "GO"), ("assert 0", "NO-GO")])
def test_estimates_that_cannot_be_written_change_no_exit_code(repo, test, decision):
    (repo.create(f"def test_a(): {test}").root / "reports/estimates.json/in-the-way").mkdir(parents=True)
    assert "estimates.json cannot be written" in repo.relgate("run").expect(decision).output


@pytest.mark.parametrize("key", ["workdir", "path"])
def test_a_mistyped_folder_is_named(repo, key):
    repo.create(suite=f'{key} = "tpyo"').relgate("run").expect(
        "INCOMPLETE", f"Correct suites.demo.{key}", "tpyo"
    )
    assert f"Correct suites.demo.{key}" in repo.relgate("doctor").output


@pytest.mark.parametrize("instance_type", ["ml.c5.xlarge", "local"])
def test_a_killed_backend_ends_the_run_and_blames_no_test(repo, instance_type):
    repo.create(WAITS, regions="any").write(
        "suites/demo/train.py", "import time; print('began', flush=True); time.sleep(3600)"
    )
    process = repo.start("run", "--instance-type", instance_type)
    wait_until(lambda: any("began\n" in log.read_text() for log in repo.latest.glob("local/jobs/*/*/*.log")))
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    [server] = [pid for pid in children if b"api.daemon" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    os.kill(int(server), signal.SIGKILL)
    run = repo.finish(process).expect("INCOMPLETE", "local backend")
    assert (run.verdict["running_jobs"], run.verdict["next_command"]) == ([], "nox -s release -- --resume")
