"""Recording what pytest collects, deselecting what this worker is not to run, and batching the rest."""

from __future__ import annotations

import json
import os
import platform
import re
import sys
import sysconfig
from collections import Counter
from pathlib import Path
from typing import Any, Callable, Generator, Hashable, Iterator, NamedTuple, Sequence

import pytest

from pytest_relgate import markers
from pytest_relgate._aws import infra_errors
from pytest_relgate._hooks import compat
from pytest_relgate._hooks.reports import summary_of
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._protocol import events
from pytest_relgate._protocol.runtime import WHEELS_FILE

_FORBIDDEN_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Test(NamedTuple):
    item: pytest.Item
    entry: events.CollectedTest
    time_limit: float

    @property
    def id(self) -> str:
        return self.entry.test


class Collection:
    """After collection, `selected` has the tests that this process can run, in pytest's order."""

    def __init__(self, context: WorkerContext, config: pytest.Config) -> None:
        self.selected: list[Test] = []
        self._context = context
        self._config = config
        self._collected: list[pytest.Item] = []

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Any) -> None:
        """This comes before `pytest_collectreport`, whose report no longer has the exception."""
        if call.when == "collect" and call.excinfo and infra_errors.of_error(call.excinfo.value, []):
            report.relgate_infra_error = True  # xdist sends this on to the controller.

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            problem = events.CollectionProblem(
                report.nodeid,
                report.skipped,
                summary_of(report),
                report.longreprtext,
                hasattr(report, "relgate_infra_error"),
            )
            self._context.journal.write(problem)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, Any, None]:
        """Deselect first, so that other hooks see the tests that will run. They may still change them."""
        context = self._context
        context.journal.write(_environment())
        dist = compat.worker_input(self._config).get("relgate_dist", "")
        items = self._deselect(session, dist)
        outcome = yield
        if outcome.excinfo:
            return
        if list(map(id, session.items)) != list(map(id, items)):
            items = self._deselect(session, dist)
        ids, together = [test.id for test in self.selected], batches_of(items, dist)
        context.journal.write(
            events.CollectionFinished(
                context.worker_name, context.spec.region, ids, together, sequences_of(items)
            )
        )

    def _deselect(self, session: pytest.Session, dist: str) -> list[pytest.Item]:
        """Leave in `session.items` only what this worker is to run, and return that."""
        self.selected = self._select(self._record(*self._identify(session.items)), dist)
        items = [test.item for test in self.selected]
        kept = set(map(id, items))
        left_out = [item for item in session.items if id(item) not in kept]
        if left_out:
            self._config.hook.pytest_deselected(items=left_out)
        session.items[:] = items
        return items

    def _identify(self, items: list[pytest.Item]) -> tuple[list[Test], list[Test]]:
        """Return the tests that pytest is going to run, and those that a hook or an option has deselected.

        A second test with the same node id is `ID #2`. They are counted in the order of collection, so
        that neither deselecting nor reordering changes an id.
        """
        order = {id(item): position for position, item in enumerate(self._collected)}
        kept = {id(item) for item in items}
        replaced = {item.nodeid for item in items if id(item) not in order}
        deselected = [
            item for item in self._collected if id(item) not in kept and item.nodeid not in replaced
        ]
        everything = [*items, *deselected]
        seen: Counter[str] = Counter()
        tests = {}
        for position in sorted(
            range(len(everything)), key=lambda at: order.get(id(everything[at]), len(order))
        ):
            item = everything[position]
            name = _FORBIDDEN_IN_XML.sub(lambda found: ascii(found[0])[1:-1], item.nodeid)
            seen[name] += 1
            unique_name = name if seen[name] == 1 else f"{name} #{seen[name]}"
            entry = markers.describe(item, unique_name, compat.declared_fixtures(item))
            tests[position] = Test(item, entry, markers.time_limit(item, self._context.config.time_limit))
        in_order = [tests[position] for position in range(len(everything))]
        return in_order[: len(items)], in_order[len(items) :]

    def _record(self, kept: list[Test], deselected: list[Test]) -> list[Test]:
        """Record every test, and return those of `kept` that the gate's own -k and -m select."""
        shard = self._context.config
        items = [test.item for test in (*kept, *deselected)]
        matching = {id(item) for item in compat.matching(items, self._config, shard.keyword, shard.markexpr)}
        recorded: list[events.Event] = []
        for position, test in enumerate((*kept, *deselected)):
            recorded.append(test.entry)
            if id(test.item) not in matching or position >= len(kept):
                recorded.append(events.Deselected(test.id, by_command_line=id(test.item) not in matching))
        self._context.journal.write(*recorded)
        return [test for test in kept if id(test.item) in matching]

    def _select(self, tests: list[Test], dist: str) -> list[Test]:
        """Return this worker's planned tests, each with the members of its batch that come before it."""
        context = self._context
        shard, region = context.config, context.spec.region
        planned = {test.id for test in tests if region in shard.regions_of(test.entry)}
        tests = [test for test in tests if test.id in planned or shard.applies(test.entry, region)]
        if tests and not shard.worker_specs:  # The only process takes the image of its first test.
            context.spec = shard.spec_of(tests[0].id, region)
            os.environ.update(context.spec.environment())
        tests = [test for test in tests if shard.spec_of(test.id, region) == context.spec]
        if all(test.id in planned for test in tests):
            return tests
        positions: list[int] = []
        for batch in batches_of([test.item for test in tests], dist):
            last = max((position for position in batch if tests[position].id in planned), default=-1)
            positions += [position for position in batch if position <= last]
        return [tests[position] for position in sorted(positions)]


