"""The guard in conftest.py, which keeps the unit tests quick and away from AWS."""

from pathlib import Path

import pytest


@pytest.fixture
def run_guarded(pytester):
    pytester.makeconftest(Path(__file__).with_name("conftest.py").read_text())
    return lambda source: pytester.inline_runsource(source, "--assert=plain", "--disable-plugin-autoload")


def failures(recorded):
    return {report.when: report.longreprtext for report in recorded.getfailures()}


def test_starting_a_process_fails_a_unit_test(run_guarded):
    recorded = run_guarded("""
        import subprocess
        def test_it():
            subprocess.run(["true"])
    """)
    assert "must not start a process" in failures(recorded)["call"]


def test_connecting_fails_a_unit_test_even_if_the_error_is_swallowed(run_guarded):
    recorded = run_guarded("""
        import contextlib, socket
        def test_it():
            with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
                with contextlib.suppress(BaseException):
                    client.connect(server.getsockname())
    """)
    assert "must not connect a socket" in failures(recorded)["teardown"]
