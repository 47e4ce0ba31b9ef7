import os

import pytest

from harness import ENVS_DIR, Repo
from relgate import config
from relgate.run import envs


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "project").mkdir()
    return Repo(tmp_path / "project")


@pytest.fixture(scope="session")
def install_light(tmp_path_factory):
    """`install_light(env, half)` gives that half of a light env, installed."""
    os.environ[envs.HOME_VARIABLE] = ENVS_DIR
    project = config.load(Repo(tmp_path_factory.mktemp("light")).create(listed=False).root)

    def install(env, kind):
        half = envs.locate(project, env, kind)
        envs.install(half, print)
        return half

    return install


@pytest.fixture(scope="session")
def light_runtime(install_light):
    return install_light("py39", "runtime").runtime()


@pytest.fixture(scope="session")
def light_sdk(install_light):
    return install_light("py39", "sdk").python
