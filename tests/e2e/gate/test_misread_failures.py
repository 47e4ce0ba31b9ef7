"""Tests failures that standard tools report as something else, and valid results that must not block."""

import pytest
from junitparser import JUnitXml

from harness import Repo

TESTS = """
import time, unittest
import pytest
import jobs

@pytest.fixture
def broken_teardown():
    yield
    raise RuntimeError("in teardown")

@pytest.fixture
def broken_setup():
    raise RuntimeError("in set-up")

def test_skip_then_teardown_error(broken_teardown): pytest.skip("no")

@pytest.mark.xfail
def test_xfail_then_teardown_error(broken_teardown): assert 0

@pytest.mark.xfail
def test_xfail_with_setup_error(broken_setup): pass

@pytest.mark.xfail
def test_plain_xfail(): assert 0

@pytest.mark.xfail(strict=True)
def test_strict_xpass(): pass

def test_rewritten_by_a_hook(): assert 0

RUNS = []
def test_rerun_fail_then_pass():
    RUNS.append(1)
    assert len(RUNS) > 1

def test_rerun_fail_then_skip():
    RUNS.append(2)
    assert RUNS.count(2) > 1
    pytest.skip("gave up")

class TestParts(unittest.TestCase):
    def test_subtest_skips_then_fails(self):
        with self.subTest(1): self.skipTest("no")
        with self.subTest(2): self.fail("yes")

class TestWide:
    @pytest.fixture(scope="class")
    def wide(self):
        yield
        raise RuntimeError("in a class's teardown")
    def test_wider_teardown_error(self, wide): pass

@pytest.mark.time_limit(1)
def test_swallows_its_time_limit():
    try: time.sleep(600)
    except BaseException: pass

def test_job_past_max_runtime():
    jobs.wait(jobs.start("import time; time.sleep(600)", StoppingCondition={"MaxRuntimeInSeconds": 1}))

def test_capacity_as_a_word():
    job = jobs.wait(jobs.start("raise RuntimeError('CapacityError: only a word')"))
    assert job["TrainingJobStatus"] == "Completed"

def test_job_in_another_region():
    jobs.wait(jobs.start(region="eu-west-1"), "eu-west-1")

def test_stops_its_own_job():
    import boto3
    name = jobs.start("import time; time.sleep(600)")
    boto3.client("sagemaker").stop_training_job(TrainingJobName=name)
    jobs.wait(name)

def test_leaves_its_job_to_the_cleanup():
    jobs.start("import time; time.sleep(600)")

class TestShared:
    @pytest.fixture(scope="class")
    def job(self):
        return jobs.start("import time; time.sleep(2); raise SystemExit(1)")
    def test_only_starts_the_shared_job(self, job): pass
    def test_waits_for_the_shared_job(self, job):
        assert jobs.wait(job)["TrainingJobStatus"] != "Failed"

def test_noisy():
    print("\\x1b[31mred\\x00\\udcff" .encode("utf-8", "replace").decode() + "x" * 12_000_000)

def test_fails_noisily():
    pytest.fail("\\x1b]0;title\\x07\\x00 ]]> <b>\\n::error::injected")
"""
HOOKS = """
import pytest
from _pytest.runner import runtestprotocol

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if "rewritten" in item.name:
        report.outcome, report.longrepr = "passed", None

def pytest_runtest_protocol(item, nextitem):
    if "rerun" in item.name:  # as pytest-rerunfailures does, with the first try unreported
        runtestprotocol(item, log=False, nextitem=nextitem)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("misread")).create(TESTS, regions="any")
    repo.write("conftest.py", HOOKS)
    return repo, repo.relgate("run").expect("NO-GO")


pytestmark = pytest.mark.xdist_group("misread")


@pytest.mark.parametrize(
    ("test", "outcome", "cause"),
    [
        ("test_skip_then_teardown_error", "failed", "in teardown"),
        ("test_xfail_then_teardown_error", "failed", "in teardown"),
        ("test_xfail_with_setup_error", "failed", "in set-up"),
        ("test_plain_xfail", "skipped", "expected to fail"),
        ("test_strict_xpass", "failed", "XPASS"),
        ("test_rewritten_by_a_hook", "failed", "assert 0"),
        ("test_rerun_fail_then_pass", "failed", "assert 1 > 1"),
        ("test_rerun_fail_then_skip", "failed", "assert 1 > 1"),
        ("test_wider_teardown_error", "failed", "class's teardown"),
        ("test_swallows_its_time_limit", "failed", "time limit of 1 s"),
        ("test_job_past_max_runtime", "failed", "MaxRuntime"),
        ("test_capacity_as_a_word", "failed", "'Failed' == 'Completed'"),
        ("test_job_in_another_region", "missing", "its job ran in eu-west-1"),
        ("test_stops_its_own_job", "passed", ""),
        ("test_leaves_its_job_to_the_cleanup", "passed", ""),
        ("test_waits_for_the_shared_job", "failed", "'Failed' != 'Failed'"),
        ("test_noisy", "passed", ""),
    ],
)
def test_each_case_gets_the_expected_outcome(finished, test, outcome, cause):
    [result] = finished[1].results(test)
    assert result["outcome"] == outcome
    assert cause in result["detail"].get("message", "")


def test_a_skipped_subtest_never_hides_the_next_ones_failure(finished):
    assert finished[1].outcomes()["test_subtest_skips_then_fails"] in ("failed", "skipped")


def test_a_job_that_was_left_running_is_stopped(finished):
    [job] = finished[1].results("test_leaves_its_job_to_the_cleanup")[0]["jobs"]
    assert (job["status"], job["stopped_by"]) == ("Stopped", "cleanup")


def test_a_workloads_traceback_is_in_the_report(finished):
    repo, run = finished
    assert "only a word" in run.results("test_capacity_as_a_word")[0]["jobs"][0]["log_tail"]
    assert "Traceback" in (repo.latest / "junit.xml").read_text()


def test_the_merged_junit_has_each_cases_suite_env_region_and_failure(finished):
    cases = {
        case.name: case
        for suite in JUnitXml.fromfile(str(finished[0].latest / "junit.xml"))
        for case in suite
    }
    assert len(cases) == len(finished[1].verdict["results"])
    properties = {prop.get("name"): prop.get("value") for prop in cases["test_noisy"]._elem.iter("property")}
    assert {"suite": "demo", "env": "py39", "region": "us-west-2"}.items() <= properties.items()
    assert cases["test_plain_xfail"].is_error and cases["test_strict_xpass"].is_failure


def test_text_from_tests_cannot_inject_terminal_or_workflow_commands(finished):
    output = finished[1].output
    assert "\x1b" not in output and "\x00" not in output
    assert not [line for line in output.splitlines() if line.strip().startswith("::")]


def test_the_last_line_reruns_what_failed(finished):
    assert finished[1].output.splitlines()[-1].startswith("Next: nox -s demo -- --env py39")
