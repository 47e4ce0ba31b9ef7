"""Runs the steps of the CI workflow, with a separate clone for each job."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from harness import ROOT, Repo, wait_until
from relgate.commands import init


def clone(repo, path):
    subprocess.run(["git", "clone", "-q", repo.root, path], check=True)
    return Repo(path)


def summary(run):
    return sorted(
        (result["suite"], result["env"], result["region"], result["test"], result["outcome"])
        for result in run.verdict["results"]
    )


def test_a_matrix_equals_one_machine_and_notices_a_lost_or_rerun_job(repo, tmp_path):
    repo.create(
        "import os\ndef test_a(region): assert not os.environ.get('BREAK')",
        regions="all",
        more='[suites.once]\nenvs = ["py38"]\nregions = "any"\npath = "suites/demo"',
    )
    repo.take_inventory().commit()
    plan = tmp_path / "plan.json"
    jobs = json.loads(clone(repo, tmp_path / "planner").relgate("plan", "--out", plan, "--matrix").output)[
        "include"
    ]
    assert [(job["name"], job["region"]) for job in jobs] == [
        ("demo.py39.us-west-2", "us-west-2"),
        ("demo.py39.us-east-1", "us-east-1"),
        ("once.py38", "us-west-2,us-east-1"),
    ]
    assert all(re.fullmatch(r"[\w.-]+", job["name"]) for job in jobs)
    verdict_job = clone(repo, tmp_path / "judge")
    verdict_job.variables["RELGATE_ENVS_DIR"] = str(tmp_path / "no-envs")

    def run_job(job, attempt, **variables):
        runner = clone(repo, tmp_path / f"{job['name']}-{attempt}")
        runner.variables = variables
        done = runner.nox(
            "-s", job["suite"], "--", "--plan", plan, "--env", job["env"], "--region", job["region"]
        )
        shutil.copytree(runner.latest, verdict_job.root / "downloads" / runner.root.name)
        return done

    def verdict():
        return verdict_job.relgate("verdict", "downloads", folder="downloads")

    assert [run_job(job, 1).decision for job in jobs[1:]] == ["PASS", "PASS"]
    verdict().expect("INCOMPLETE", "no report from the shard demo.py39.us-west-2")
    run_job(jobs[0], 2)
    assert summary(verdict().expect("GO")) == summary(repo.relgate("run").expect("GO"))
    assert not (tmp_path / "no-envs").exists()
    assert run_job(jobs[0], 3, BREAK="1").decision == "NO-GO"
    verdict().expect("NO-GO")

    other = clone(repo, tmp_path / "other")
    other.write("extra.py", "")
    other.relgate("run", "demo", "--plan", plan).refused("extra.py was added")


def test_quotas_are_divided_among_the_jobs_that_run_at_once(repo):
    tests = "import pytest\n@pytest.mark.multinode(2)\ndef test_a(instance_type): pass"
    repo.create(tests, regions="all", env='py39", "py38', more='[quotas]\n"ml.c5.xlarge" = 5')
    jobs = json.loads(repo.relgate("plan", "--matrix").output)["include"]
    assert [(job["max_parallel"], job["quotas"]["us-west-2"]) for job in jobs] == [
        (2, {"ml.c5.xlarge": 2})
    ] * 4


def test_this_repositorys_workflow_is_the_one_that_init_writes():
    assert (ROOT / init.WORKFLOW).read_text() == init.render(init.TEMPLATES / "release.yml", ".")


def test_a_ci_job_leaves_a_running_job_on_the_same_workspace_alone(repo, tmp_path):
    tests = f"""
    import pathlib, time

    def test_a(region):
        if region == "us-west-2":
            pathlib.Path("{tmp_path}/started").touch()
            while not pathlib.Path("{tmp_path}/go-on").exists():
                time.sleep(0.1)
            raise ValueError("real bug")
    """
    repo.create(tests, regions="all").relgate("plan", "--out", tmp_path / "plan.json")
    job = "run", "demo", "--plan", tmp_path / "plan.json", "--region"
    first = repo.start(*job, "us-west-2")
    try:
        wait_until((tmp_path / "started").exists)
        # A job in another container cannot see the first one's temporary folder.
        Path(json.loads((repo.shards()[0] / "settings.json").read_text())["driver_lock"]).unlink()
        repo.relgate(*job, "us-east-1").expect("PASS")
    finally:
        (tmp_path / "go-on").touch()
        finished = repo.finish(first)
    finished.expect("NO-GO", "real bug")


def test_a_matrix_that_github_cannot_run_is_refused_there(repo):
    suites = [f"s{number}" for number in range(128)]
    repo.create(more="".join(f'[suites.{name}]\nenvs = ["py39"]\npath = "suites/demo"\n' for name in suites))
    for name in suites:
        repo.write(f"suites/{name}/inventory.txt", (repo.root / "suites/demo/inventory.txt").read_text())
    assert repo.relgate("plan", "--matrix").code == 0
    repo.variables["GITHUB_ACTIONS"] = "true"
    repo.relgate("plan", "--matrix").refused("257 CI jobs")
