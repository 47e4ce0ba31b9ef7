"""`run_in_runtime`: how a command's end is asserted, and that nothing outlives it."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import wait_until
from pytest_relgate._process import commands
from pytest_relgate._protocol.runtime import Runtime

# Starts a child, a child in its own session and a daemon with a child of its own, and lists all pids.
FAMILY = """
import os, subprocess, sys, time
from pathlib import Path

pids = [os.getpid(), os.getppid()]
pids += [subprocess.Popen(["sleep", "600"], start_new_session=new).pid for new in (False, True)]
daemon = "trap '' TERM; (sleep 600 & echo $!; exec >&-; wait) & echo $!"
shell = subprocess.Popen(["sh", "-c", daemon.replace("600", "600 >&-")], stdout=-1, start_new_session=True)
pids += map(int, shell.communicate()[0].split())
print("the family is complete")
Path(sys.argv[1] + ".new").write_text(" ".join(map(str, pids)))
Path(sys.argv[1] + ".new").rename(sys.argv[1])
time.sleep(float(sys.argv[2]))
"""


@pytest.fixture
def journal():
    return []


@pytest.fixture
def run(journal):
    runtime = Runtime("env", sys.executable, "3", "lock")
    context = SimpleNamespace(
        runtime=runtime, attempt_id="one", journal=SimpleNamespace(write=journal.append)
    )
    return lambda *arguments, **options: commands.run(context, arguments, **options)


def alive(listing):
    pids = listing.read_text().split()
    assert len(pids) == 6
    return [pid for pid in pids if is_running(pid)]


def is_running(pid):
    try:
        return Path("/proc", str(pid), "stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_success_gives_both_streams_and_puts_them_in_the_report(run, journal, capsys, tmp_path):
    script = "import os; print(os.getcwd(), os.environ['GIVEN']); os.write(2, b'not utf-8: \\xff')"
    done = run("-c", script, cwd=tmp_path, env={"GIVEN": "a b"}).succeeded()
    assert (done.stdout, done.stderr) == (f"{tmp_path} a b\n", "not utf-8: \ufffd")
    for shown in (capsys.readouterr().out, journal[-1].text):
        assert f"[stdout]\n{tmp_path} a b\n[stderr]\nnot utf-8: \ufffd" in shown


def test_the_command_sees_the_runtime_and_not_the_tests_path(run, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/of/the/tests")
    script = "import shutil, sys; print(shutil.which('python'), '/of/the/tests' in sys.path)"
    assert run("-c", script).stdout.split() == [str(Path(sys.executable).with_name("python")), "False"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("print('out' + 'put'); exit(3)", r"(?s)exited with status 3.*output"),
        ("import os; os.kill(os.getpid(), 9)", "ended by signal 9"),
        ("import os; os.killpg(0, 15)", "ended by signal 15"),
        ("print('x' * 10**6 + 'the end'); exit(1)", r"without its first \d+ characters\]\nx+the end"),
    ],
)
def test_any_other_end_is_no_success(run, script, message):
    with pytest.raises(AssertionError, match=message) as failure:
        run("-c", script).succeeded()
    assert len(str(failure.value)) < 4000


def test_a_missing_script_is_no_refusal(run):
    with pytest.raises(AssertionError, match="did not give the reason"):
        run("deleted.py", "--size", "-1").refused("--size")


def test_nothing_outlives_a_command_that_ends(run, tmp_path):
    run("-c", FAMILY, tmp_path / "pids", 0).succeeded()
    assert alive(tmp_path / "pids") == []


def test_the_time_limit_fails_with_the_output_and_leaves_nothing(run, tmp_path, monkeypatch):
    wait = subprocess.Popen.wait

    def once_started(process, timeout=None):
        wait_until((tmp_path / "pids").exists)
        return wait(process, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", once_started)
    with pytest.raises(AssertionError, match=r"(?s)time limit of 0.1 s.*\[stdout\]\nthe family is complete"):
        run("-c", FAMILY, tmp_path / "pids", 600, timeout=0.1)
    assert alive(tmp_path / "pids") == []


def test_a_daemon_that_ends_vanishes_while_the_command_runs(run):
    script = """
import os, subprocess, time
pid = int(subprocess.check_output("sleep 0.1 & echo $!", shell=True))
while os.path.exists(f"/proc/{pid}"):
    time.sleep(0.01)
"""
    run("-c", script, timeout=300).succeeded()


@pytest.mark.parametrize("victim", ["worker", "run"])
def test_nothing_outlives_a_sigkill(repo, tmp_path, victim):
    listing, worker = tmp_path / "pids", tmp_path / "worker"
    tests = f"""
        import os, pathlib

        def test_refusal(run_in_runtime):
            run_in_runtime(["-c", "exit('no ' + 'way')"]).refused("another way", status=1)

        def test_sleeper(run_in_runtime):
            pathlib.Path({str(worker)!r}).write_text(str(os.getpid()))
            run_in_runtime(["-c", {FAMILY!r}, {str(listing)!r}, 600])
    """
    gate = repo.create(tests, env="py38").start("run", "demo", "--workers", 1)
    try:
        wait_until(lambda: listing.exists() or gate.poll() is not None)
        assert len(alive(listing)) == 6
        os.kill(int(worker.read_text()) if victim == "worker" else gate.pid, signal.SIGKILL)
        wait_until(lambda: not alive(listing))
    finally:
        done = repo.finish(gate)
    if victim == "worker":
        assert done.outcomes() == {"test_refusal": "failed", "test_sleeper": "failed"}
        assert "no way" in (repo.latest / "junit.xml").read_text()
