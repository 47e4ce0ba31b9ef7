"""Asserting that a command refused its input."""

import re

import pytest

from pytest_relgate._process import commands


def test_a_refusal_needs_its_status_and_its_reason():
    done = commands.Completed(["train", "--only-in-the-command"], 2, "", "size (a.b) is too big\n")
    assert done.refused("size (a.b)").refused(re.compile("size .* big")) is done
    for other in ("too small", "size .* big", "--only-in-the-command", re.compile("^big")):
        with pytest.raises(AssertionError, match=r"(?s)did not give the reason.*is too big"):
            done.refused(other)
    with pytest.raises(AssertionError, match="refused with status 1, but exited with status 2"):
        done.refused("too big", status=1)
    with pytest.raises(AssertionError, match="but exited with status 0"):
        commands.Completed(["train"], 0, "too big", "").refused("too big")


@pytest.mark.parametrize(("reason", "status"), [("", 2), (" ", 2), (re.compile("a|"), 2), ("big", 0)])
def test_a_refusal_that_asks_nothing_is_an_error(reason, status):
    with pytest.raises(ValueError, match="does not match empty output"):
        commands.Completed(["train"], status, "", "too big").refused(reason, status=status)
