"""A pytest plugin that records what plain pytest reports for each test, and changes none of it."""

import os
from json import dumps, loads
from pathlib import Path

import pytest

_RECORD = Path(os.environ["DIFFERENTIAL_RECORD"])
_SELECTED = loads(os.environ["DIFFERENTIAL_SELECTED"])  # A list of test ids, or null for all tests.

_tests = {}  # The key is the id() of the item, because node ids can repeat.
_running = []


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items):
    """Number the repeated node ids in pytest's final order, and then keep the selected tests."""
    yield
    from effects import label

    seen, kept = [], []
    for item in items:
        seen.append(item.nodeid)
        count = seen.count(item.nodeid)
        test = item.nodeid if count == 1 else f"{item.nodeid} #{count}"
        if _SELECTED is None or test in _SELECTED:
            kept.append(item)
            group = item.get_closest_marker("xdist_group")
            definitions = item._fixtureinfo.name2fixturedefs.values()
            _tests[id(item)] = {
                "id": test,
                "label": label(item),
                "group": group.args[0] if group else "",
                "cls": item.cls.__name__ if item.cls else "",
                "scopes": sorted({overrides[-1].scope for overrides in definitions}),
                "reported": [],
                "xfail_hid_an_error": False,
                "wider_teardown_errors": 0,
            }
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    _running[:] = [_tests[id(item)]]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if call.when != "call" and call.excinfo:
        if hasattr(report, "wasxfail") and not call.excinfo.errisinstance(pytest.xfail.Exception):
            _tests[id(item)]["xfail_hid_an_error"] = True
        _tests[id(item)]["wider_teardown_errors"] += _count_wider_teardown_errors(call.excinfo.value)


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    _running[0]["reported"].append(report.outcome)


def pytest_unconfigure():
    _RECORD.write_text(dumps(list(_tests.values())))


def _count_wider_teardown_errors(error):
    members = getattr(error, "exceptions", ())  # Newer versions of pytest raise an exception group.
    return (type(error).__name__ == "WiderTeardownError") + sum(map(_count_wider_teardown_errors, members))
