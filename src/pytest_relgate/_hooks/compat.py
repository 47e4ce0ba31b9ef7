"""Every use of a private part of pytest, pytest-xdist or execnet.

The driver refuses the versions in which these are not known to work. The differential test runs
on the oldest and the newest of the others.
"""

from __future__ import annotations

import contextlib
import functools
import marshal
import sys
from typing import Any, Callable, Sequence

import pytest
from _pytest.mark import deselect_by_keyword, deselect_by_mark
from _pytest.nodes import Node
from _pytest.warnings import catch_warnings_for_item

FixtureDef = Any
WorkerNode = Any  # xdist.workermanage.WorkerController
Finalizer = Callable[[], object]

# xdist names an item by its index. No session has this many, so it can name the end of a batch.
END_OF_BATCH = 2**31 - 1
_WORKER_EXIT_SECONDS = 60
_ROUTINE_EVENTS = ("logstart", "logfinish", "runtest_protocol_complete")
_PLAIN_TYPES = (type(None), bool, int, float, bytes)


# pytest


def matching(
    items: Sequence[pytest.Item], config: pytest.Config, keyword: str, markexpr: str
) -> list[pytest.Item]:
    """Return the items that these -k and -m select, apart from any that addopts or the command line has."""
    option, selected = config.option, list(items)
    theirs = option.keyword, option.markexpr
    option.keyword, option.markexpr = keyword, markexpr
    try:
        deselect_by_keyword(selected, config)
        deselect_by_mark(selected, config)
    finally:
        option.keyword, option.markexpr = theirs
    return selected


def set_cache_dir(config: pytest.Config, folder: str) -> None:
    """`-o cache_dir` would be an unknown option to a suite that turns the cache off."""
    config._inicache["cache_dir"] = folder


def declared_fixtures(item: pytest.Item) -> list[FixtureDef]:
    """Return the fixtures that the item is known to use before it runs."""
    by_name = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return [fixturedef for overrides in by_name.values() for fixturedef in overrides]


def requested_fixtures(item: pytest.Item) -> set[str]:
    """Return the names of the running item's fixtures, with those from `request.getfixturevalue`."""
    request = getattr(item, "_request", None)
    return set(getattr(request or item, "fixturenames", ()))


def overridden_fixtures(item: pytest.Item) -> list[FixtureDef]:
    """Return the fixtures that one of the same name replaces for the item, without requesting them."""
    overridden = []
    for name, overrides in getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).items():
        last_used = max(
            (position for position, fixturedef in enumerate(overrides) if name not in fixturedef.argnames),
            default=0,
        )
        overridden += overrides[:last_used]
    return overridden


def wrap_fixture_finalizers(fixturedef: FixtureDef, wrap: Callable[[Finalizer], Finalizer]) -> None:
    """Wrap each finalizer that the fixture registers, until `unwrap_fixture_finalizers`."""

    def addfinalizer(finalizer: Finalizer) -> None:
        type(fixturedef).addfinalizer(
            fixturedef, finalizer if _is_pytests_own(finalizer) else wrap(finalizer)
        )

    fixturedef.addfinalizer = addfinalizer


def unwrap_fixture_finalizers(fixturedef: FixtureDef) -> None:
    del fixturedef.addfinalizer


def wrap_collector_finalizers(
    session: pytest.Session, nextitem: pytest.Item | None, wrap: Callable[[Node, Finalizer], Finalizer]
) -> None:
    """Wrap the finalizers of the classes, modules, packages and session that end before `nextitem`."""
    staying = nextitem.listchain() if nextitem else []
    for node, (finalizers, _) in session._setupstate.stack.items():
        if not isinstance(node, pytest.Item) and node not in staying:
            finalizers[:] = [final if _is_pytests_own(final) else wrap(node, final) for final in finalizers]


def _is_pytests_own(finalizer: Finalizer) -> bool:
    """Return whether it does nothing, or only finishes a fixture, whose own finalizers are wrapped."""
    if isinstance(finalizer, functools.partial):
        return getattr(finalizer.func, "__qualname__", "") == "FixtureDef.finish"
    return getattr(finalizer, "__func__", None) is Node.teardown


def tear_down_session(session: pytest.Session) -> None:
    """Tear down what is still set up, under the suite's warning filters, as after pytest's last test."""
    with catch_warnings_for_item(session.config, session.config.hook, "runtest", None):
        session._setupstate.teardown_exact(None)


# pytest-xdist, in a worker


def worker_input(config: pytest.Config) -> dict[str, Any]:
    """Return what the controller has told this worker, which is nothing if this is not a worker."""
    return getattr(config, "workerinput", {})


def load_xdist(early_config: pytest.Config, arguments: Sequence[str]) -> None:
    """Load xdist even where plugins are not loaded automatically."""
    import_name = "xdist.plugin"
    if not early_config.pluginmanager.is_registered(sys.modules.get(import_name, import_name)):
        early_config.pluginmanager.import_plugin(import_name)
        # pytest-cov decides from the arguments known so far whether the tests are distributed.
        parsed = early_config._parser.parse_known_args(arguments)
        early_config.known_args_namespace.numprocesses = parsed.numprocesses


def keep_node_ids(config: pytest.Config) -> None:
    """Keep `--dist loadgroup` from adding a test's group to its node id."""
    config.option.loadgroup = False


def show_no_progress(config: pytest.Config) -> None:
    """Spare a worker the work of showing each test, since nobody sees its terminal."""
    config._inicache["verbosity_test_cases"] = "-1"
    config._inicache["console_output_style"] = "classic"


