"""The page's grids: for each suite, its tests by env and region."""

import heapq
from collections import defaultdict
from dataclasses import dataclass

from relgate.report.digest import QUIET
from relgate.report.wording import WORST_FIRST
from relgate.verdict.model import Result

_MOST_RESULTS = 1500
_MOST_WHEN_MANY = 300
_MOST_COLUMNS = 24


@dataclass(frozen=True)
class Row:
    test: str
    results: list[Result]
    cells: list[tuple[int, list[Result]]]  # each with the number of columns that it spans


@dataclass(frozen=True)
class Grid:
    suite: str
    columns: dict[str, list[str]]  # the regions of each env
    rows: list[Row]


def chosen(results: list[Result]) -> list[Result]:
    """All results; or of very many, the worst of those that need attention."""
    if len(results) <= _MOST_RESULTS:
        return results
    wrong = (each for each in results if each.outcome not in QUIET)
    return heapq.nsmallest(_MOST_WHEN_MANY, wrong, key=_rank)


def grids(results: list[Result]) -> list[Grid]:
    """Suites that block come first."""
    suites = defaultdict(list)
    for result in results:
        suites[result.suite].append(result)
    ordered = sorted(suites.items(), key=lambda item: not any(each.blocks for each in item[1]))
    return [grid for suite, own in ordered for grid in _grids_of(suite, own)]


def _rank(result: Result) -> tuple[bool, int]:
    return not result.blocks, WORST_FIRST.index(result.outcome)


def _grids_of(suite: str, results: list[Result]) -> list[Grid]:
    """One grid, or several where it would be too wide."""
    places = sorted({(each.env, each.region) for each in results})
    parts = (set(places[start : start + _MOST_COLUMNS]) for start in range(0, len(places), _MOST_COLUMNS))
    return [_grid(suite, [each for each in results if (each.env, each.region) in part]) for part in parts]


def _grid(suite: str, results: list[Result]) -> Grid:
    tests = defaultdict(list)
    regions = defaultdict(set)
    for result in results:
        tests[result.test].append(result)
        regions[result.env].add(result.region)
    columns = {env: sorted(own - {""}) or [""] for env, own in sorted(regions.items())}
    rows = [
        Row(test, own, [cell for env, names in columns.items() for cell in _cells(own, env, names)])
        for test, own in tests.items()
    ]
    return Grid(suite, columns, rows)


def _cells(results: list[Result], env: str, regions: list[str]) -> list[tuple[int, list[Result]]]:
    """A result with no region spans all regions of its env."""
    own = [each for each in results if each.env == env]
    if any(not each.region for each in own):
        return [(len(regions), own)]
    return [(1, [each for each in own if each.region == region]) for region in regions]
