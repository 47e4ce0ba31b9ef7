"""What generated tests and fixtures do: log a step, fail in a chosen way, and patch things.

This file is copied into each generated suite. It reads the environment and opens its log on import,
so that it keeps working whatever the suite patches afterwards.
"""

import contextlib
import hashlib
import logging
import os
import sys
import unittest
import warnings
from pathlib import Path
from unittest import mock

import pytest

STATE = Path(os.environ["DIFFERENTIAL_STATE"])
REGION = os.environ.get("AWS_DEFAULT_REGION", "")
MUTE_WIDER_TEARDOWN_ERRORS = "DIFFERENTIAL_MUTE_WIDER_TEARDOWN_ERRORS" in os.environ
LONE_SURROGATE = "r\udce9.csv"

_log = os.open(STATE / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
called = set()


class WiderTeardownError(Exception):
    """An error in the teardown of a fixture that is wider than a function."""


def log(kind, subject):
    os.write(_log, f"{os.getpid()}\t{REGION}\t{kind}\t{subject}\n".encode())


def label(item):
    """Name a test by its function and parameters, which tell apart even tests with the same node id."""
    function = item.name.partition("[")[0]
    return f"{function}{sorted(item.callspec.params.items())}" if hasattr(item, "callspec") else function


def is_first_time(subject):
    """Return True only the first time that any process asks about this subject in this region."""
    try:
        (STATE / hashlib.sha256(f"{REGION} {subject}".encode()).hexdigest()).mkdir()
    except FileExistsError:
        return False
    return True


def act(action, subject):
    """Do what the generator chose for one step. The action "pass" does nothing."""
    if action == "fail" or (action == "flake" and is_first_time(subject)):
        raise AssertionError(f"{subject} failed")
    if action == "fail with a surrogate":
        raise ValueError(f"cannot read {LONE_SURROGATE}")
    if action == "print a surrogate":
        print(LONE_SURROGATE, file=sys.stderr)
        logging.getLogger("suite").warning("%s", LONE_SURROGATE)
    if action == "warn":
        warnings.warn("this is deprecated", DeprecationWarning, stacklevel=2)
    if action == "skip":
        pytest.skip("it does not apply")
    if action == "skip in unittest":
        raise unittest.SkipTest("it does not apply")
    if action == "xfail":
        pytest.xfail("it is known to fail")


def set_up(name, scope, action, user=""):
    log("setup", f"{scope} {name} {user}".strip())
    act(action, f"the set-up of {name} {user}")


def tear_down(name, scope, action, user=""):
    log("teardown", f"{scope} {name} {user}".strip())
    if scope == "function":
        act(action, f"the teardown of {name} {user}")
    elif action == "fail" or (action == "flake" and is_first_time(f"the teardown of {name}")):
        log("wider teardown error", name)
        if not MUTE_WIDER_TEARDOWN_ERRORS:
            raise WiderTeardownError(name)


def call(test, action, after=""):
    """Run a test's body. With `after`, it fails unless that test was called earlier in this process."""
    log("call", test)
    called.add(test.partition("[")[0])
    if after and after not in called:
        raise AssertionError(f"{test} needs the state that {after} leaves")
    act(action, test)


@contextlib.contextmanager
def _other_directory():
    before = Path.cwd()
    os.chdir(STATE)
    try:
        yield
    finally:
        os.chdir(before)


def patch(what):
    """Return a context manager that patches one of the things that tests often patch."""
    return {
        "nothing": contextlib.nullcontext,
        "environ": lambda: mock.patch.dict(os.environ, {"SUITE_MODE": "test"}),
        "empty environ": lambda: mock.patch.dict(os.environ, clear=True),
        "time": lambda: mock.patch("time.time", return_value=0.0),
        "json": lambda: mock.patch("json.dumps", return_value="{}"),
        "open": lambda: mock.patch("builtins.open", mock.mock_open(read_data="")),
        "directory": _other_directory,
        "uuid": lambda: mock.patch("uuid.uuid4", return_value=mock.Mock(hex="0" * 32)),
    }[what]()


def fails_session(session, when):
    """Return whether a session hook should fail the session now, and log the failure if so."""
    if session.config.option.collectonly:
        return False
    if when == "where tests ran" and not called:
        return False
    if when == "once" and (hasattr(session.config, "workerinput") or not is_first_time("the session")):
        return False
    log("session failure", when)
    return True
