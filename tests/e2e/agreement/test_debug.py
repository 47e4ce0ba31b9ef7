"""`relgate debug` runs pytest in the foreground, in the suite's env and with a backend."""

import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from harness import MODULE, wait_until

TESTS = """
import events
def test_a(): events.log("a")
def test_fails():
    events.log("fails")
    answer = 6 * 7
    assert 0
def test_b(): events.log("b")
"""


def debug(project, *arguments, code, typed=""):
    """Run the command, and check its exit code and that it writes no reports."""
    input_file = project.root.parent / "stdin"
    input_file.write_text(typed)
    with input_file.open() as stdin:
        done = project.finish(project.start("debug", "demo", *arguments, stdin=stdin))
    assert done.code == code, done.output
    assert not list(project.root.glob("reports/*"))
    return done.output


@pytest.mark.parametrize(
    ("arguments", "code", "ran"),
    [
        ([], 1, ["a", "fails", "b", "other"]),
        (["--", "-x"], 1, ["a", "fails"]),
        (["--", "-k", "test_b"], 0, ["b"]),
        (["--", f"{MODULE}::test_b"], 0, ["b"]),
        (["--", "-q", "suites/demo/test_other.py"], 0, ["other"]),
        (["--", "--deselect", f"{MODULE}::test_fails"], 0, ["a", "b", "other"]),
        (["--", "-k", "nothing"], 5, []),
        (["--", "--no-such-option"], 4, []),
    ],
    ids=["all", "-x", "-k", "node id", "path", "--deselect", "no test", "bad usage"],
)
def test_pytest_gets_the_arguments_and_gives_the_exit_code(project, arguments, code, ran):
    other = "import events\ndef test_other(): events.log('other')"
    project.build(TESTS, {"suites/demo/test_other.py": other}, suite="retries = 1", listed=False)
    debug(project, *arguments, code=code)
    assert project.events() == ran


def test_pdb_reads_standard_input(project):
    output = debug(project.build(TESTS), "--", "--pdb", code=1, typed="p f'<{answer}>'\ncontinue\n")
    assert "(Pdb)" in output and "<42>" in output
    assert project.events() == ["a", "fails", "b"]


def test_with_no_capture_a_test_reads_and_prints_though_the_suite_asks_for_workers(project):
    tests = """
        def test_echo(pytestconfig):
            assert not hasattr(pytestconfig, "workerinput")
            print(input().upper())
        """
    project.build(tests, {"pytest.ini": "[pytest]\naddopts = -n 2"})
    assert "HELLO" in debug(project, "--", "-s", code=0, typed="hello\n")


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        (["--env", "py39"], "3.9 us-west-2"),
        (["--env", "py38", "--region", "us-east-1"], "3.8 us-east-1"),
    ],
)
def test_it_runs_once_in_one_env_and_region_with_the_suites_settings(project, arguments, place):
    tests = """
        import sys, boto3, events
        def test_place(region, backend, gate_value, note, pytestconfig):
            assert boto3.Session().region_name == pytestconfig.getini("junit_suite_name") == region
            assert (backend, gate_value("size")) == ("local", "small")
            note("nowhere to put this")
            events.log("%d.%d" % sys.version_info[:2], region)
        """
    suite = 'values = { size = "small" }\npytest_args = ["-o", "junit_suite_name={region}"]'
    project.build(tests, env='py39", "py38', regions="all", suite=suite, listed=False)
    debug(project, *arguments, code=0)
    assert project.events() == [place]


def test_it_trains_and_stops_its_jobs(project):
    word = f"training-{uuid.uuid4().hex}"
    tests = f"""
        import time
        import boto3, pytest
        import events, jobs

        ENDLESS = '''
        import os, sys
        os.execv(sys.executable, [sys.executable, "-c", "import time; time.sleep(600)", "{word}"])
        '''

        def test_trains():
            assert jobs.wait(jobs.start("1 / 0"))["TrainingJobStatus"] == "Failed"
            assert jobs.wait(jobs.start())["TrainingJobStatus"] == "Completed"
        def test_leaves_a_job(): jobs.start("import time; time.sleep(600)", TrainingJobName="left")
        def test_finds_it_stopped():
            job = boto3.client("sagemaker").describe_training_job(TrainingJobName="left")
            assert job["TrainingJobStatus"] == "Stopped"
        def test_quits_while_a_job_runs():
            jobs.start(ENDLESS)
            while not (events.FOLDER / "seen").exists():
                time.sleep(0.05)
            pytest.exit("enough", returncode=9)
        """
    project.build(tests, regions="any")
    process = project.start("debug", "demo", "--", "-x", stdin=subprocess.DEVNULL)
    wait_until(lambda: is_running(word) or process.poll() is not None)
    project.signal("seen")
    done = project.finish(process)
    assert done.code == 9 and "3 passed" in done.output, done.output
    wait_until(lambda: not is_running(word))
    assert not list(project.root.glob("reports/*"))


def is_running(word):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if word.encode() in path.read_bytes():
                return True
        except OSError:  # the process has ended
            continue
    return False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dmeo"], 'Did you mean "demo"?'),
        (["demo", "--env", "py93"], "py93"),
        (["demo", "--region", "us-wets-2"], 'Did you mean "us-west-2"?'),
    ],
)
def test_a_mistyped_name_is_refused(project, arguments, message):
    project.build(TESTS, regions="any").relgate("debug", *arguments).refused(message)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_an_interrupt_reaches_pytest_once_and_its_teardown_runs(project, send):
    tests = """
        import time, pytest, events
        @pytest.fixture(scope="module")
        def endpoint():
            yield
            time.sleep(1)
            events.log("deleted")
        def test_a(endpoint):
            events.log("running")
            time.sleep(600)
        """
    process = project.build(tests).start("debug", "demo", stdin=subprocess.DEVNULL)
    wait_until(project.events)
    send(process.pid, signal.SIGINT)
    assert (project.finish(process).code, project.events()) == (2, ["running", "deleted"])
