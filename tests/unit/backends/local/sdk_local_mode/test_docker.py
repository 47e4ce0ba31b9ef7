"""Tests of the stand-in docker's command line."""

from pytest_relgate._protocol import variables
from pytest_relgate._protocol.events import InfraError
from pytest_relgate._protocol.journal import Journal
from relgate.backends.local.sdk_local_mode import compose, docker


def test_a_crash_is_an_infrastructure_error_of_the_test(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(variables.JOURNAL, str(tmp_path / "journal.jsonl"))
    monkeypatch.setenv(variables.WORKER, "gw0")
    monkeypatch.setattr(compose, "up", lambda *arguments, **options: 1 / 0)
    assert docker.main([str(tmp_path), "py39", "1", "compose", "-f", "compose.yaml", "up"]) == 1
    [event] = Journal(tmp_path / "journal.jsonl").read()
    assert isinstance(event, InfraError)
    assert "LocalBackendError: The backend failed with ZeroDivisionError" in capsys.readouterr().err
