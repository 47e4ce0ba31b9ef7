"""What a run shows in a terminal while it goes."""

import contextlib
import os
import pty
import re
import termios
import threading

import pytest

from harness import wait_until
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from relgate.report.progress import Progress, ShardProgress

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
            except OSError:  # The last writer is gone.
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


def test_a_terminal_that_is_gone_does_not_end_the_run(tmp_path, monkeypatch):
    tests = [("test_a", "us-west-2"), ("test_b", "us-west-2")]
    shard = ShardProgress("demo", "py39", tests, [History(Journal(tmp_path / "journal.jsonl"))])
    master, slave = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with contextlib.suppress(OSError), os.fdopen(slave, "w") as stdout, contextlib.redirect_stdout(stdout):
        survived = False
        with Progress([shard], tmp_path / "installs") as progress:
            os.close(master)
            progress.update(cancelled="the run was interrupted (SIGHUP)")
        survived = True
    assert survived
