"""Running a small suite through pytester, with the settings that the driver would give its shard."""

import os
from dataclasses import dataclass

import pytest

from pytest_relgate._protocol import variables
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.needs import Capabilities
from pytest_relgate._protocol.shard_config import ShardConfig, WorkerSpec


@dataclass
class ShardRun:
    """What pytest printed and returned, and what the plugin wrote to the journal."""

    result: pytest.RunResult
    history: History

    @property
    def attempts(self):
        """The attempts at tests in the order of their start, without the teardown of each session."""
        return [attempt for attempt in self.history.attempts.values() if attempt.started.test]

    @property
    def names(self):
        return [attempt.started.test.rpartition("::")[2] for attempt in self.attempts]

    def attempt(self, name):
        [attempt] = [attempt for attempt in self.attempts if attempt.started.test.endswith(f"::{name}")]
        return attempt

    def phases(self, name):
        return {phase.when: phase.outcome for phase in self.attempt(name).phases}

    def messages(self, name):
        return [phase.message for phase in self.attempt(name).phases if phase.message]


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    """Run pytest with the plugin. It gets a new process, since joining a shard changes a process for good."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "PYTEST_XDIST_")) or name in variables.OF_A_WORKER:
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *arguments):
        pytester.makepyfile(test_demo=source)
        # Without rewriting, pytest can use the bytecode that Python has cached, and starts sooner.
        options = "-p", "pytest_relgate.plugin", "--strict-markers", "--assert=plain"
        return pytester.runpytest_subprocess(*options, *arguments, timeout=300)

    return run


@pytest.fixture
def run_shard(run_pytest, tmp_path):
    """Run pytest as one shard. With `xdist` each region gets a worker, as in a run and unlike in `debug`."""

    def run(source, *arguments, regions=("us-west-2",), xdist=False, **settings):
        config = ShardConfig(
            run_id="run-1",
            shard="demo.py39",
            suite="demo",
            backend="local",
            journal=str(tmp_path / "journal.jsonl"),
            regions={region: Capabilities("py39", region) for region in regions},
            worker_specs=[WorkerSpec(region) for region in regions if xdist],
            loopback_only=True,
            shared=str(tmp_path),
            **settings,
        )
        config.save(tmp_path / "settings.json")
        options = f"--relgate-settings={tmp_path / 'settings.json'}", "--continue-on-collection-errors"
        result = run_pytest(source, *options, *arguments)
        return ShardRun(result, History(Journal(config.journal)).refresh())

    return run
