"""The plugin's entry. Under a plain pytest it adds only the markers and fixtures."""

from __future__ import annotations

import os
from pathlib import Path

import pytest

from pytest_relgate import markers
from pytest_relgate._aws import sdk
from pytest_relgate._aws.interception import BotocoreInterceptor
from pytest_relgate._hooks.collection import Collection
from pytest_relgate._hooks.runner import Runner
from pytest_relgate._hooks.scheduler import Controller
from pytest_relgate._process import loopback, parent_watch
from pytest_relgate._process.context import ShardContext
from pytest_relgate._protocol.journal import JOURNAL_VARIABLE
from pytest_relgate._protocol.shard_config import SETTINGS_VARIABLE, ShardConfig
from pytest_relgate.fixtures import SHARD

pytest_plugins = ["pytest_relgate.fixtures"]

_WATCH = pytest.StashKey[BotocoreInterceptor]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("relgate").addoption(
        "--relgate-settings", metavar="FILE", help="run as one shard of a gate; relgate passes this itself"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start watching before any conftest can call AWS."""
    _join_shard(early_config, early_config.known_args_namespace.relgate_settings)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    markers.register(config)
    shard = _join_shard(config, config.getoption("relgate_settings"))
    if shard is None:
        return
    config.pluginmanager.register(Collection(shard, config), "relgate-collection")
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Runner(shard, config.stash[_WATCH], config), "relgate-runner")
    else:
        config.pluginmanager.register(Controller(shard, config), "relgate-controller")


def _join_shard(config: pytest.Config, settings_path: str | None) -> ShardContext | None:
    if settings_path and SHARD not in config.stash:
        shard = config.stash[SHARD] = ShardContext(ShardConfig.load(Path(settings_path)))
        os.environ.update({SETTINGS_VARIABLE: settings_path, JOURNAL_VARIABLE: shard.settings.journal})
        parent_watch.follow(shard.settings.lifeline)
        if shard.settings.backend == "local":
            loopback.confine()
        sdk.install()
        config.stash[_WATCH] = BotocoreInterceptor(shard)
        config.stash[_WATCH].install()
    return config.stash.get(SHARD, None)
