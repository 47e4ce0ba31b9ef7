"""The markers, and how a test's markers and fixtures become its labels and needs."""

from __future__ import annotations

import re
from typing import Any, Sequence

import pytest

from pytest_relgate._protocol.events import RETRIES_LABEL, CollectedTest

LABELS = {
    "release": "a label; `select` in gate.toml can make a release require only these",
    "deploy_test": "a label",
    "processor(name)": "a label",
    "model(name)": "a label",
    "integration(name)": "a label",
    "multinode(hosts)": "a label",
    "retries(count)": "a label; after a failure, the test runs again up to this often",
}
CONDITIONS = {
    "skip_gpu": "does not apply when the processor is a GPU",
    "skip_cpu": "does not apply unless the processor is a GPU",
    "skip_py2_containers": "does not apply to a Python 2 image",
    "needs_gpu": "does not apply where jobs get no GPU",
    "envs(*names)": "applies only in these envs",
    "backends(*names)": "applies only on these backends, local or aws",
    "regions(*names)": "applies only in these regions",
    "needs_instance_type(*names)": "applies only in regions that offer these types",
    "needs_feature(*names)": "applies only in regions that offer these features",
    "time_limit(seconds)": "fail the test, and stop its jobs, after this long",
}

_PLAIN_NEEDS = {
    "needs_gpu": "gpu",
    "skip_gpu": "processor=cpu",
    "skip_cpu": "processor=gpu",
    "skip_py2_containers": "python3",
}
_NEEDS_EACH = {"needs_instance_type": "type", "needs_feature": "feature"}
_BACKENDS = ("local", "aws")
_TYPE_FIXTURES = ("instance_type", "cpu_instance_type", "gpu_instance_type")
_NO_LABELS = {"parametrize", "usefixtures", "filterwarnings", "skip", "skipif", "xfail", "retries"}
_NO_LABELS.update(name.partition("(")[0] for name in CONDITIONS)


def register(config: pytest.Config) -> None:
    for signature, meaning in {**LABELS, **CONDITIONS}.items():
        config.addinivalue_line("markers", f"{signature}: {meaning}")


def describe(item: pytest.Item, test: str, fixturedefs: Sequence[Any] = ()) -> CollectedTest:
    """Return the inventory's entry for the item, whose id is `test` and which uses these fixtures."""
    marks = list(item.iter_markers())
    labels = {_label(mark) for mark in marks if mark.name not in _NO_LABELS}
    needs = {need for mark in marks for need in _needs(mark)}
    closest = {mark.name: mark for mark in reversed(marks)}
    backends, retries = closest.get("backends"), closest.get("retries")
    if backends and backends.args and all(name in _BACKENDS for name in backends.args):
        needs.add(f"backends={'|'.join(backends.args)}")
    elif backends:  # A suite may have had its own marker of this name before the gate did.
        labels.add(_label(backends))
    count = retries and (retries.args[0] if retries.args else retries.kwargs.get("count"))
    if type(count) is int and count >= 0:
        labels.add(f"{RETRIES_LABEL}{count}")
    elif retries:
        labels.add(_label(retries))
    for fixture in getattr(item, "fixturenames", ()):
        feature = re.fullmatch(r"feature_(\w+)_present", fixture)
        if feature:
            needs.add(f"image={feature[1]}")
        elif fixture in _TYPE_FIXTURES:
            needs.update(f"type={name}" for name in _type_given_by(item, fixture, fixturedefs))
    return CollectedTest(test, sorted(labels), sorted(needs))


def time_limit(item: pytest.Item, default: float) -> float:
    mark = item.get_closest_marker("time_limit")
    if mark is None:
        return default
    seconds = mark.args[0] if mark.args else mark.kwargs.get("seconds")
    if not isinstance(seconds, (int, float)) or seconds <= 0:
        raise pytest.UsageError(f"{item.nodeid}: time_limit takes a number of seconds above 0.")
    return seconds


def _type_given_by(item: pytest.Item, fixture: str, fixturedefs: Sequence[Any]) -> list[str]:
    """Return the instance type that the test gets, or the name of the gate's value for it, if known.

    What a suite's own fixture of that name returns is not known before it runs.
    """
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    if fixture in parameters:
        value = parameters[fixture]
        return [value] if isinstance(value, str) and re.fullmatch(r"ml\.\S+", value) else []
    definitions = [known for known in fixturedefs if known.argname == fixture]
    is_the_gates = all(known.func.__module__.startswith(f"{__package__}.") for known in definitions[-1:])
    return [fixture] if is_the_gates else []


def _label(mark: pytest.Mark) -> str:
    if mark.args and isinstance(mark.args[0], (str, int)):
        return f"{mark.name}={_word(mark.args[0])}"
    return mark.name


def _needs(mark: pytest.Mark) -> list[str]:
    if mark.name in _PLAIN_NEEDS:
        return [_PLAIN_NEEDS[mark.name]]
    if mark.name in _NEEDS_EACH:
        return [f"{_NEEDS_EACH[mark.name]}={_word(name)}" for name in mark.args]
    if mark.name in ("envs", "regions"):
        return [f"{mark.name}={'|'.join(map(_word, mark.args))}"]
    return []


def _word(value: object) -> str:
    return re.sub(r"\s+", "_", str(value))
