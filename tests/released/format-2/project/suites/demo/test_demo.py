import os
import time
from pathlib import Path

import pytest


@pytest.mark.model("mnist")
def test_passes(gate_value, note, record_metric):
    record_metric("accuracy", 0.9)
    note(gate_value("greeting"))
    broken = "BREAK" in os.environ
    assert not broken, "it was told to break"


def test_flaky(region):
    mark = Path(os.environ["MARKS"], region)
    first = not mark.exists()
    mark.touch()
    assert not first, "bad luck"


def test_known_bug():
    raise ValueError("known bug")


def test_skips():
    pytest.skip("no such service")


@pytest.mark.needs_feature("debugger")
def test_feature(region):
    assert region == "us-west-2"


def test_smdebug(feature_smdebug_present):
    raise AssertionError("It does not apply.")


@pytest.mark.parametrize("text", ["a b", "caf\u00e9"])
def test_waits(text):
    if os.environ.get("HANG") and text != "a b":
        Path(os.environ["HANG"]).touch()
        time.sleep(600)
