"""Grouping the tests that may depend on each other, so that they stay in one process and in order."""

from __future__ import annotations

from typing import Hashable, Iterator, Sequence

import pytest

from pytest_relgate._hooks import compat


def group(items: Sequence[pytest.Item], dist: str) -> list[list[int]]:
    """Return the positions of each batch's items, in pytest's order. `dist` is the suite's own --dist."""
    whole_files = {
        item.path
        for item in items
        if dist == "loadfile"
        or (dist == "loadscope" and not item.getparent(pytest.Class))
        or any(fixture.scope == "module" for fixture in compat.declared_fixtures(item))
    }
    # Two items that share anything are in one batch, which is known by its first item.
    leaders = list(range(len(items)))
    first_sharer: dict[Hashable, int] = {}

    def leader_of(position: int) -> int:
        while leaders[position] != position:
            position = leaders[position]
        return position

    for position, item in enumerate(items):
        for shared in (*_shared_by(item), *([item.path] if item.path in whole_files else [])):
            pair = leader_of(position), leader_of(first_sharer.setdefault(shared, position))
            leaders[max(pair)] = min(pair)
    batches: dict[int, list[int]] = {}
    for position in range(len(items)):
        batches.setdefault(leader_of(position), []).append(position)
    return list(batches.values())


def _shared_by(item: pytest.Item) -> Iterator[Hashable]:
    for mark in item.iter_markers("xdist_group"):
        yield "group", str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
    for node in item.listchain():
        if isinstance(node, pytest.Class):
            yield "class", node.nodeid
    for fixture in compat.declared_fixtures(item):
        if fixture.scope == "package":
            yield "package fixture", id(fixture)
