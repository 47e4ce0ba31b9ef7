"""A retry, a failover and a resume each start a new pytest process."""

import pytest
from projects import FLAKE, expect_outcome, tries

CLASS = """
import os, pytest, events

STATE = []

class TestSteps:
    def test_create(self):
        events.log(os.getpid(), "create")
        STATE.append("created")
    def test_use(self):
        events.log(os.getpid(), "use")
        assert STATE == ["created"]
        STATE.append("spoiled")
        use()

def test_other(): events.log(os.getpid(), "other")
"""
GROUP = """
import os, pytest, events

STATE = []

@pytest.mark.xdist_group("steps")
def test_create():
    events.log(os.getpid(), "create")
    STATE.append("created")

@pytest.mark.xdist_group("steps")
def test_use():
    events.log(os.getpid(), "use")
    assert STATE == ["created"]
    STATE.append("spoiled")
    use()

def test_other(): events.log(os.getpid(), "other")
"""
FAILS_ONCE = 'def use(): assert not events.first_time("use"), "bad luck"'
TRAINS = 'import jobs\ndef use(): assert jobs.wait(jobs.start())["TrainingJobStatus"] == "Completed"'


def expect_a_second_round(project):
    """Assert that a second process ran only the test and the one that it depends on, in order."""
    by_process = {}
    for pid, test in map(str.split, project.events()):
        by_process.setdefault(pid, []).append(test)
    assert list(by_process.values()) == [["create", "use", "other"], ["create", "use"]]
    assert len(project.shards()) == 2


@pytest.mark.parametrize("tests", [CLASS, GROUP], ids=["class", "group"])
def test_a_retry_first_runs_the_earlier_members_again(project, tests):
    run = project.build(tests + FAILS_ONCE, suite="retries = 1").relgate("run", "--workers", 1)
    assert run.expect("GO").outcomes() == {
        "test_create": "passed",
        "test_use": "flaky",
        "test_other": "passed",
    }
    expect_a_second_round(project)


def test_a_failover_first_runs_the_earlier_members_again(project):
    project.build(CLASS + TRAINS, regions="any", more="[aws]\ninfra_retries = 0")
    run = project.relgate("run", "--workers", 1, "--fault", "no-capacity,region=us-west-2").expect("GO")
    assert expect_outcome(run, "test_use", "passed")["region"] == "us-east-1"
    expect_a_second_round(project)


def test_a_resume_first_runs_the_earlier_members_again(project):
    project.build(CLASS + 'def use(): events.first_time("use") and pytest.skip("not yet")')
    project.relgate("run", "--workers", 1).expect("INCOMPLETE", "not yet")
    run = project.relgate("run", "--resume", "--workers", 1).expect("GO")
    assert tries(expect_outcome(run, "test_use", "passed")) == ["skipped", "passed"]
    expect_a_second_round(project)


def test_a_retry_cannot_pass_on_what_the_failed_try_left_in_memory(project):
    tests = "CACHE = []\ndef test_cold_start():\n    CACHE.append(1)\n    assert len(CACHE) > 1"
    run = project.build(tests, suite="retries = 2").relgate("run", "--workers", 1).expect("NO-GO")
    assert tries(expect_outcome(run, "test_cold_start", "failed")) == ["failed"] * 3


def test_the_other_tests_still_run_after_a_flaky_test_under_exitfirst(project):
    tests = FLAKE + "def test_b(): pass\ndef test_c(): pass\ndef test_d(): pass"
    project.build(tests, {"pytest.ini": "[pytest]\naddopts = -x"}, suite="retries = 1")
    assert project.relgate("run", "--workers", 1).expect("GO").outcomes() == {
        "test_shaky": "flaky",
        **dict.fromkeys(["test_b", "test_c", "test_d"], "passed"),
    }


def test_a_class_fails_over_together_when_its_first_test_finds_no_capacity(project):
    tests = """
        import jobs
        class TestModel:
            def test_trains(self):
                job = jobs.wait(jobs.start())
                assert job["TrainingJobStatus"] == "Completed"
                TestModel.job = job
            def test_reads_the_model(self): assert self.job["ModelArtifacts"]
        """
    project.build(tests, regions="any", more="[aws]\ninfra_retries = 0")
    run = project.relgate("run", "--fault", "no-capacity,region=us-west-2").expect("GO")
    assert [tries(result) for result in run.verdict["results"]] == [["infra", "passed"]] * 2
    project.relgate("run", "--fault", "no-capacity").expect(
        "INCOMPLETE", "test_trains, which comes before it"
    )


def test_a_test_whose_id_changes_in_every_round_is_not_retried_for_ever(project):
    tests = """
        import pytest, uuid
        @pytest.mark.parametrize("name", [uuid.uuid4().hex])
        def test_a(name): assert 0
        """
    project.build(tests, suite="retries = 1").relgate("run", "--workers", 1).expect("NO-GO")
    assert len(project.shards()) == 2
