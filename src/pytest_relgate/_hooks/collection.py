"""Records what pytest found and what it lost on the way, and fans the tests out over regions."""

from __future__ import annotations

import gc
import json
import os
import platform
import sys
import sysconfig
from pathlib import Path
from typing import Any, Generator

import pytest
from _pytest.mark import deselect_by_keyword, deselect_by_mark

from pytest_relgate import markers
from pytest_relgate._hooks.recording import summary_of
from pytest_relgate._hooks.tickets import Pause, Ticket
from pytest_relgate._process.context import ShardContext
from pytest_relgate._protocol import events, needs
from pytest_relgate._protocol.runtime import WHEELS_FILE


class Collection:
    def __init__(self, shard: ShardContext, config: pytest.Config) -> None:
        self._shard = shard
        self._settings = shard.settings
        self._config = config
        self._found: dict[str, pytest.Item] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Generator[None, Any, None]:
        """Importing the SDK makes many lasting objects, which the collector would scan over and over."""
        enabled = gc.isenabled()
        gc.disable()
        yield
        gc.freeze()
        if enabled:
            gc.enable()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            record = events.CollectionProblem(
                report.nodeid, report.skipped, summary_of(report), report.longreprtext
            )
            self._shard.journal.write(record)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._found[item.nodeid] = item

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, Any, None]:
        write = self._shard.journal.write
        write(_observe())
        kept = {item.nodeid: item for item in session.items}
        everything = {**self._found, **kept}
        asked_for = self._asked_for(list(everything.values()))
        tickets = []
        for test, item in {**kept, **everything}.items():
            entry = markers.describe(item)
            write(entry)
            if test not in asked_for or test not in kept:
                write(events.Deselected(test, by_command_line=test not in asked_for))
            else:
                limit = markers.time_limit(item, self._settings.time_limit)
                tickets += [Ticket.to_run(item, regions, limit) for regions in self._placements(entry)]
        if hasattr(self._config, "workerinput"):
            session.items[:] = [*tickets, Pause.of(session)]
        yield

    def _placements(self, entry: events.CollectedTest) -> list[list[str]]:
        """For each time that the test is to run, the regions to try in order."""
        regions = self._settings.planned.get(entry.test)
        if regions is None:
            if not entry.is_selected(self._settings.select):
                return []
            regions = [
                name for name, facts in self._settings.facts.items() if not needs.why_not(entry.needs, facts)
            ]
        if self._settings.failover:
            return [regions] if regions else []
        return [[region] for region in regions]

    def _asked_for(self, items: list[pytest.Item]) -> set[str]:
        """Apply the gate's own -k and -m apart from pytest's, which addopts can set too."""
        option = self._config.option
        theirs = option.keyword, option.markexpr
        option.keyword, option.markexpr = self._settings.keyword, self._settings.markexpr
        try:
            deselect_by_keyword(items, self._config)
            deselect_by_mark(items, self._config)
        finally:
            option.keyword, option.markexpr = theirs
        return {item.nodeid for item in items}


def _observe() -> events.EnvironmentInfo:
    # Parsing each METADATA file is slow, and a dist-info folder's name says as much.
    site = Path(sysconfig.get_path("purelib"))
    packages = dict(info.stem.rsplit("-", 1) for info in site.glob("*-*.dist-info"))
    listed = Path(sys.prefix, WHEELS_FILE)
    wheels = json.loads(listed.read_text(encoding="utf-8")) if listed.exists() else []
    endpoint = os.environ.get("AWS_ENDPOINT_URL_SAGEMAKER") or os.environ.get("AWS_ENDPOINT_URL", "")
    return events.EnvironmentInfo(platform.python_version(), packages, wheels, endpoint)
