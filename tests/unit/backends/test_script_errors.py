"""Finding a script's own error in the logs that SDK 3's driver, torchrun and the toolkit write."""

import pytest

from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.resources import ResourceKind
from relgate.backends import job_logs, script_errors
from relgate.backends.job_tracker import JobTracker

START = "Executing command: /usr/bin/python3 train.py"
DRIVER = """Command failed with exit code 1. Traceback: Traceback (most recent call last):
  File "/opt/ml/input/data/sm_drivers/common/utils.py", line 198, in execute_commands
    raise subprocess.CalledProcessError(exitcode, commands)
subprocess.CalledProcessError: Command '['python3', 'train.py']' returned non-zero exit status 1.
++ handle_error
An error occurred with exit code 1"""
TORCHRUN = """Traceback (most recent call last):
File "/usr/bin/torchrun", line 8, in <module>
raise ChildFailedError(
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
train.py FAILED"""


def raised(error, source="main()", prefix=""):
    lines = ["Traceback (most recent call last):", 'File "train.py", line 3, in <module>', source, error]
    return "\n".join(prefix + line for line in lines)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (raised("ValueError: boom"), "ValueError: boom"),
        (raised("AssertionError"), "AssertionError"),
        (raised("__main__.Broken: mine", "x: int = f()"), "__main__.Broken: mine"),
        (raised("socket.gaierror: unknown", "import torch.Tensor"), "socket.gaierror: unknown"),
        (raised("ValueError: boom", "MAX: int = f()"), "ValueError: boom"),
        (raised("KeyError: 'a'", prefix="[rank1]: ") + "\n" + TORCHRUN, "KeyError: 'a'"),
        (raised("KeyError: 'a'", prefix="[1,mpirank:0,algo-1]<stderr>:"), "KeyError: 'a'"),
        (raised("\x1b[31mOSError\x1b[0m: red"), "OSError: red"),
        (raised("KeyError: 'a'") + "\nDuring handling...\n" + raised("OSError: b"), "OSError: b"),
        (
            raised("ValueError: first line") + "\nNote: second line",
            "ValueError: first line Note: second line",
        ),
        (raised("AssertionError:") + "\nNot equal\n\na\nb\nc", "AssertionError: Not equal … c"),
        (raised("ImportError: handled") + "\nToo inaccurate.", "ImportError: handled Too inaccurate."),
        (raised("OSError: real") + "\nException ignored in: x\n" + raised("KeyError: 1"), "OSError: real"),
        (raised("ExceptionGroup: all", prefix="| ") + "\n+-+-- 1 --\n| OSError: one", "ExceptionGroup: all"),
        ("epoch 1\nCommand failed with exit code -11. Traceback:", "It was killed by SIGSEGV."),
        ("++ python train.py\nThe data is empty.\n+++ handle_error", "The data is empty."),
        ("++ false\n+++ handle_error", None),
        ("ERROR: Invalid requirement: 'a b'\na b\n^", "ERROR: Invalid requirement: 'a b'"),
        (TORCHRUN, None),
        (raised("subprocess.CalledProcessError: mine"), "subprocess.CalledProcessError: mine"),
        ('File "train.py", line 1\ndef (\n^\nSyntaxError: invalid syntax', "SyntaxError: invalid syntax"),
        ("epoch 1\nThe data is empty.\n", "The data is empty."),
        ("", None),
    ],
)
def test_the_scripts_error_is_found_before_those_of_its_launchers(output, expected):
    found = script_errors.find(f"{START}\n{output}\n{DRIVER}".splitlines())
    assert (found and found[1]) == expected


@pytest.mark.parametrize(
    ("output", "exit_code", "expected"),
    [
        (raised("OOM: 12 GiB wanted"), 1, "OOM: 12 GiB wanted"),
        (raised("__main__.bad_data: row 1"), 1, "__main__.bad_data: row 1"),
        (raised("INFO: another rank\nKeyError: 1"), 1, "KeyError: 1"),
        (raised("ValueError: no order #0153 here"), 1, "ValueError: no order #0153 here"),
        ("#015 1/2#015 2/2\n" + raised("KeyError: 1") + "\nloss: 0.1", 1, "KeyError: 1"),
        (raised("AssertionError: ") + "\nNot equal", 1, "AssertionError: Not equal"),
        ("ERROR:root:going on\n" + raised("KeyError: 1") + "\nNo data.", 1, "KeyError: 1 No data."),
        (raised("KeyError: 1"), -9, "It was killed by SIGKILL."),
    ],
)
def test_the_scripts_error_is_found_before_the_toolkits_report(output, exit_code, expected):
    log = f'{output}\nERROR Reporting training FAILURE\nExitCode {exit_code}\nErrorMessage ""'
    assert script_errors.find(log.splitlines()).text == expected


def test_a_log_without_an_error_has_none():
    assert script_errors.find(["Error: 0.25", "Done"]) is None


class FakeLogs:
    def __init__(self, **hosts):
        self._hosts = hosts

    def pages(self, *_, **__):
        return [{"logStreamName": name} for name in self._hosts]

    def call(self, service, region, operation, **parameters):
        time, text = self._hosts[parameters["logStreamName"]]
        lines = text.splitlines()[-parameters["limit"] :]
        return {"events": [{"timestamp": time, "message": line} for line in lines]}


@pytest.mark.parametrize(
    ("status", "expected"), [("Failed", "KeyError: 'cause' (train.py, line 3)"), ("Completed", "")]
)
def test_the_first_error_of_any_host_is_kept_with_a_failed_job(status, expected):
    noise, records = "\nstopping" * 100, []
    logs = FakeLogs(
        first=(2, raised("OSError: peer is gone")), second=(1, raised("KeyError: 'cause'") + noise)
    )
    JobTracker(records.append, logs).add_log_tail(Job("a", ResourceKind.TRAINING, "x", "us-west-2", status))
    assert [job.script_error for job in records] == [expected]


def test_a_lost_connection_is_not_the_cause_even_if_its_host_has_logged_it_first():
    lost = raised("RuntimeError: [pair.cc:598] Connection closed by peer [10.0.0.2]:7330")
    logs = FakeLogs(first=(1, lost), second=(2, raised("KeyError: 'cause'")))
    job = Job("a", ResourceKind.TRAINING, "x", "us-west-2", "Failed")
    assert job_logs.read_tail(logs, job)[1] == "KeyError: 'cause' (train.py, line 3)"