def _environment() -> events.EnvironmentInfo:
    # Parsing each METADATA file is slow, and a dist-info folder's name says as much.
    site = Path(sysconfig.get_path("purelib"))
    packages = dict(info.stem.rsplit("-", 1) for info in site.glob("*-*.dist-info"))
    listed = Path(sys.prefix, WHEELS_FILE)
    wheels = json.loads(listed.read_text(encoding="utf-8")) if listed.exists() else []
    endpoint = os.environ.get("AWS_ENDPOINT_URL_SAGEMAKER") or os.environ.get("AWS_ENDPOINT_URL", "")
    return events.EnvironmentInfo(platform.python_version(), packages, wheels, endpoint)


def batches_of(items: Sequence[pytest.Item], dist: str) -> list[list[int]]:
    """Group the tests that may depend on each other, so that they stay in one process and in order.

    Return the positions of each batch's items. `dist` is the suite's own --dist.
    """
    whole: set[Path] = set()  # The files and folders that stay together.
    for item in items:
        scopes = {fixture.scope for fixture in compat.declared_fixtures(item)}
        if (
            "module" in scopes
            or dist == "loadfile"
            or (dist == "loadscope" and not item.getparent(pytest.Class))
        ):
            whole.add(item.path)
        if "package" in scopes:
            whole.add(item.path.parent)

    def shared_by(item: pytest.Item) -> Iterator[Hashable]:
        yield from _classes_and_groups(item)
        if whole:
            yield from whole & {item.path, item.path.parent}
        # A package's fixture also serves its subpackages.
        yield from (id(fixture) for fixture in compat.declared_fixtures(item) if fixture.scope == "package")

    return _join(items, shared_by)


def sequences_of(items: Sequence[pytest.Item]) -> list[list[int]]:
    """Return the positions in each class or xdist_group, where a test often builds on those before it."""
    return [positions for positions in _join(items, _classes_and_groups) if len(positions) > 1]


def _classes_and_groups(item: pytest.Item) -> Iterator[Hashable]:
    for mark in item.iter_markers("xdist_group"):
        yield "group", str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
    for node in item.listchain():
        if isinstance(node, pytest.Class):
            yield "class", node.nodeid


def _join(
    items: Sequence[pytest.Item], shared_by: Callable[[pytest.Item], Iterator[Hashable]]
) -> list[list[int]]:
    """Put two items into one list if they share anything, directly or through a third."""
    leaders = list(range(len(items)))  # Each list is known by its first position.
    first_sharer: dict[Hashable, int] = {}

    def leader_of(position: int) -> int:
        while leaders[position] != position:
            position = leaders[position]
        return position

    for position, item in enumerate(items):
        for shared in shared_by(item):
            pair = leader_of(position), leader_of(first_sharer.setdefault(shared, position))
            leaders[max(pair)] = min(pair)
    joined: dict[int, list[int]] = {}
    for position in range(len(items)):
        joined.setdefault(leader_of(position), []).append(position)
    return list(joined.values())
