"""These tests run `--backend aws` over HTTP, with `relgate serve` in place of AWS."""

import pytest

from server import Server


@pytest.fixture
def serve(repo):
    servers = []

    def start(*faults):
        servers.append(Server(repo, *faults))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
