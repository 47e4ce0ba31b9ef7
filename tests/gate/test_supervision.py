"""Shards that hang where their own watchdog cannot help."""

import signal
import subprocess
import time

import pytest

from pytest_relgate._protocol.events import AttemptStarted, EnvironmentInfo, SessionFinished, Waiting
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from relgate.run.supervision import Supervisor


@pytest.fixture
def history(tmp_path):
    return History(Journal(tmp_path / "journal"))


def test_a_stuck_worker_is_killed_unless_it_is_waiting(history):
    with subprocess.Popen(["sleep", "600"]) as stuck, subprocess.Popen(["sleep", "600"]) as waiting:
        try:
            for name, process in (("stuck", stuck), ("waiting", waiting)):
                history.journal.write(
                    AttemptStarted(name, "test", "", time_limit=10, pid=process.pid, at=time.time() - 100)
                )
            history.journal.write(Waiting("waiting", "quota", at=time.time() - 99))
            assert Supervisor(history, 10).look() == ""
            assert (stuck.wait(60), waiting.poll()) == (-signal.SIGKILL, None)
        finally:
            stuck.kill()
            waiting.kill()
    assert history.refresh().attempts["stuck"].judge()[:2] == ("failed", "Past its time limit of 10 s.")


def test_a_shard_that_never_collects_or_never_exits_is_ended(history):
    supervisor = Supervisor(history, 0, grace=-1)
    assert "collecting" in supervisor.look()
    history.journal.write(EnvironmentInfo("3.9", {}, [], ""))
    assert supervisor.look() == ""
    history.journal.write(SessionFinished(0))
    assert "did not exit" in supervisor.look()


def test_a_line_that_a_killed_writer_left_unfinished_costs_no_other_record(history, tmp_path):
    (tmp_path / "journal").write_text('{"record": "Fini')
    assert history.refresh().finished is None
    history.journal.write(SessionFinished(0))
    assert history.refresh().finished == SessionFinished(0)
