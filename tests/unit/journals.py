"""The events that the plugin would write, for tests that start no pytest."""

from pytest_relgate._protocol import events
from pytest_relgate._protocol.events import Phase, PhaseResult
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.needs import Capabilities
from pytest_relgate._protocol.shard_config import ShardConfig
from unit.builders import WEST, node_id

ENVIRONMENT = events.EnvironmentInfo("3.9.1", {"boto3": "1.0"}, [], "")
FINISHED = events.SessionFinished(0)


def a_config(*tests, regions=(WEST,), **fields):
    defaults = {
        "run_id": "run-1",
        "shard": "demo.py39",
        "suite": "demo",
        "backend": "local",
        "journal": "",
        "regions": {region: Capabilities("py39", region) for region in regions},
        "planned": {node_id(test): [*regions] for test in tests},
    }
    return ShardConfig(**defaults | fields)


def started(name, attempt="1", *, worker="gw0", **fields):
    """An empty name starts the teardown of the worker's session."""
    return events.AttemptStarted(attempt, name and node_id(name), WEST, worker, pid=1, at=100, **fields)


def phase(when, result="passed", message="", *, attempt="1", **fields):
    return events.PhaseFinished(attempt, Phase(when), PhaseResult(result), message, **fields)


def ended(attempt="1"):
    return events.AttemptEnded(attempt, at=110)


def ran(name, result="passed", message="", **fields):
    """Return the events of a whole attempt, whose id is the test's name."""
    return [started(name, name), phase("call", result, message, attempt=name, **fields), ended(name)]


def history_of(*journal_events):
    history = History(Journal(""))
    for event in journal_events:
        history.add(event)
    return history
