"""What a run shows while it goes, without a terminal."""

import re
import time

import pytest

from pytest_relgate._protocol.events import (
    AttemptEnded,
    AttemptStarted,
    InfraError,
    Job,
    PhaseFinished,
    Waiting,
)
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from relgate.report.progress import PlainLines, Progress, ShardProgress


@pytest.fixture
def shard(tmp_path):
    tests = [("test_a", "us-west-2"), ("test_b", "us-west-2")]
    return ShardProgress("demo", "py39", tests, [History(Journal(tmp_path / "journal.jsonl"))])


def test_plain_lines_tell_of_a_wait_and_of_a_failure_before_its_teardown(shard, tmp_path, capsys):
    with Progress([shard], tmp_path / "installs") as progress:

        def after(*events):
            capsys.readouterr()
            for event in events:
                shard.histories[0].journal.write(event)
            progress.update()
            return capsys.readouterr().out

        assert after(AttemptStarted("1", "test_a", "us-west-2"), Waiting("1", "a moment", at=2**40)) == ""
        waiting = after(Waiting("1", ""), Waiting("1", "quota for ml.c5.xlarge", at=time.time() - 5))
        assert waiting == "waiting test_a (demo, py39, us-west-2) for quota for ml.c5.xlarge\n"
        assert after() == ""
        failure = after(Waiting("1", ""), PhaseFinished("1", "call", "failed", "boom"))
        assert re.fullmatch(r"failed  test_a \(demo, py39, us-west-2\) .* s: boom\n", failure)
        assert after(AttemptEnded("1")) == ""


def test_plain_lines_say_now_and_then_how_the_run_stands(shard, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(PlainLines, "period", 0)
    shard.histories[0].journal.write(AttemptStarted("1", "test_a", "us-west-2"))
    with Progress([shard], tmp_path / "installs"):
        pass
    assert ": 1 queued, 1 running\n  test_a (demo, py39, us-west-2)  running" in capsys.readouterr().out


def test_a_test_that_fails_over_counts_once_where_it_is_now(shard):
    for event in (
        AttemptStarted("1", "test_a", "us-west-2", at=0),
        InfraError("1", "no capacity"),
        AttemptEnded("1"),
        AttemptStarted("2", "test_a", "us-east-1", at=10),
        Job("2", "training", "job-1", "us-east-1", "InProgress", "Pending", created=40),
    ):
        shard.histories[0].journal.write(event)
    shard.histories[0].refresh()
    assert shard.counts() == {"us-east-1": {"waiting": 1}, "us-west-2": {"queued": 1}}
    assert list(shard.activities(100)) == [
        ("test_a (demo, py39, us-east-1)", "waiting", "1 min 30 s"),
        ("  for capacity in us-east-1", "", ""),
        ("  job job-1", "Pending", "1 min 00 s"),
    ]
