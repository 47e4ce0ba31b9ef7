"""The plugin's entry point. Under a plain pytest it adds only the markers and the fixtures.

Under the gate it observes pytest, and never runs, repeats or replaces a test. Each retry and each
failover is a new pytest that the driver starts.

Python may have imported this package before pytest starts, hence: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
from typing import Any, Generator

import pytest

from pytest_relgate import _aws_suite_options, markers
from pytest_relgate._aws import interception, sdk
from pytest_relgate._hooks import compat
from pytest_relgate._hooks.collection import Collection
from pytest_relgate._hooks.exit_status import ExitStatus
from pytest_relgate._hooks.recording import Recorder
from pytest_relgate._hooks.scheduling import Controller
from pytest_relgate._process import locks, loopback
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._protocol import events, variables
from pytest_relgate._protocol.shard_config import ShardConfig
from pytest_relgate.fixtures import CONTEXT

pytest_plugins = ["pytest_relgate.fixtures"]

_SHARED_TESTS_ADVICE = (
    ' (if a hook must see every test in one process, add "-n0" to the suite\'s pytest_args in gate.toml)'
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("relgate").addoption(
        "--relgate-settings", metavar="FILE", help="run as one shard of a gate; relgate passes this itself"
    )


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None, Any, None]:
    """Join the shard before any conftest.py can call AWS."""
    options = early_config.known_args_namespace
    if options.relgate_settings:
        context = _join_shard(early_config, options.relgate_settings)
        compat.load_xdist(early_config, args)
        if not context.config.check_coverage:
            options.cov_fail_under = 0
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    markers.register(config)
    if not config.option.relgate_settings:
        return
    # Before xdist 1.31 a worker gets its options only after it has loaded the first conftest.py.
    context = config.stash.get(CONTEXT, None) or _join_shard(config, config.option.relgate_settings)
    _aws_suite_options.fill_in(
        config, has_image=bool(context.spec.image or context.config.values.get("image_uri"))
    )
    register, is_worker = config.pluginmanager.register, bool(compat.worker_input(config))
    collection = Collection(context, config)
    register(collection, "relgate-collection")
    if context.config.worker_specs:
        register(ExitStatus(context, config), "relgate-exit-status")
    if is_worker:
        compat.keep_node_ids(config)
        compat.show_no_progress(config)
        compat.send_events(config)
    if is_worker or not context.config.worker_specs:
        register(Recorder(context, config, collection), "relgate-recorder")
    else:
        register(Controller(context, config), "relgate-controller")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, None]:
    """Record the exit status once no hook can change it any more."""
    outcome = yield
    context = config.stash.get(CONTEXT, None)
    if context is None:
        return
    recorder, exit_status = map(config.pluginmanager.get_plugin, ("relgate-recorder", "relgate-exit-status"))
    if recorder:
        recorder.end_session()
    if not compat.worker_input(config):
        status = exit_status.record(outcome, "pytest") if exit_status else 0
        context.journal.write(events.SessionFinished(status))
    elif exit_status:
        shares_its_tests = context.config.worker_specs.count(context.spec) > 1
        exit_status.record(outcome, "a worker's session", _SHARED_TESTS_ADVICE if shares_its_tests else "")


def _join_shard(config: pytest.Config, config_path: str) -> WorkerContext:
    shard = ShardConfig.load(config_path)
    position = os.environ.pop(variables.WORKER_SPEC, None)
    if position is None:
        context = WorkerContext(shard, "main", shard.spec_of("", shard.first_region))
        locks.exit_with_driver(shard.driver_lock, whole_group=bool(shard.worker_specs))
    else:
        context = WorkerContext(shard, os.environ["PYTEST_XDIST_WORKER"], shard.worker_specs[int(position)])
    config.stash[CONTEXT] = context
    context.export(config_path)
    if shard.cache_dir:
        compat.set_cache_dir(config, shard.cache_dir)
    if shard.loopback_only:
        loopback.confine()
    sdk.install()
    interception.install(lambda: context)
    return context
