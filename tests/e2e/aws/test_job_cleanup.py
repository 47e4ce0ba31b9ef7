"""A run stops all of its jobs however it ends, and never stops a job that it did not start."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Repo, wait_until

TESTS = """
import os, time
import pytest
import jobs

def test_trains():
    name = jobs.start("import time; time.sleep(600)")
    open(os.environ["MARK"] + ".draft", "w").write(f"{name} {os.getpid()}")
    os.rename(os.environ["MARK"] + ".draft", os.environ["MARK"])
    time.sleep(600)
"""


def start_unrelated_job(repo):
    script = "import jobs; print(jobs.start('import time; time.sleep(600)', 'us-west-2'))"
    environment = {"PATH": os.environ["PATH"], **repo.variables}
    return subprocess.check_output(
        [sys.executable, "-Bc", script], cwd=repo.root / "suites/demo", env=environment, text=True
    ).strip()


@pytest.fixture
def start_run(repo, serve, tmp_path):
    """Return a function that starts an unrelated job and a run, and waits until the run's job exists.

    It returns the server, the run's process, the statuses that the jobs must end with, and the worker's pid.
    """

    def start(suite=""):
        repo.create(TESTS, regions="any", suite=suite)
        server = serve()
        unrelated_job = start_unrelated_job(repo)
        repo.variables["MARK"] = str(tmp_path / "mark")
        process = repo.start("run", "--backend", "aws")
        wait_until((tmp_path / "mark").exists)
        job, worker = (tmp_path / "mark").read_text().split()
        return server, process, {job: "Stopped", unrelated_job: "InProgress"}, int(worker)

    return start


def test_the_job_is_stopped_after_a_time_limit(repo, start_run):
    server, process, expected, _ = start_run("time_limit = 8")
    assert repo.finish(process).verdict["results"][0]["outcome"] in ("failed", "infra")
    assert server.jobs() == expected


def test_the_job_is_stopped_after_its_worker_is_killed(repo, start_run):
    server, process, expected, worker = start_run()
    os.kill(worker, signal.SIGKILL)
    run = repo.finish(process).expect("NO-GO", "crashed")
    assert server.jobs() == expected
    assert run.verdict["results"][0]["jobs"][0]["stopped_by"] == "crash"


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM)]
)
def test_the_job_is_stopped_after_a_signal(repo, start_run, send, number):
    server, process, expected, _ = start_run()
    send(process.pid, number)
    assert repo.finish(process).expect("INCOMPLETE", "interrupted").outcomes() == {"test_trains": "missing"}
    assert server.jobs() == expected


@pytest.mark.parametrize("elsewhere", [False, True])
def test_sweep_stops_the_job_of_a_killed_run(repo, start_run, tmp_path, elsewhere):
    server, process, expected, worker = start_run()
    os.killpg(process.pid, signal.SIGKILL)
    repo.finish(process)
    wait_until(lambda: not Path(f"/proc/{worker}/cwd").exists())
    run = repo.relgate("verdict").expect("INCOMPLETE", "may still be running")
    assert run.verdict["next_command"] == f"relgate sweep {run.verdict['run_id']}"
    sweeper = repo
    if elsewhere:
        sweeper = Repo(
            shutil.copytree(repo.root, tmp_path / "other", ignore=shutil.ignore_patterns("reports"))
        )
        sweeper.variables = repo.variables
    assert sweeper.relgate("sweep", run.verdict["run_id"], "--shard", "demo.py38").code == 0
    assert set(server.jobs().values()) == {"InProgress"}
    assert sweeper.relgate("sweep", run.verdict["run_id"]).code == 0
    assert server.jobs() == expected
    if elsewhere:
        assert repo.relgate("sweep").code == 0
    assert "may still be running" not in repo.relgate("verdict").expect("INCOMPLETE", "killed").reasons


def test_on_local_even_sigkill_leaves_no_training_process(repo, tmp_path):
    word = f"sleep-{tmp_path.name}-{os.getpid()}"
    script = (
        "import os, sys; os.execv(sys.executable, [sys.executable, '-c', 'import time; "
        f"time.sleep(600)', '{word}'])"
    )
    repo.create(f"import jobs\ndef test_a(): jobs.wait(jobs.start({script!r}))", regions="any")

    def training():
        return subprocess.run(
            ["grep", "-lsa", f"{word[:-1]}[{word[-1]}]", *Path("/proc").glob("[0-9]*/cmdline")],
            capture_output=True,
        ).stdout

    process = repo.start("run")
    wait_until(training)
    os.killpg(process.pid, signal.SIGKILL)
    repo.finish(process)
    wait_until(lambda: not training())
    assert "still be running" not in repo.relgate("verdict").expect("INCOMPLETE", "killed").reasons


def test_a_name_clash_does_not_stop_the_job_that_already_has_the_name(repo, serve):
    repo.create(
        "import os, jobs\ndef test_a(): jobs.start(TrainingJobName=os.environ['TAKEN'])", regions="any"
    )
    server = serve()
    taken = repo.variables["TAKEN"] = start_unrelated_job(repo)
    repo.relgate("run", "--backend", "aws").expect("NO-GO", "ResourceInUse")
    assert server.jobs() == {taken: "InProgress"}


def test_a_job_of_a_command_suite_is_stopped_too(repo, serve):
    script = "import jobs, sys; jobs.start('import time; time.sleep(600)')"
    command = json.dumps(["python", "-c", script, "{junit}"])
    repo.create(regions="any", suite=f'workdir = "suites/demo"\ncommand = {command}')
    server = serve()
    repo.relgate("run", "--backend", "aws").expect("INCOMPLETE", "No JUnit file")
    assert list(server.jobs().values()) == ["Stopped"]


def test_a_job_that_a_command_in_the_runtime_starts_is_tagged_capped_and_stopped(repo, serve):
    tests = """
        def test_starts(run_in_runtime):
            script = "import jobs; jobs.start('import time; time.sleep(600)')"
            run_in_runtime(["-c", script], cwd="suites/demo").succeeded()
        """
    repo.create(tests, regions="any", suite="time_limit = 900")
    server = serve()
    run = repo.relgate("run", "--backend", "aws").expect("GO")
    [job] = run.results("test_starts")[0]["jobs"]
    assert server.jobs() == {job["name"]: "Stopped"}
    described = server.client().describe_training_job(TrainingJobName=job["name"])
    assert described["StoppingCondition"]["MaxRuntimeInSeconds"] == 900
    tags = server.client().list_tags(ResourceArn=job["arn"])["Tags"]
    assert {"Key": "relgate:run", "Value": run.verdict["run_id"]} in tags
