import os

import pytest

from harness import ENVS_DIR, ROOT, Repo
from proxy import Proxy
from pytest_relgate._protocol import variables
from relgate import config
from relgate.envs import installer, venvs
from server import Server

QUICK_FOLDERS = [ROOT / "tests" / "unit", ROOT / "tests" / "plugin"]


def pytest_itemcollected(item):
    if not any(map(item.path.is_relative_to, QUICK_FOLDERS)):
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "project").mkdir()
    return Repo(tmp_path / "project")


@pytest.fixture
def serve(repo):
    """Return a function that starts `relgate serve` with these faults, in place of an AWS account."""
    servers = []

    def start(*faults):
        servers.append(Server(repo, *faults))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def install_light(tmp_path_factory):
    """Return a function `install(env, role)`, which installs a venv of a small test env and returns it."""
    os.environ[variables.ENVS_DIR] = ENVS_DIR
    project = config.load(Repo(tmp_path_factory.mktemp("light")).create(listed=False).root)

    def install(env, role):
        venv = venvs.locate(project, env, role)
        installer.install(venv, print)
        return venv

    return install


@pytest.fixture(scope="session")
def light_runtime(install_light):
    return install_light("py39", "runtime").runtime()


@pytest.fixture(scope="session")
def light_sdk(install_light):
    return install_light("py39", "sdk").python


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
