"""What keeps the backend from starting."""

import socket

import pytest

from relgate.backends.local.launch import LocalServer
from relgate.errors import GateError


def test_a_port_in_use_is_an_error_with_a_remedy(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(GateError, match="Choose another port"),
    ):
        LocalServer(folder=tmp_path, runtimes={}, port=taken.getsockname()[1]).__enter__()


def test_a_misspelt_kind_of_host_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RELGATE_HOSTS", "process")
    with pytest.raises(GateError, match='Did you mean "processes"'):
        LocalServer(folder=tmp_path, runtimes={}).__enter__()