def add_end_of_batch(session: pytest.Session) -> pytest.Item:
    """Return an item that xdist finds at END_OF_BATCH, though `session.items` does not list it.

    A worker runs an item only once it holds the next. With this one as the next, it need not hold a
    second batch, which would wait there while other workers idle. Its parent is the session, so pytest
    tears the batch's class and module fixtures down with the batch's last test.
    """
    end = pytest.Function.from_parent(session, name="end of batch", callobj=lambda: None)

    class Items(list):  # type: ignore[type-arg]
        def __getitem__(self, index: Any) -> Any:
            return end if index == END_OF_BATCH else super().__getitem__(index)

    session.items = Items(session.items)
    return end


def filter_items(config: pytest.Config, is_handled: Callable[[pytest.Item, Any], bool]) -> None:
    """Show `is_handled` each item and its next item first. No hook sees an item that it has handled."""

    class Hook:
        def __getattr__(self, name: str) -> Any:
            return getattr(config.hook, name)

        def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
            if not is_handled(item, nextitem):
                config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)

    class Config:
        hook = Hook()

        def __getattr__(self, name: str) -> Any:
            return getattr(config, name)

    _interactor(config).config = Config()


def _interactor(config: pytest.Config) -> Any:
    plugins = config.pluginmanager.get_plugins()
    return next(plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor")


def send_events(config: pytest.Config) -> None:
    """Send xdist's events more cheaply, and survive a report or a warning that xdist cannot send.

    Encoding and sending its six events costs more than running a quick test. Those of a pass are
    therefore packed, and its reports travel together at the test's end.
    """
    import execnet

    interactor = _interactor(config)
    send = interactor.sendevent
    packed: list[bytes] = []

    def sendevent(name: str, **fields: Any) -> None:
        report = fields["data"] if name == "testreport" else {}
        event = _pack(name, fields) if name in _ROUTINE_EVENTS or _is_plain_pass(report) else None
        if event:
            packed.append(event)
            if name in ("testreport", "logfinish"):
                return
        if packed:
            interactor.channel.send(packed)
            packed.clear()
        if event:
            return
        if "warning_message_data" in fields:
            _avoid_importing(fields["warning_message_data"])
        try:
            send(name, **fields)
        except execnet.DumpError:
            send(name, **_sendable(fields))

    interactor.sendevent = sendevent


def _is_plain_pass(report: dict[str, Any]) -> bool:
    """Return whether it holds no object of the user's. marshal would turn a NumPy number into bytes."""
    return report.get("outcome") == "passed" and all(
        key in ("location", "keywords", "sections")
        or type(value) in (str, *_PLAIN_TYPES)
        or (type(value) is list and not value)
        for key, value in report.items()
    )


def _pack(name: str, fields: dict[str, Any]) -> bytes | None:
    with contextlib.suppress(ValueError):
        return marshal.dumps((name, fields))
    return None


def _avoid_importing(warning: dict[str, Any]) -> None:
    """The controller would import a warning's class, and fail if only the worker can."""
    if (warning["category_module"] or "builtins").partition(".")[0] not in ("builtins", "pytest", "_pytest"):
        text = f"{warning['category_class_name']}: {warning['message_str']}"
        warning.update(message_str=text, message_module=None)
        warning.update(category_module="builtins", category_class_name="Warning")


def _sendable(value: Any) -> Any:
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, dict):
        return {_sendable(key): _sendable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(_sendable, value))
    return str(value).encode(errors="backslashreplace").decode()


# pytest-xdist, in the controller


def start_workers(config: pytest.Config, count: int) -> None:
    """Have xdist start this many workers, whatever the suite's own options say."""
    config.option.numprocesses, config.option.tx = count, ["popen"] * count
    if config.option.dist == "no":
        config.option.dist = "load"


def receive_packed_events(node: WorkerNode) -> None:
    """Unpack what `send_events` sends. This must be called before xdist listens to the worker."""
    process = node.process_from_remote

    def process_from_remote(message: Any) -> None:
        for event in map(marshal.loads, message) if isinstance(message, list) else [message]:
            process(event)

    node.process_from_remote = process_from_remote


def run_in_main_thread(gateway_spec: Any) -> None:
    """Ask for what newer versions of xdist do themselves. Only the main thread gets signals."""
    import execnet.gateway_base

    if hasattr(execnet.gateway_base, "MainThreadOnlyExecModel"):
        gateway_spec.execmodel = "main_thread_only"


def name_of(node: WorkerNode) -> str:
    return str(node.gateway.id)


def environment_of(node: WorkerNode) -> dict[str, str]:
    """Return the variables that the worker was started with. Its replacement gets them too."""
    return dict(node.gateway.spec.env)


def has_finished(node: WorkerNode) -> bool:
    """Return whether the worker reached the end of its session, and did not crash before."""
    return hasattr(node, "workeroutput")


def wait_for_workers(nodes: Sequence[WorkerNode]) -> None:
    """Let each worker end its session. After Ctrl-C, xdist would cut its teardown off within seconds."""
    for node in nodes:
        node.shutdown()
    for node in nodes:
        with contextlib.suppress(Exception):  # It has died, and that is recorded elsewhere.
            node.channel.waitclose()
        node.nodemanager.EXIT_TIMEOUT = _WORKER_EXIT_SECONDS


def exit_status_of(node: WorkerNode) -> int | None:
    """Return the status of the worker's process, once xdist has ended it."""
    status: int | None = node.gateway._io.popen.poll()
    return status
