"""`--backend aws` over the wire, against `relgate serve`."""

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
