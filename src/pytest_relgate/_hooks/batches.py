"""Grouping the tests that may depend on each other, so that they stay in one process and in order."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Hashable, Iterator, Sequence

import pytest

from pytest_relgate._hooks import compat


def batches_of(items: Sequence[pytest.Item], dist: str) -> list[list[int]]:
    """Return the positions of each batch's items, in pytest's order. `dist` is the suite's own --dist."""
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
