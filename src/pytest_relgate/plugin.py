"""The plugin's entry. Under a plain pytest it adds only the markers and fixtures."""

from __future__ import annotations

import os
from pathlib import Path

import pytest

from pytest_relgate import lifeline, loopback, markers, sdk
from pytest_relgate.collection import Collection
from pytest_relgate.fixtures import SHARD
from pytest_relgate.journal import JOURNAL_VARIABLE
from pytest_relgate.runner import Runner
from pytest_relgate.scheduler import Controller
from pytest_relgate.settings import SETTINGS_VARIABLE, Settings
from pytest_relgate.shard import Shard
from pytest_relgate.watch import Watch

pytest_plugins = ["pytest_relgate.fixtures"]

_WATCH = pytest.StashKey[Watch]()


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


def _join_shard(config: pytest.Config, settings_path: str | None) -> Shard | None:
    if settings_path and SHARD not in config.stash:
        shard = config.stash[SHARD] = Shard(Settings.load(Path(settings_path)))
        os.environ.update({SETTINGS_VARIABLE: settings_path, JOURNAL_VARIABLE: shard.settings.journal})
        lifeline.follow(shard.settings.lifeline)
        if shard.settings.backend == "local":
            loopback.confine()
        sdk.install()
        config.stash[_WATCH] = Watch(shard)
        config.stash[_WATCH].install()
    return config.stash.get(SHARD, None)
