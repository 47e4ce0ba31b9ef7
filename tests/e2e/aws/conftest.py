import pytest

from proxy import Proxy


@pytest.fixture
def intercept(repo):
    """Return a function that puts a proxy with this rule between the project and its `relgate serve`."""
    proxies = []

    def start(rule):
        proxies.append(Proxy(repo.variables["AWS_ENDPOINT_URL"], rule))
        repo.variables |= {"AWS_ENDPOINT_URL": proxies[-1].endpoint, "AWS_MAX_ATTEMPTS": "2"}
        return proxies[-1]

    yield start
    for proxy in proxies:
        proxy.stop()
