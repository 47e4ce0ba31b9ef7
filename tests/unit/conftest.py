import os
import socket
import subprocess

import pytest


@pytest.fixture(autouse=True)
def no_process_or_connection(monkeypatch):
    """Fail a test that starts a process or connects a socket, even if the code under test hides the error."""
    refused = []

    def forbid(owner, name, action):
        def refuse(*arguments, **options):
            refused.append(f"A unit test must not {action}. Use a fake, or move the test to tests/e2e.")
            pytest.fail(refused[-1])

        monkeypatch.setattr(owner, name, refuse)

    forbid(subprocess.Popen, "__init__", "start a process")
    for name in ("fork", "forkpty", "posix_spawn", "posix_spawnp", "system"):
        forbid(os, name, "start a process")
    for name in ("connect", "connect_ex"):
        forbid(socket.socket, name, "connect a socket")
    yield
    if refused:
        pytest.fail(refused[0], pytrace=False)
