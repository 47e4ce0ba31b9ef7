"""The driver logs its own steps when it is asked to, and never a library's debug messages."""

LEAVES_A_JOB = """
import jobs

def test_leaves_a_job():
    jobs.start("import time; time.sleep(600)")
"""


def test_the_driver_logs_only_with_the_verbose_option(repo):
    repo.create()
    assert "relgate.run" not in repo.relgate("run").expect("GO").output
    output = repo.relgate("-v", "run").expect("GO").output
    assert "relgate.plan.builder: Planned the run" in output
    assert "relgate.run.shard: Launching demo.py39." in output


def test_nox_does_not_show_the_requests_that_the_driver_signs(repo):
    run = repo.create(LEAVES_A_JOB, regions="any").nox("-s", "release").expect("GO")
    [job] = run.verdict["results"][0]["jobs"]
    assert (job["status"], job["stopped_by"]) == ("Stopped", "cleanup")
    assert "AWS4-HMAC-SHA256" not in run.output
    assert "Session release was successful" in run.output
