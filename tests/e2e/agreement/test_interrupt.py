"""On Ctrl-C the fixtures are torn down, as under plain pytest."""

import os
import signal

import pytest

from harness import wait_until

TESTS = """
import time, pytest, events

@pytest.fixture(scope="session")
def account():
    yield
    events.log("session")

@pytest.fixture(scope="module")
def endpoint(account):
    yield
    events.log("module begins")
    time.sleep({seconds})
    events.log("module ends")

@pytest.fixture
def request_body(endpoint):
    yield
    events.log("function")

def test_before(endpoint): pass
def test_interrupted(request_body):
    events.log("test")
    time.sleep(600)
def test_after(): events.log("too late")
"""
OUTCOMES = {"test_before": "passed", "test_interrupted": "missing", "test_after": "missing"}


def wait_for(event, project, process):
    wait_until(lambda: event in project.events() or process.poll() is not None)
    assert event in project.events(), project.finish(process).output


@pytest.mark.parametrize(("send", "seconds"), [(os.kill, 1), (os.killpg, 6)], ids=["relgate", "its group"])
def test_the_teardown_runs_to_its_end(project, send, seconds):
    process = project.build(TESTS.format(seconds=seconds)).start("run", "--workers", 1)
    wait_for("test", project, process)
    send(process.pid, signal.SIGINT)
    assert project.finish(process).expect("INCOMPLETE", "SIGINT").outcomes() == OUTCOMES
    assert project.events() == ["test", "function", "module begins", "module ends", "session"]


def test_a_second_interrupt_gives_the_verdict_without_waiting_for_the_teardown(project):
    process = project.build(TESTS.format(seconds=120)).start("run", "--workers", 1)
    wait_for("test", project, process)
    os.killpg(process.pid, signal.SIGINT)
    wait_for("module begins", project, process)
    os.killpg(process.pid, signal.SIGINT)
    assert project.finish(process).expect("INCOMPLETE", "SIGINT").outcomes() == OUTCOMES
    assert "module ends" not in project.events()


@pytest.mark.parametrize("workers", [1, 2])
def test_an_interrupt_during_the_last_teardown_does_not_hide_its_failure(project, workers):
    tests = """
        import time, pytest, events
        @pytest.fixture(scope="session")
        def audit():
            yield
            if events.first_time("teardown"):
                events.log("teardown")
                time.sleep(600)
            assert 0, "three buckets leaked"
        def test_a(audit): time.sleep(1)
        def test_b(): pass
        """
    process = project.build(tests).start("run", "--workers", workers)
    wait_for("teardown", project, process)
    process.send_signal(signal.SIGINT)
    project.finish(process).expect("INCOMPLETE")
    project.relgate("run", "--resume").expect("NO-GO", "three buckets leaked")


def test_an_interrupt_after_the_last_test_is_not_a_go(project):
    hook = """
        import time, events
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput") and events.first_time("hook"):
                events.log("hook")
                time.sleep(600)
        """
    process = project.build("def test_a(): pass", {"suites/demo/conftest.py": hook}).start("run")
    wait_for("hook", project, process)
    process.send_signal(signal.SIGINT)
    run = project.finish(process).expect("INCOMPLETE", "did not reach its end")
    assert run.verdict["next_command"] == "nox -s release -- --resume"
    project.relgate("run", "--resume").expect("GO")
