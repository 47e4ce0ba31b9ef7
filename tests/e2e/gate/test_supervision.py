"""The driver enforces time limits even when a worker hangs."""

import signal
import subprocess
import time

import pytest

from pytest_relgate._protocol import events
from pytest_relgate._protocol.journal import Journal
from relgate.backends.client import AwsClient
from relgate.run import supervision
from relgate.run.supervision import Supervisor
from relgate.verdict import outcomes


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def start_test(journal):
    """Return a function that starts a process which ignores SIGUSR2 and is 90 s past its time limit."""
    processes = []

    def start(name):
        ignore = lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # noqa: E731
        processes.append(subprocess.Popen(["sleep", "600"], preexec_fn=ignore))
        journal.write(
            events.AttemptStarted(name, "test", "", name, 10, processes[-1].pid, at=time.time() - 100)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_a_stuck_worker_is_killed_unless_it_waits_for_quota_or_tears_down_a_wider_fixture(
    journal, start_test, monkeypatch
):
    monkeypatch.setattr(supervision, "UNWIND_SECONDS", 0.2)
    stuck, waiting, tearing_down = map(start_test, ("stuck", "waiting", "tearing down"))
    journal.write(events.Waiting("waiting", "quota", at=time.time() - 99))
    journal.write(events.FixtureRunning("tearing down", "model-1", teardown=True, at=time.time() - 99))
    with Supervisor(journal, AwsClient(), 3600) as supervisor:
        supervisor.wait_for(stuck)
    assert (stuck.poll(), waiting.poll(), tearing_down.poll()) == (-signal.SIGKILL, None, None)
    judged = {name: outcomes.of_attempt(attempt)[:2] for name, attempt in supervisor.history.attempts.items()}
    assert judged.pop("stuck") == ("failed", "Past its time limit of 10 s.")
    assert set(judged.values()) == {("missing", "")}


def test_a_wider_fixtures_teardown_is_held_to_the_suites_limit(journal, start_test, monkeypatch):
    monkeypatch.setattr(supervision, "UNWIND_SECONDS", 0)
    process = start_test("worker")
    journal.write(events.FixtureRunning("worker", "model-1", teardown=True, at=time.time() - 99))
    with Supervisor(journal, AwsClient(), 50) as supervisor:
        supervisor.wait_for(process)
    attempt = supervisor.history.attempts["worker"]
    assert outcomes.of_attempt(attempt).message == "Past its time limit of 50 s."
    assert attempt.fixture_teardown_failed


def test_a_shard_that_never_collects_or_never_exits_is_ended(journal, monkeypatch):
    monkeypatch.setattr(supervision, "GRACE_SECONDS", -2)
    with Supervisor(journal, AwsClient(), 1) as supervisor:
        assert "collecting" in supervisor.poll()
        journal.write(events.EnvironmentInfo("3.9", {}, [], ""))
        assert supervisor.poll() == ""
        journal.write(events.WorkerStarted("gw1"))
        assert "collecting" in supervisor.poll()
        journal.write(events.CollectionFinished("gw1", "", [], []))
        assert supervisor.poll() == ""
        journal.write(events.WorkerExited("gw1", crashed=False))
        assert "ending pytest's session" in supervisor.poll()
        journal.write(events.SessionFinished(0))
        assert "did not exit" in supervisor.poll()
