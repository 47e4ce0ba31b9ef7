"""The patterns by which waivers, allowed skips and exclusions name tests."""

import pytest

from relgate import patterns

TEST = "suites/s/test_m.py::TestC::test_a[x/y]"


@pytest.mark.parametrize(
    "pattern",
    [
        "*",
        "test_a",
        "test_a[x/y]",
        "suites/s/test_m.py",
        "suites/s",
        "s/",
        "test_m.py::Test*",
        "*::test_?[*]",
    ],
)
def test_a_pattern_names_a_test_by_its_folder_file_class_or_function(pattern):
    assert patterns.matches(pattern, TEST) is True


@pytest.mark.parametrize(
    "pattern", ["test", "est_a", "test_a[x]", "y]", "suites/t/*", "*a*a*a*a*a*a*a*a*a*a*b"]
)
def test_a_part_of_a_name_does_not_match(pattern):
    assert patterns.matches(pattern, TEST) is False
