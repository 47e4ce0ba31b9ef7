"""What a run shows while it goes, in a terminal and without one."""

import contextlib
import os
import pty
import re
import termios
import threading

import pytest

from harness import wait_until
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

COLOUR = re.compile(r"\x1b\[(?:\d+;)*[349]\d[\d;]*m")
ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
TESTS = """
    import pathlib, time
    def test_breaks(): raise ValueError("[bold]no[/bold] \\x1b]0;title\\x07")
    def test_slow():
        while not pathlib.Path({flag!r}).exists(): time.sleep(0.05)
"""


class Screen:
    """A pseudo-terminal, and all that was written to it."""

    def __init__(self):
        self.master, self.slave = pty.openpty()
        termios.tcsetwinsize(self.slave, (30, 100))
        self.data = b""
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        with os.fdopen(self.master, "rb", buffering=0) as file:
            try:
                while chunk := file.read(4096):
                    self.data += chunk
            except OSError:  # the last writer is gone
                return

    def close(self):
        os.close(self.slave)
        self.reader.join()

    @property
    def raw(self):
        return self.data.decode(errors="replace")

    @property
    def text(self):
        return ESCAPE.sub("", self.raw).replace("\r", "")


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_a_live_table_and_ends_with_the_decision(repo, tmp_path, no_colour):
    screen, flag = Screen(), tmp_path / "go-on"
    repo.create(TESTS.format(flag=str(flag)))
    repo.variables = {"TERM": "xterm", "NO_COLOR": no_colour}
    into_terminal = ["sh", "-c", 'exec "$@" >"$0" 2>&1', os.ttyname(screen.slave)]
    process = repo.start("run", "--workers", "1", under=into_terminal)
    try:
        for pattern in (
            r"failed  test_breaks .*ValueError: \[bold\]no",
            r"demo +py39 +1/2 +1 failed, 1 running",
            r"test_slow \(demo, py39\) +running +\d",
        ):
            wait_until(lambda: re.search(pattern, screen.text) or process.poll() is not None)  # noqa: B023
            assert re.search(pattern, screen.text), screen.text
    finally:
        flag.touch()
        run = repo.finish(process)
        screen.close()
    run.expect("NO-GO")
    decision, reason, next_command = screen.text.splitlines()[-3:]
    assert decision == "NO-GO (local)"
    assert reason.startswith("  test_breaks failed")
    assert next_command.startswith("Next: nox -s demo")
    assert bool(COLOUR.search(screen.raw)) != bool(no_colour)
    assert "\x1b]" not in screen.raw
    assert screen.raw.rindex("\x1b[?25h") > screen.raw.rindex("\x1b[?25l"), "the cursor stays hidden"


@pytest.fixture
def shard(tmp_path):
    tickets = [("test_a", "us-west-2"), ("test_b", "us-west-2")]
    return ShardProgress("demo", "py39", tickets, [History(Journal(tmp_path / "journal.jsonl"))])


def test_plain_lines_tell_of_a_wait_and_of_a_failure_before_its_teardown(shard, tmp_path, capsys):
    with Progress([shard], tmp_path / "installs") as progress:

        def after(*records):
            capsys.readouterr()
            for record in records:
                shard.histories[0].journal.write(record)
            progress.update()
            return capsys.readouterr().out

        waiting = after(AttemptStarted("1", "test_a", "us-west-2"), Waiting("1", "quota for ml.c5.xlarge"))
        assert waiting == "waiting test_a (demo, py39, us-west-2) for quota for ml.c5.xlarge\n"
        assert after() == ""
        failure = after(Waiting("1", ""), PhaseFinished("1", "call", "failed", "boom"))
        assert re.fullmatch(r"failed  test_a \(demo, py39, us-west-2\) .* s: boom\n", failure)
        assert after(AttemptEnded("1")) == ""


def test_a_terminal_that_is_gone_does_not_end_the_run(shard, tmp_path, monkeypatch):
    master, slave = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with contextlib.suppress(OSError), os.fdopen(slave, "w") as stdout, contextlib.redirect_stdout(stdout):
        survived = False
        with Progress([shard], tmp_path / "installs") as progress:
            os.close(master)
            progress.update(cancelled="the run was interrupted (SIGHUP)")
        survived = True
    assert survived


def test_plain_lines_say_now_and_then_how_the_run_stands(shard, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(PlainLines, "period", 0)
    shard.histories[0].journal.write(AttemptStarted("1", "test_a", "us-west-2"))
    with Progress([shard], tmp_path / "installs"):
        pass
    assert ": 1 queued, 1 running\n  test_a (demo, py39, us-west-2)  running" in capsys.readouterr().out


def test_a_test_that_fails_over_counts_once_where_it_is_now(shard):
    for record in (
        AttemptStarted("1", "test_a", "us-west-2", at=0),
        InfraError("1", "no capacity"),
        AttemptEnded("1"),
        AttemptStarted("2", "test_a", "us-east-1", at=10),
        Job("2", "training", "job-1", "us-east-1", "InProgress", "Pending", created=40),
    ):
        shard.histories[0].journal.write(record)
    shard.histories[0].refresh()
    assert shard.counts() == {"us-east-1": {"waiting": 1}, "us-west-2": {"queued": 1}}
    assert list(shard.activities(100)) == [
        ("test_a (demo, py39, us-east-1)", "waiting", "1 min 30 s"),
        ("  for capacity in us-east-1", "", ""),
        ("  job job-1", "Pending", "1 min 00 s"),
    ]
